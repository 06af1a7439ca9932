// Reads the objects of V8's heap. A value is a word: a small integer in its upper half, or the
// address of an object plus one. An object starts with its map, which gives its type.
//
// Limits: a string of 64 Mi characters, in 256 pieces; an array of 16 MiB.
#pragma once

#include "base/map.h"
#include "runtimes/node/layout.h"
#include "runtimes/target_memory.h"

typedef uint64_t v8_value;

enum {
    V8_WORD = 8,
    V8_ARRAY_LENGTH = 8,
    V8_ARRAY_HEADER = 16,
    V8_NO_TYPE = 1 << 16,
};

// Set the first two; the rest starts as zeros.
struct v8_objects {
    const struct v8_file *file;
    const struct target_memory *memory;
    struct map types; // by map, for the types whose maps never move
};

void v8_objects_cleanup(struct v8_objects *objects);

static inline bool v8_is_object(v8_value value)
{
    return (value & 7) == 1 && value > 0xffff && value >> 56 == 0;
}

static inline bool v8_is_integer(v8_value value)
{
    return (uint32_t)value == 0;
}

static inline int32_t v8_integer(v8_value value)
{
    return (int32_t)(value >> 32);
}

// The start of an object, which is read at one go. What cannot be read is zeros.
struct v8_object {
    uint32_t type; // V8_NO_TYPE if it is not an object
    uint8_t bytes[128];
};

struct v8_object v8_object_read(struct v8_objects *objects, v8_value value);

static inline v8_value v8_field(const struct v8_object *object, size_t offset)
{
    v8_value value;
    memcpy(&value, object->bytes + offset, sizeof value);
    return value;
}

// One word of an object, whatever its type; 0 if it cannot be read.
v8_value v8_read_field(const struct v8_objects *objects, v8_value object, uint64_t offset);
// Replaces `bytes` with the contents of an array of bytes, or with nothing.
void v8_read_bytes(const struct v8_objects *objects, v8_value array, size_t header,
                   struct buffer *bytes);

static inline bool v8_is_string(const struct v8_object *object)
{
    return object->type < 128;
}

struct v8_text_visitor {
    void *context;
    void (*visit)(void *context, const uint16_t *units, size_t count); // of UTF-16
};

enum v8_string_result {
    V8_STRING_READ,
    V8_STRING_MOVING, // a piece of it is not an object just now
    V8_STRING_UNREADABLE,
};

// Gives the string's first `limit` characters, in order.
enum v8_string_result v8_string_visit(struct v8_objects *objects, v8_value string, uint32_t limit,
                                      struct v8_text_visitor visitor);
// If a field holds a string, appends it as UTF-8, cut at 1,024 characters. False if it cannot be
// read, as when the collector is moving it.
bool v8_append_text(struct v8_objects *objects, v8_value holder, uint64_t offset,
                    struct buffer *text);
