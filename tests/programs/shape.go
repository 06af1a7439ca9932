// Spins in a goroutine and in the main one.
package main

import "time"

var sink uint64

//go:noinline
func heavy() {
	for i := uint64(0); i < 1000000; i++ {
		sink += i
	}
}

//go:noinline
func work(done chan bool) {
	for start := time.Now(); time.Since(start) < 400*time.Millisecond; {
		heavy()
	}
	done <- true
}

func main() {
	done := make(chan bool, 2)
	work(done)
	go work(done)
	<-done
	<-done
}
