// Events: the only thing that sources and analyses share.
//
// An event is a time, a thread and one 64-bit value for each field of its schema. Each kind that
// analyses understand has a struct that names those values. Recordings store schemas by name, so a
// kind or a field can be added here without a new format version; a field that an older recording
// lacks reads as 0.
#pragma once

#include "model/call_events.h"
#include "model/catalog.h"
#include "model/core_events.h"
#include "model/heap_events.h"
#include "model/kernel_events.h"
#include "model/measurement_events.h"
#include "model/probe_events.h"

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

// Each family lists its kinds, with the names that they are stored under, in its own header.
#define ALL_EVENTS(X) \
    CORE_EVENTS(X)    \
    HEAP_EVENTS(X) PROBE_EVENTS(X) CALL_EVENTS(X) KERNEL_EVENTS(X) MEASUREMENT_EVENTS(X)
#define EVENT_KIND(kind, name) kind,

enum event_kind {
    EVENT_FOREIGN, // known only by its schema
    ALL_EVENTS(EVENT_KIND) EVENT_KIND_COUNT,
};
_Static_assert(EVENT_KIND_COUNT <= 64, "a set of kinds is one word");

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

// Defines the schema of a kind. The fields are those of its struct, in order.
#define DEFINE_SCHEMA(kind, name, ...)                                         \
    static const struct field name##_fields[] = {__VA_ARGS__};                 \
    _Static_assert(COUNT_OF(name##_fields) * 8 == sizeof(struct name##_event), \
                   "fields of " #name);                                        \
    const struct schema name##_schema = {#name, kind, COUNT_OF(name##_fields), name##_fields}
#define DEFINE_EMPTY_SCHEMA(kind, name) const struct schema name##_schema = {#name, kind, 0, NULL}

#define DECLARE_SCHEMA(kind, name) extern const struct schema name##_schema;
ALL_EVENTS(DECLARE_SCHEMA)

#define EVENT_MEMBER(kind, name) const struct name##_event *name;

struct event {
    uint64_t time_ns;
    const struct schema *schema;
    enum event_kind kind;
    thread_id thread;
    union {
        const uint64_t *values;
        ALL_EVENTS(EVENT_MEMBER)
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
