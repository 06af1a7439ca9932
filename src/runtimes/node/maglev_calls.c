#include "runtimes/node/maglev_calls.h"

enum {
    MAX_SAFEPOINTS = 1 << 16,
    MAX_ITEMS = 1 << 14,

    // A translation is a list of items: a byte that gives the kind, and then numbers.
    LAST_INTERPRETED_FRAME = 1,
    LAST_FRAME = 10,
    FIRST_BEGINNING = 14,
    LAST_BEGINNING = 15,
    SAME_AS_BEFORE = 44, // higher bytes stand for this, with a count
};

static const char number_counts[] = "643321343331003311101111111111111111101111121";

struct safepoints {
    uint32_t count;
    size_t address_bytes;
    size_t entry_bytes;
    size_t other_bytes;
};

static struct safepoints read_header(struct cursor *in)
{
    cursor_u32(in); // the frame's size
    uint32_t count = cursor_u32(in);
    uint32_t sizes = cursor_u32(in);
    cursor_u32(in);
    struct safepoints table = {count, sizes >> 4 & 7, sizes >> 7 & 7, 1 + (sizes >> 1 & 7)};
    bool has_entries = sizes & 1;
    return has_entries && count <= MAX_SAFEPOINTS ? table : (struct safepoints){0};
}

size_t v8_safepoints_size(struct cursor header)
{
    struct safepoints table = read_header(&header);
    size_t row = 2 * table.address_bytes + table.entry_bytes + table.other_bytes;
    return table.count ? V8_SAFEPOINTS_HEADER + table.count * row : 0;
}

int64_t v8_safepoints_find(struct cursor in, uint64_t return_offset)
{
    struct safepoints table = read_header(&in);
    for (uint32_t i = 0; i < table.count && !in.overrun; i++) {
        uint64_t address = cursor_fixed(&in, table.address_bytes);
        uint64_t entry = cursor_fixed(&in, table.entry_bytes); // this and the next are plus one
        uint64_t given_up_address = cursor_fixed(&in, table.address_bytes);
        cursor_bytes(&in, table.other_bytes);
        if (address == return_offset || given_up_address == return_offset + 1)
            return (int64_t)entry - 1;
    }
    return -1;
}

struct item {
    uint8_t kind;
    uint64_t numbers[3]; // the first of them
};

static struct item read_item(struct cursor *in)
{
    struct item item = {cursor_u8(in)};
    if (item.kind > SAME_AS_BEFORE)
        return (struct item){SAME_AS_BEFORE, {item.kind - SAME_AS_BEFORE - 1U}};
    for (size_t i = 0; i < (size_t)(number_counts[item.kind] - '0'); i++) {
        uint64_t number = cursor_varint(in);
        if (i < COUNT_OF(item.numbers))
            item.numbers[i] = number;
    }
    return item;
}

// The lowest bit is the sign.
static int64_t signed_number(uint64_t number)
{
    return number & 1 ? -(int64_t)(number >> 1) : (int64_t)(number >> 1);
}

static struct cursor rest_from(struct cursor all, uint64_t offset)
{
    const uint8_t *skipped = cursor_bytes(&all, offset);
    return cursor_over(skipped ? all.at : NULL, cursor_left(&all));
}

// A translation starts with how far back another is, whose items it may refer to by their places,
// and with its number of frames.
size_t v8_translation_read(struct cursor translations, uint64_t start, struct v8_call_frame *frames,
                           size_t capacity)
{
    struct cursor in = rest_from(translations, start);
    struct item beginning = read_item(&in);
    if (beginning.kind < FIRST_BEGINNING || beginning.kind > LAST_BEGINNING)
        return 0;
    struct cursor earlier = rest_from(translations, start - beginning.numbers[0]);
    read_item(&earlier);

    size_t count = 0;
    uint64_t repeats = 0;
    int64_t frames_left = signed_number(beginning.numbers[1]);
    for (size_t i = 0; frames_left > 0 && i < MAX_ITEMS; i++) {
        struct item item = read_item(&earlier);
        if (!repeats) {
            struct item own = read_item(&in);
            if (own.kind == SAME_AS_BEFORE)
                repeats = own.numbers[0];
            else
                item = own;
        }
        if (in.overrun || (repeats && earlier.overrun))
            return 0;
        repeats -= repeats > 0;
        frames_left -= item.kind <= LAST_FRAME;
        if (item.kind > LAST_INTERPRETED_FRAME)
            continue;
        if (count == capacity)
            return 0;
        frames[count++] = (struct v8_call_frame){(uint32_t)signed_number(item.numbers[1]),
                                                 signed_number(item.numbers[0])};
    }
    return frames_left ? 0 : count;
}
