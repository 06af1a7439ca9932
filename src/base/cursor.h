// The one reader of little-endian binary input. A read past the end yields zero and marks the
// cursor as overrun, so a decoder checks once. Reading allocates nothing.
#pragma once

#include <string.h>

#include "base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "sonde needs a little-endian CPU");

struct cursor {
    const uint8_t *at;
    const uint8_t *end;
    bool overrun;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
    const uint8_t *start = data ? data : (const void *)"";
    return (struct cursor){.at = start, .end = start + (data ? size : 0)};
}

static inline size_t cursor_left(const struct cursor *in)
{
    return (size_t)(in->end - in->at);
}

static inline void cursor_fail(struct cursor *in)
{
    in->overrun = true;
    in->at = in->end;
}

// The next `size` bytes, or NULL.
static inline const uint8_t *cursor_bytes(struct cursor *in, uint64_t size)
{
    if (UNLIKELY(size > cursor_left(in))) {
        cursor_fail(in);
        return NULL;
    }
    const uint8_t *start = in->at;
    in->at += size;
    return start;
}

// A cursor over the next `size` bytes; empty and overrun if there are fewer.
static inline struct cursor cursor_slice(struct cursor *in, uint64_t size)
{
    struct cursor slice = cursor_over(cursor_bytes(in, size), size);
    slice.overrun = in->overrun;
    return slice;
}

// An unsigned integer of `size` bytes, at most 8.
static inline uint64_t cursor_fixed(struct cursor *in, size_t size)
{
    uint64_t value = 0;
    const uint8_t *bytes = cursor_bytes(in, size);
    if (LIKELY(bytes))
        memcpy(&value, bytes, size);
    return value;
}

static inline uint8_t cursor_u8(struct cursor *in)
{
    return (uint8_t)cursor_fixed(in, 1);
}

static inline uint16_t cursor_u16(struct cursor *in)
{
    return (uint16_t)cursor_fixed(in, 2);
}

static inline uint32_t cursor_u32(struct cursor *in)
{
    return (uint32_t)cursor_fixed(in, 4);
}

static inline uint64_t cursor_u64(struct cursor *in)
{
    return cursor_fixed(in, 8);
}

// Unsigned LEB128, at most ten bytes.
static inline uint64_t cursor_varint(struct cursor *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 70 && in->at < in->end; shift += 7) {
        uint8_t byte = *in->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor_fail(in);
    return 0;
}

// Signed LEB128, at most ten bytes.
static inline int64_t cursor_signed_varint(struct cursor *in)
{
    const uint8_t *start = in->at;
    uint64_t value = cursor_varint(in);
    size_t bits = 7 * (size_t)(in->at - start);
    if (!in->overrun && bits < 64 && (in->at[-1] & 0x40))
        value |= UINT64_MAX << bits;
    return (int64_t)value;
}

// A NUL-terminated string inside the input, or "".
static inline const char *cursor_string(struct cursor *in)
{
    const uint8_t *nul = memchr(in->at, 0, cursor_left(in));
    if (!nul) {
        cursor_fail(in);
        return "";
    }
    const char *text = (const char *)in->at;
    in->at = nul + 1;
    return text;
}

MUST_USE static inline struct error *cursor_check(const struct cursor *in, const char *what)
{
    return in->overrun ? error_new("%s is malformed or ends early", what) : NULL;
}
