#include "state/address_space.h"

void address_space_map(address_space *space, struct mapping mapping)
{
    if (mapping.start >= mapping.end)
        return;
    // Those in [first, last) overlap the new one.
    size_t first = vector_rank(space, mapping.start);
    if (first && space->items[first - 1].end > mapping.start)
        first--;
    size_t last = vector_rank(space, mapping.end - 1);

    struct mapping pieces[3];
    size_t count = 0;
    if (first < last && space->items[first].start < mapping.start) {
        pieces[count] = space->items[first];
        pieces[count++].end = mapping.start;
    }
    pieces[count++] = mapping;
    if (first < last && space->items[last - 1].end > mapping.end) {
        struct mapping rest = space->items[last - 1];
        rest.file_offset += mapping.end - rest.start;
        rest.start = mapping.end;
        pieces[count++] = rest;
    }
    vector_reserve(space, count);
    memmove(space->items + first + count, space->items + last,
            (space->count - last) * sizeof mapping);
    memcpy(space->items + first, pieces, count * sizeof mapping);
    space->count = space->count - (last - first) + count;
}

const struct mapping *address_space_find(const address_space *space, uint64_t address)
{
    size_t rank = vector_rank(space, address);
    return rank && address < space->items[rank - 1].end ? &space->items[rank - 1] : NULL;
}

void address_space_copy(address_space *to, const address_space *from)
{
    to->count = 0;
    VECTOR_EACH(mapping, from)
        vector_push(to, *mapping);
}
