// Where the Go runtime's own structs have their fields. Every program describes those structs for
// its collector and for reflection, with names and offsets, so there is no table for each version.
//
// Limits: the program's types take at most 256 MiB, and a struct has at most 256 fields. Those that
// are needed lie in its first 4 KiB, and the others in its first 64 KiB.
#pragma once

#include "runtimes/go/table.h"

enum go_field {
    GO_TASK_STACK, // of a goroutine; the stack's lowest address, and then its end
    GO_TASK_THREAD,
    GO_TASK_SAVED, // the registers with which it goes on
    GO_TASK_STATUS,
    GO_TASK_ID,
    GO_TASK_STARTED_AT,
    GO_TASK_WAITER,
    GO_SAVED_SP,
    GO_SAVED_PC,
    GO_SAVED_TASK,
    GO_THREAD_C_CALLS, // how many it has begun
    GO_WAITER_TASK,    // of a place in the queue of a channel or a semaphore
    GO_WAITER_ITEM,    // the semaphore
    GO_WAITER_CHANNEL,
    GO_WAITER_NEXT, // of the same goroutine, in a select
    GO_CHANNEL_ITEM_TYPE,
    GO_SPAN_STATE, // of a run of pages in the heap
    GO_SPAN_PAGES,
    GO_SPAN_OBJECTS,
    GO_SPAN_OBJECT_BYTES,
    GO_FIRST_OPTIONAL_FIELD, // these are at 0 in a version that lacks them
    GO_PROCESSOR_POOL = GO_FIRST_OPTIONAL_FIELD,
    GO_PROCESSOR_POOL_ITEMS,
    GO_PROCESSOR_TIMERS,
    GO_TIMERS_HEAP,
    GO_TIMER_ACTION,
    GO_TIMER_ARGUMENT,
    GO_TIMER_STATE,
    GO_TIMER_OLD_STATUS,
    GO_FIELD_COUNT,
};

enum {
    GO_MAX_STRUCT_BYTES = 4096
};

struct go_layout {
    uint16_t offsets[GO_FIELD_COUNT]; // each that is needed leaves room for 16 bytes
};

// `memory` is that of a process, which has the file at `bias`. False if a field is missing.
bool go_layout_read(const struct go_table *table, const struct target_memory *memory, uint64_t bias,
                    struct go_layout *layout);
// Whether the description at a run-time address is of that type, such as "time.Time".
bool go_type_is(const struct go_table *table, const struct target_memory *memory, uint64_t bias,
                uint64_t type, const char *name);
