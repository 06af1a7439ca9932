// Spends its time, or gets stuck, in the way that its first argument names. The second is how many
// milliseconds of CPU time to use. It prints "ready" first.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

var sink uint64

// The ways that other files of the package add, too.
var ways = map[string]func(){}

//go:noinline
func spin(count uint64) {
	for i := uint64(0); i < count; i++ {
		sink += i
	}
}

type cache struct{ rounds uint64 }

func (c *cache) refresh() {
	spin(3 * c.rounds) // in refresh
}

func lookup[T ~uint64](rounds T) {
	spin(uint64(rounds))
}

//go:noinline
func heavy() {
	(&cache{100000}).refresh() // in heavy
}

//go:noinline
func light() {
	lookup(uint64(100000))
}

//go:noinline
func readClock(count int) {
	for i := 0; i < count; i++ {
		sink += uint64(time.Now().Nanosecond())
	}
}

// These two have frames of one size, so nothing but the instant tells their samples apart.
//
//go:noinline
func heavyClock() {
	readClock(3000)
}

//go:noinline
func lightClock() {
	readClock(1000)
}

type node struct {
	next  *node
	words [6]uint64
}

var list *node
var block []byte

//go:noinline
func allocate() {
	list = nil
	for i := 0; i < 50000; i++ {
		list = &node{next: list}
	}
	for i := 0; i < 50; i++ {
		block = make([]byte, 40000)
	}
}

var nowhere *uint64

//go:noinline
func fault() {
	defer func() {
		spin(2000)
		recover()
	}()
	*nowhere = 1 // in fault
}

//go:noinline
func nap() {
	syscall.Nanosleep(&syscall.Timespec{Nsec: 20e6}, nil)
	spin(1000000)
}

var first, second sync.Mutex

//go:noinline
func lockBoth(a, b *sync.Mutex, halfway, done *sync.WaitGroup) {
	a.Lock()
	halfway.Done()
	halfway.Wait()
	b.Lock() // in lockBoth
	done.Done()
}

//go:noinline
func send(results chan int) {
	results <- 1 // in send
}

//go:noinline
func tick() {
	for range time.Tick(time.Hour) {
	}
}

//go:noinline
func doze() {
	time.Sleep(time.Hour)
}

//go:noinline
func listen() {
	reader, writer, _ := os.Pipe()
	reader.Read(make([]byte, 1))
	runtime.KeepAlive(writer)
}

// With these, the runtime does not see a deadlock for itself.
func startIdlers() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
	go tick()
	go doze()
	go listen()
}

func deadlock() {
	startIdlers()
	results := make(chan int)
	for i := 0; i < 5; i++ {
		go send(results) // starts send
	}
	var halfway, done sync.WaitGroup
	halfway.Add(2)
	done.Add(2)
	go lockBoth(&first, &second, &halfway, &done)
	go lockBoth(&second, &first, &halfway, &done)
	done.Wait()
}

// Waits for a context that only what `cause` starts could end.
func await(cause func(context.Context) context.Context) func() {
	return func() {
		// Listening for a signal keeps the runtime from seeing a deadlock.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
		time.AfterFunc(time.Hour, doze).Stop()
		parent, cancel := context.WithCancel(context.Background())
		defer cancel()
		<-cause(parent).Done()
	}
}

func addWaysToAwait() {
	ways["await-nothing"] = await(func(c context.Context) context.Context { return c })
	ways["await-sleeper"] = await(func(c context.Context) context.Context { go doze(); return c })
	ways["await-input"] = await(func(c context.Context) context.Context { go listen(); return c })
	ways["await-signal"] = await(func(c context.Context) context.Context {
		c, _ = signal.NotifyContext(c, os.Interrupt)
		return c
	})
	ways["await-deadline"] = await(func(c context.Context) context.Context {
		c, _ = context.WithTimeout(c, time.Hour)
		return c
	})
}

var word uint32

func waitOnWord() {
	const waitPrivately = 128
	for {
		syscall.Syscall6(syscall.SYS_FUTEX, uintptr(unsafe.Pointer(&word)), waitPrivately, 0, 0, 0, 0)
	}
}

var kept [][]byte

// Prints the size of its heap, as the runtime counts it.
func hoard() {
	for i := 0; i < 50000; i++ {
		kept = append(kept, make([]byte, 1000))
	}
	runtime.GC()
	var statistics runtime.MemStats
	runtime.ReadMemStats(&statistics)
	os.Stdout.WriteString(strconv.FormatUint(statistics.HeapAlloc, 10) + "\n")
	doze()
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	ways["shares"] = func() { heavy(); light() }
	ways["clock"] = func() { heavyClock(); lightClock() }
	ways["allocate"] = allocate
	ways["fault"] = fault
	ways["nap"] = nap
	ways["own-futex"] = waitOnWord
	ways["hoard"] = hoard
	ways["deadlock"] = deadlock
	ways["idle"] = func() { startIdlers(); doze() }
	addWaysToAwait()
	milliseconds, _ := strconv.Atoi(os.Args[2])
	os.Stdout.WriteString("ready\n")
	for more := true; more; more = cpuTime() < time.Duration(milliseconds)*time.Millisecond {
		ways[os.Args[1]]()
	}
}
