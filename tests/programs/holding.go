// Holds 64 MiB in Go's heap for a while.
package main

import (
	"runtime"
	"time"
)

func main() {
	held := make([]byte, 64<<20)
	time.Sleep(500 * time.Millisecond)
	runtime.KeepAlive(held)
}
