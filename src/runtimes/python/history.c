#include "runtimes/python/history.h"

#include "base/clock.h"
#include "runtimes/python/instruction_pointers.h"

// Code that has lasted this long is taken to last a little longer, which saves reading it.
#define SETTLED_NS MILLISECONDS(100)
#define TRUSTED_NS MILLISECONDS(20)
enum {
    MAX_PLACES = 1 << 15,
    PAST_AFTER_GAPS = 16, // of the mean length
    UNKNOWN_GAP = 1000,   // in readings: that of a place that only one has had
};

static void forget_places(struct python_history *history)
{
    vector_free(&history->places);
    map_cleanup(&history->numbers);
    map_cleanup(&history->by_address);
}

void python_history_destroy(struct python_history *history)
{
    if (!history)
        return;
    forget_places(history);
    python_call_sites_cleanup(&history->call_sites);
    free(history);
}

// 0 if its code object is gone.
static uint32_t find_place(struct python *python, struct python_place place)
{
    struct python_history *history = python->history;
    const struct python_item *item = &place.item;
    uint64_t key =
        hash_u64(hash_u64(hash_u64(item->address + hash_u64(place.caller)) + item->identity) +
                 (uint64_t)item->offset) >>
        1;
    const union map_value *known = map_find(&history->numbers, key);
    if (known)
        return (uint32_t)known->number;
    if (item->address == UINT64_MAX || (item->code && !python_token(python, item, &place.token)))
        return 0;
    uint32_t number = (uint32_t)history->places.count + 1;
    if (item->code) {
        union map_value *newest = map_put(&history->by_address, item->address);
        place.older = (uint32_t)newest->number;
        newest->number = number;
    }
    vector_push(&history->places, place);
    map_put(&history->numbers, key)->number = number;
    return number;
}

void python_history_add(struct python *python, struct cursor reading)
{
    struct python_history *history = python->history;
    uint32_t flags = cursor_u32(&reading);
    uint64_t count = cursor_u32(&reading);
    const uint8_t *items = cursor_bytes(&reading, count * sizeof(struct python_item));
    uint64_t time_ns = cursor_u64(&reading);
    const uint8_t *bytecodes = cursor_bytes(&reading, count * sizeof(struct python_bytecode));
    uint32_t tid = (uint32_t)python->runtime.memory.tid;
    if (reading.overrun || count > MAX_PYTHON_ITEMS ||
        (tid == history->latest.tid && time_ns == history->latest.time_ns))
        return;
    if (history->places.count > MAX_PLACES)
        forget_places(history);
    history->reading_count++;
    history->latest.tid = tid;
    history->latest.flags = flags;
    history->latest.leaf = 0;
    history->latest.time_ns = time_ns;
    for (uint32_t caller = 0; count--;) {
        struct python_place fresh = {
            .caller = caller, .first_reading = history->reading_count, .first_ns = time_ns};
        memcpy(&fresh.item, items + count * sizeof fresh.item, sizeof fresh.item);
        memcpy(&fresh.bytecode, bytecodes + count * sizeof fresh.bytecode, sizeof fresh.bytecode);
        if (!(caller = find_place(python, fresh)))
            return;
        struct python_place *place = python_place(history, caller);
        place->reading_count++;
        place->last_reading = history->reading_count;
        place->alive_ns = max_u64(place->alive_ns, time_ns);
        history->latest.leaf = place->item.code ? caller : history->latest.leaf;
    }
}

bool python_place_is_past(const struct python_history *history, const struct python_place *place)
{
    for (; place; place = python_place(history, place->caller)) {
        // The mean of few gaps says little, so one long one is counted with them.
        uint64_t count = place->reading_count;
        uint64_t gap = (place->last_reading - place->first_reading + UNKNOWN_GAP / count) / count;
        if (history->reading_count - place->last_reading > PAST_AFTER_GAPS * (gap + 1))
            return true;
    }
    return false;
}

bool python_place_is_alive(struct python *python, struct python_place *place, uint64_t time_ns)
{
    bool is_settled = place->alive_ns - place->first_ns >= SETTLED_NS;
    if (time_ns <= place->alive_ns + (is_settled ? TRUSTED_NS : 0))
        return true;
    uint64_t now_ns = clock_now_ns();
    if (!python_code_is(python, place->item.code, place->item.identity))
        return false;
    place->alive_ns = now_ns;
    return true;
}
