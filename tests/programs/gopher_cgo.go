// Adds ways through C to gopher.go.
package main

/*
#include <stdint.h>
#include <unistd.h>

extern void calledBack(void);

// It uses the frame pointer's register for something else, as optimised C does.
__attribute__((always_inline)) static inline void count_to(uint64_t count)
{
#ifdef __x86_64__
	__asm__ volatile("xor %%ebp, %%ebp" : : : "rbp");
#endif
	for (volatile uint64_t i = 0; i < count; i++) {
	}
}

__attribute__((noipa)) static void churn(uint64_t count)
{
	count_to(count);
}

__attribute__((noipa)) static void stir(uint64_t count)
{
	count_to(count);
}

__attribute__((noinline)) static void call_back(void)
{
	calledBack();
	__asm__ volatile("");
}
*/
import "C"

//export calledBack
func calledBack() {
	spin(100000)
}

//go:noinline
func heavyInC() {
	C.churn(300000)
}

//go:noinline
func lightInC() {
	C.stir(100000)
}

//go:noinline
func longInC() {
	C.churn(400000000)
}

//go:noinline
func napInC() {
	C.usleep(200000)
	spin(30000000)
}

//go:noinline
func throughC() {
	C.call_back()
}

func init() {
	ways["brief-c"] = func() { heavyInC(); lightInC() }
	ways["long-c"] = longInC
	ways["nap-c"] = napInC
	ways["callback"] = throughC
}
