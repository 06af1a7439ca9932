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
