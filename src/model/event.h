// Events: the only thing that sources and analyses share.
//
// An event is a time, a thread and one 64-bit value for each field of its schema. Each kind that
// analyses understand has a struct that names those values. Recordings store schemas by name, so a
// kind or a field can be added here without a new format version; a field that an older recording
// lacks reads as 0.
#pragma once

#include "model/catalog.h"

// These numbers are stored in recordings.
enum field_type {
    FIELD_UNSIGNED = 0,
    FIELD_SIGNED = 1,
    FIELD_REAL = 2, // the bits of a double
    FIELD_STRING = 3,
    FIELD_MODULE = 4,
    FIELD_THREAD = 5,
    FIELD_STACK = 6,
    FIELD_TYPE_COUNT,
};

struct field {
    const char *name;
    enum field_type type;
};

enum event_kind {
    EVENT_FOREIGN, // known only by its schema
    EVENT_LOSS,
    EVENT_SAMPLE,
    EVENT_CPU_TIME,
    EVENT_THREAD_START,
    EVENT_THREAD_END,
    EVENT_EXEC,
    EVENT_MAPPING,
    EVENT_THREAD_TIME,
    EVENT_WAIT,
    EVENT_THREAD_STATUS,
    EVENT_WAITS_FOR,
    EVENT_KIND_COUNT,
};

// A set of kinds: BIT(EVENT_SAMPLE) | BIT(EVENT_LOSS).
typedef uint64_t event_kinds;
#define ALL_EVENT_KINDS UINT64_MAX

enum {
    MAX_EVENT_FIELDS = 250
};

struct schema {
    const char *name;
    enum event_kind kind;
    size_t field_count;
    const struct field *fields; // for a known kind, the fields of its struct come first
};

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

// These numbers are stored in recordings.
enum stack_ending {
    STACK_WHOLE = 0,       // unwound to the thread's first frame
    STACK_JOINED = 1,      // the outer frames were read from the live thread, before and after
    STACK_CUT_DEPTH = 2,   // deeper than the memory that was copied
    STACK_CUT_NO_RULE = 3, // code with no unwind information
    STACK_ENDING_COUNT,
};

struct sample_event {
    uint64_t stack;
    uint64_t ending; // enum stack_ending
    uint64_t cpu;
    uint64_t event;  // string: what was counted, such as "cpu-clock"
    uint64_t weight; // how much of it this sample stands for; nanoseconds for a clock
};

#define UNKNOWN_CPU UINT32_MAX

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
};

// The thread was blocked at this stack for about the `span_ns` before this event.
struct wait_event {
    uint64_t span_ns;
    uint64_t stack;
    uint64_t ending; // enum stack_ending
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
};

struct waits_for_event {
    uint64_t holder; // thread
};

struct event {
    uint64_t time_ns;
    const struct schema *schema;
    enum event_kind kind;
    thread_id thread;
    union {
        const uint64_t *values;
        const struct loss_event *loss;
        const struct sample_event *sample;
        const struct cpu_time_event *cpu_time;
        const struct thread_start_event *thread_start;
        const struct mapping_event *mapping;
        const struct thread_time_event *thread_time;
        const struct wait_event *wait;
        const struct thread_status_event *thread_status;
        const struct waits_for_event *waits_for;
    };
};

struct event_batch {
    const struct event *items;
    size_t count;
};

const struct schema *schema_of(enum event_kind kind);
// The built-in schema of that name, or NULL.
const struct schema *schema_named(const char *name);
// The index of a field, or -1.
int schema_find_field(const struct schema *schema, const char *name);

// Whether samples of the event named so are weighed in nanoseconds.
bool sampled_event_is_clock(const char *name);
