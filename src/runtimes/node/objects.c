#include "runtimes/node/objects.h"

#include "base/text.h"

enum {
    MAP_TYPE = 12,
    MAX_KEPT_TYPES = 1024,
    MAX_ARRAY_BYTES = 16 << 20,
    MAX_STRING_UNITS = 64 << 20,
    MAX_STRING_PIECES = 256,
    MAX_TEXT_UNITS = 1024,
    UNITS_AT_ONCE = 16 << 10,

    // A string's type says how it is stored.
    STRING_FORM_MASK = 7,
    STRING_SEQUENTIAL = 0,
    STRING_JOINED = 1,
    STRING_EXTERNAL = 2,
    STRING_SLICED = 3,
    STRING_FORWARDED = 5,
    STRING_IS_LATIN1 = 8,
    STRING_IS_UNCACHED = 16, // only a call into the program could find its characters
    STRING_LENGTH = 8,       // the upper half of that word
    STRING_FIRST = 16,
    STRING_SECOND = 24,
};

void v8_objects_cleanup(struct v8_objects *objects)
{
    map_cleanup(&objects->types);
}

static uint32_t type_of_map(struct v8_objects *objects, v8_value map)
{
    if (!v8_is_object(map))
        return V8_NO_TYPE;
    const union map_value *known = map_find(&objects->types, map);
    if (known)
        return (uint32_t)known->number;
    // A map is told from other objects by its own map, which is its own.
    uint64_t head[2];
    if (!target_read(objects->memory, map - 1, head, sizeof head) || !v8_is_object(head[0]) ||
        v8_read_field(objects, head[0], 0) != head[0])
        return V8_NO_TYPE;
    uint32_t type = (uint16_t)(head[1] >> 8 * (MAP_TYPE - V8_WORD));
    // The types above these are JavaScript's own objects, whose maps come and go.
    if (type < 512 && objects->types.count < MAX_KEPT_TYPES)
        map_put(&objects->types, map)->number = type;
    return type;
}

struct v8_object v8_object_read(struct v8_objects *objects, v8_value value)
{
    struct v8_object object = {V8_NO_TYPE};
    if (v8_is_object(value)) {
        objects->memory->read(objects->memory, value - 1, object.bytes, sizeof object.bytes);
        object.type = type_of_map(objects, v8_field(&object, 0));
    }
    return object;
}

v8_value v8_read_field(const struct v8_objects *objects, v8_value object, uint64_t offset)
{
    return v8_is_object(object) ? target_word(objects->memory, object - 1 + offset) : 0;
}

void v8_read_bytes(const struct v8_objects *objects, v8_value array, size_t header,
                   struct buffer *bytes)
{
    // Most are short.
    uint8_t first[512] = {0};
    size_t got = v8_is_object(array)
                     ? objects->memory->read(objects->memory, array - 1, first, sizeof first)
                     : 0;
    v8_value length;
    memcpy(&length, first + V8_ARRAY_LENGTH, sizeof length);
    bytes->count = 0;
    if (!v8_is_integer(length) || !(length >>= 32) || length > MAX_ARRAY_BYTES)
        return;
    vector_reserve(bytes, length);
    if (header + length <= got)
        memcpy(bytes->items, first + header, length);
    else if (!target_read(objects->memory, array - 1 + header, bytes->items, length))
        return;
    bytes->count = length;
}

// The characters of a string from `from` up to `to`.
struct piece {
    v8_value string;
    uint64_t from;
    uint64_t to;
};

static bool visit_characters(const struct v8_objects *objects, uint64_t address, bool is_latin1,
                             struct piece piece, struct v8_text_visitor visitor)
{
    uint16_t units[UNITS_AT_ONCE];
    uint8_t narrow[UNITS_AT_ONCE];
    for (uint64_t at = piece.from; at < piece.to; at += UNITS_AT_ONCE) {
        size_t count = min_u64(piece.to - at, UNITS_AT_ONCE);
        if (is_latin1 ? !target_read(objects->memory, address + at, narrow, count)
                      : !target_read(objects->memory, address + 2 * at, units, 2 * count))
            return false;
        for (size_t i = 0; is_latin1 && i < count; i++)
            units[i] = narrow[i];
        visitor.visit(visitor.context, units, count);
    }
    return true;
}

static uint64_t string_length(const struct v8_objects *objects, v8_value string)
{
    return v8_read_field(objects, string, STRING_LENGTH) >> 32;
}

enum v8_string_result v8_string_visit(struct v8_objects *objects, v8_value string, uint32_t limit,
                                      struct v8_text_visitor visitor)
{
    struct piece pending[MAX_STRING_PIECES + 1] = {
        {string, 0, min_u64(string_length(objects, string), limit)}};
    size_t count = 1;
    if (pending[0].to > MAX_STRING_UNITS)
        return V8_STRING_UNREADABLE;
    for (size_t step = 0; count && step < MAX_STRING_PIECES; step++) {
        struct piece piece = pending[--count];
        struct v8_object object = v8_object_read(objects, piece.string);
        if (object.type == V8_NO_TYPE)
            return V8_STRING_MOVING;
        if (!v8_is_string(&object) || piece.to > v8_field(&object, STRING_LENGTH) >> 32)
            return V8_STRING_UNREADABLE;
        v8_value first = v8_field(&object, STRING_FIRST);
        v8_value second = v8_field(&object, STRING_SECOND);
        uint32_t form = object.type & STRING_FORM_MASK;
        if (form == STRING_JOINED) {
            uint64_t middle = string_length(objects, first);
            if (piece.to > middle)
                pending[count++] =
                    (struct piece){second, excess_u64(piece.from, middle), piece.to - middle};
            if (piece.from < middle)
                pending[count++] = (struct piece){first, piece.from, min_u64(piece.to, middle)};
        } else if (form == STRING_SLICED || form == STRING_FORWARDED) {
            uint64_t shift = form == STRING_SLICED ? second >> 32 : 0;
            pending[count++] = (struct piece){first, piece.from + shift, piece.to + shift};
        } else if (form == STRING_SEQUENTIAL ||
                   (form == STRING_EXTERNAL && !(object.type & STRING_IS_UNCACHED))) {
            uint64_t address = form == STRING_EXTERNAL ? second : piece.string - 1 + STRING_FIRST;
            if (!visit_characters(objects, address, object.type & STRING_IS_LATIN1, piece, visitor))
                return V8_STRING_UNREADABLE;
        } else {
            return V8_STRING_UNREADABLE;
        }
    }
    return count ? V8_STRING_UNREADABLE : V8_STRING_READ;
}

static void append_units(void *text, const uint16_t *units, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t code = units[i];
        if (code >> 10 == 0x36 && i + 1 < count && units[i + 1] >> 10 == 0x37)
            code = 0x10000 + ((code & 0x3ff) << 10 | (units[++i] & 0x3ffU));
        text_append_character(text, code);
    }
}

// Most names are short, plain and in one piece, and so come whole with their object.
static bool append_short_text(const struct v8_object *object, struct buffer *text)
{
    uint64_t length = v8_field(object, STRING_LENGTH) >> 32;
    if ((object->type & (STRING_FORM_MASK | STRING_IS_LATIN1)) !=
            (STRING_SEQUENTIAL | STRING_IS_LATIN1) ||
        length > sizeof object->bytes - STRING_FIRST)
        return false;
    for (size_t i = 0; i < length; i++)
        append_units(text, &(uint16_t){object->bytes[STRING_FIRST + i]}, 1);
    return true;
}

bool v8_append_text(struct v8_objects *objects, v8_value holder, uint64_t offset,
                    struct buffer *text)
{
    size_t start = text->count;
    for (int tries = 0; tries < 2; tries++) {
        v8_value value = v8_read_field(objects, holder, offset);
        struct v8_object object = v8_object_read(objects, value);
        if (v8_is_integer(value) || (!v8_is_string(&object) && object.type != V8_NO_TYPE))
            return true;
        bool is_read =
            v8_is_string(&object) &&
            (append_short_text(&object, text) ||
             v8_string_visit(objects, value, MAX_TEXT_UNITS,
                             (struct v8_text_visitor){text, append_units}) == V8_STRING_READ);
        if (is_read && v8_read_field(objects, holder, offset) == value)
            return true;
        text->count = start;
    }
    return false;
}
