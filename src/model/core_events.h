// The events of sampling, waiting and hangs, and those that every source shares.
#pragma once

#include <stdint.h>

#define CORE_EVENTS(X)                    \
    X(EVENT_LOSS, loss)                   \
    X(EVENT_SAMPLE, sample)               \
    X(EVENT_CYCLE_COST, cycle_cost)       \
    X(EVENT_CPU_TIME, cpu_time)           \
    X(EVENT_THREAD_START, thread_start)   \
    X(EVENT_THREAD_END, thread_end)       \
    X(EVENT_EXEC, exec)                   \
    X(EVENT_MAPPING, mapping)             \
    X(EVENT_THREAD_TIME, thread_time)     \
    X(EVENT_THREAD_STATE, thread_state)   \
    X(EVENT_WAIT, wait)                   \
    X(EVENT_THREAD_STATUS, thread_status) \
    X(EVENT_WAITS_FOR, waits_for)         \
    X(EVENT_TASK_STATUS, task_status)

// Events went missing in the `span_ns` before this one.
struct loss_event {
    uint64_t span_ns;
    uint64_t count; // 0 where it is not known
    uint64_t what;  // string: one of LOSS_*
};

#define LOSS_SAMPLES "samples"   // the ring was full
#define LOSS_RECORDS "records"   // mappings, forks, exits or switches: the ring was full
#define LOSS_THROTTLE "throttle" // the kernel held sampling back
#define LOSS_DAMAGE "damage"     // part of the file could not be read
#define LOSS_SKIPPED "skipped"   // --keep-slow left out the events of every thread

// These numbers are stored in recordings.
enum stack_ending {
    STACK_WHOLE = 0,       // unwound to the thread's first frame
    STACK_JOINED = 1,      // the outer frames were read from the live thread, before and after
    STACK_CUT_DEPTH = 2,   // deeper than the memory that was copied
    STACK_CUT_NO_RULE = 3, // code with no unwind information
    STACK_UNCHECKED = 4,   // as another tool gave it; it may lack frames
    STACK_READ_LATE = 5,   // whole, with an interpreter's frames as they were just after the sample
    STACK_UNREAD = 6,      // native frames alone, since the runtime's could not be read
    STACK_ENDING_COUNT,
};

struct sample_event {
    uint64_t stack;
    uint64_t ending; // enum stack_ending
    uint64_t cpu;
    uint64_t event;  // string: what was counted, such as "cpu-clock"
    uint64_t weight; // how much of it this sample stands for; nanoseconds for a clock
    uint64_t merged; // if not 0, this is the sum of that many samples, as in imported totals
    uint64_t holds;  // string: a lock that the thread is known to have held, such as "GIL"
};

#define UNKNOWN_CPU UINT32_MAX

// The total of a function is this much more than that of the samples whose stacks have it. Stacks
// that are estimated from a call graph lack that much where the graph has cycles. It follows the
// samples of its event.
struct cycle_cost_event {
    uint64_t stack; // of that function alone
    uint64_t event; // as a sample's
    uint64_t weight;
};

// The thread ran on `cpu` for `cpu_ns` of the `span_ns` before this event.
struct cpu_time_event {
    uint64_t span_ns;
    uint64_t cpu_ns;
    uint64_t cpu;
};

struct thread_start_event {
    uint64_t parent;   // thread
    uint64_t existing; // 1 where this restates, at a checkpoint, a thread that began earlier
};

// Code that the thread's process mapped. It lasts until another mapping covers it, an exec, or
// the end of the process. A forked process starts with its parent's mappings.
struct mapping_event {
    uint64_t start;
    uint64_t size_bytes;
    uint64_t file_offset;
    uint64_t module;
    uint64_t existing;
};

// How the thread spent the `span_ns` before this event. What is left over is unknown.
struct thread_time_event {
    uint64_t span_ns;
    uint64_t running_ns;
    uint64_t runnable_ns;
    uint64_t blocked_ns;
    uint64_t throttled_ns; // the part of `runnable_ns` that is due to a cgroup's CPU quota
    uint64_t woken_ns;     // the part of `runnable_ns` that came between a wake-up and a CPU
};

// These numbers are stored in recordings.
enum thread_activity {
    THREAD_WAS_RUNNING = 1,
    THREAD_WAS_PREEMPTED = 2,
    THREAD_WAS_BLOCKED = 3, // until it had a CPU again
};

// What the thread did for exactly the `span_ns` before this event. Long stretches come in parts.
struct thread_state_event {
    uint64_t span_ns;
    uint64_t state; // enum thread_activity
    uint64_t cpu;   // that it last got
};

// The thread was blocked at this stack for about the `span_ns` before this event.
struct wait_event {
    uint64_t span_ns;
    uint64_t stack;
    uint64_t ending; // enum stack_ending
    // 0 if the span is exact. If not, it is only certain that it was there this long before.
    uint64_t seen_ago_ns;
    uint64_t lock;  // string: the lock that it waited for, where that is known
    uint64_t holds; // as a sample's. A lock's name holds within its process
};

// These numbers are stored in recordings.
enum wait_kind {
    WAIT_NONE = 0, // it is running, or could be
    WAIT_OTHER = 1,
    WAIT_LOCK = 2, // a mutex, a read-write lock or a file lock
    WAIT_JOIN = 3,
    WAIT_WAKE_UP = 4, // a condition variable, semaphore, barrier or bare futex
    WAIT_CHILD = 5,
    WAIT_PIPE_FULL = 6,
    WAIT_PIPE_EMPTY = 7,
    WAIT_IO = 8,     // one socket, file or device
    WAIT_POLL = 9,   // any of several descriptors
    WAIT_SLEEP = 10, // a timer or a signal
    WAIT_STOPPED = 11,
    WAIT_KIND_COUNT,
};

// A hang report calls a thread busy if it used this much of a CPU.
#define BUSY_RATIO 0.2

// What a thread was doing when it was inspected.
struct thread_status_event {
    uint64_t stack; // 0 if it could not be read
    uint64_t ending;
    uint64_t kind;     // enum wait_kind
    uint64_t waits_on; // string, as in "mutex queue_lock"
    // 1 if only the threads of the waits_for events that follow can end the wait: it has no
    // timeout, nobody outside can end it, and the thread did not run while it was inspected.
    // With no such events, a wake-up can come from any thread of its process.
    uint64_t closed;
    uint64_t idle; // 1 if its runtime says that it has no work, or is the runtime's own
    // Of a closed wait: the signals that the thread would take, and for which the program has a
    // handler of its own. Signal 1 is the lowest bit.
    uint64_t signals;
    // 1 if it is idle, but input, a child, a signal or a timer can make it run the program's code.
    uint64_t listens;
};

struct waits_for_event {
    uint64_t holder; // thread
};

// What a goroutine, a coroutine or the like was doing. The event's thread is any of its process.
struct task_status_event {
    uint64_t noun; // string, as in "goroutine"
    uint64_t id;
    uint64_t name; // string
    uint64_t stack;
    uint64_t ending;
    uint64_t started_at; // a stack; 0 if it is not known
    // As a thread's.
    uint64_t kind;
    uint64_t waits_on;
    uint64_t closed;
    uint64_t idle;
    uint64_t holder;  // the id of the one task that could end the wait, or 0
    uint64_t listens; // as a thread's
};
