// Any event's name and fields, as users see and name them.
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "model/event.h"

// All zeros but the catalog is empty.
struct event_namer {
    const struct catalog *catalog;
    struct map shapes; // by schema
    struct map calls;  // by kind and name
    struct string_pool names;
};

void event_namer_cleanup(struct event_namer *namer);

// The name that its tracer gave it. A live system call is named as by LTTng: "syscall_entry_read".
// It lasts as long as the namer.
const char *event_name(struct event_namer *namer, const struct event *event);
// UNKNOWN_CPU if it has none.
uint64_t event_cpu(struct event_namer *namer, const struct event *event);
// Appends "name=value" for each field that its tracer gave it.
void event_append_fields(struct event_namer *namer, const struct event *event, struct buffer *out);

struct field_value {
    enum {
        VALUE_MISSING,
        VALUE_NUMBER,
        VALUE_TEXT
    } type;
    long double number; // holds any 64-bit integer
    const char *text;
};

void field_value_append(struct buffer *out, struct field_value value);

// Finds a field by name in events of any kind. All zeros but the first two is ready.
//
// Besides an event's own fields, there are `tid`, `pid` and `comm` for its thread; `next_tid` and
// the like for a field that is a thread; and LTTng's names for some of sonde's fields.
struct field_finder {
    char *name;
    bool in_context;   // where the payload has a field of that name too, the other is meant
    struct map places; // by schema
};

struct field_value field_finder_read(struct field_finder *finder, const struct catalog *catalog,
                                     const struct event *event);
void field_finder_cleanup(struct field_finder *finder);
