// Makes the calls that a stop could disturb, between bursts of work, and prints their results.
package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

const rounds = 20

var sink int

//go:noinline
func work() {
	for i := 0; i < 3000000; i++ {
		sink += i
	}
}

func transfer(name string, from, to *os.File, data []byte) {
	written := make(chan string)
	go func() {
		work()
		count, failure := to.Write(data)
		to.Close()
		written <- fmt.Sprint(count, failure)
	}()
	sum := crc32.NewIEEE()
	count, failure := io.Copy(sum, from)
	from.Close()
	fmt.Println(name, <-written, count, failure, sum.Sum32() == crc32.ChecksumIEEE(data))
}

func file(descriptor int) *os.File {
	return os.NewFile(uintptr(descriptor), "")
}

func main() {
	data := make([]byte, 2<<20)
	for i := range data {
		data[i] = byte(i % 251)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	for round := 0; round < rounds; round++ {
		reader, writer, _ := os.Pipe()
		transfer("polled pipe", reader, writer, data)
		var ends [2]int
		syscall.Pipe2(ends[:], syscall.O_CLOEXEC)
		transfer("blocking pipe", file(ends[0]), file(ends[1]), data)
		ends, _ = syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		transfer("socket", file(ends[0]), file(ends[1]), data)

		start := time.Now()
		time.Sleep(2 * time.Millisecond)
		fmt.Println("slept", time.Since(start) >= 2*time.Millisecond)

		go syscall.Kill(os.Getpid(), syscall.SIGUSR1)
		work()
		fmt.Println(<-signals, len(signals))

		child := exec.Command("sh", "-c", "cat; exit 7")
		child.Stdin = bytes.NewReader(data)
		echo, failure := child.Output()
		fmt.Println("child", bytes.Equal(echo, data), failure)
	}
	os.Exit(3)
}
