// Reads a goroutine that is not running from a live process.
//
// Limits: the innermost 1 MiB of a stack is read.
#pragma once

#include "runtimes/go/reader.h"

// Of the runtime's own numbers.
enum goroutine_status {
    GOROUTINE_IN_CALL = 3, // to the kernel or to C
    GOROUTINE_WAITING = 4,
};

// Words only, so that two can be compared as bytes.
struct goroutine {
    uint64_t address;
    uint64_t id;
    uint64_t status;
    uint64_t thread;
    uint64_t stack_start;
    uint64_t stack_end;
    uint64_t sp;
    uint64_t pc;
    uint64_t started_at; // a return address
    uint64_t waiter;     // the first of its places in channels' queues
};

// False if there is none at that address.
bool goroutine_read(struct runtime *runtime, uint64_t address, struct goroutine *goroutine);
// Appends its frames. The caller checks that it has not run meanwhile.
enum stack_ending goroutine_walk(struct runtime *runtime, const struct goroutine *goroutine,
                                 struct walk_trace *trace);
bool goroutine_is_unchanged(struct runtime *runtime, const struct goroutine *goroutine);
