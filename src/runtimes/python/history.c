#include "runtimes/python/history.h"

#include "base/clock.h"
#include "runtimes/python/instruction_pointers.h"
#include "runtimes/python/tenants.h"

// Code that has settled is taken to last this much longer, which saves reading it.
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
    python_tenants_cleanup(&history->tenants);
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

static void learn_copied_codes(struct python *python, struct cursor in)
{
    while (cursor_left(&in)) {
        const uint8_t *item = cursor_bytes(&in, sizeof(struct python_item));
        uint64_t size = cursor_u64(&in);
        const uint8_t *pieces = cursor_bytes(&in, size);
        cursor_bytes(&in, -size % sizeof size);
        if (in.overrun)
            return;
        struct python_item frame;
        memcpy(&frame, item, sizeof frame);
        python_learn_pieces(python, cursor_over(pieces, size), &frame);
    }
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
    learn_copied_codes(python, reading);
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
        if (fresh.item.code && fresh.item.code != UINT64_MAX)
            python_tenants_note(&history->tenants, &fresh.item, time_ns);
        if (!(caller = find_place(python, fresh))) {
            history->latest.flags |= PYTHON_READING_LACKS_LEAF;
            return;
        }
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

bool python_place_may_be_displaced(const struct python *python, const struct python_place *place)
{
    const struct python_tenant *tenant =
        place->item.code == UINT64_MAX ? NULL
                                       : map_pointer(&python->history->tenants, place->item.code);
    uint64_t time_ns = python->runtime.time_ns;
    if (!tenant || tenant->identity != place->item.identity)
        return true;
    // Without a serial number, an identity can come back after other code has had the address.
    if (!python_tenant_is_brief(tenant) ||
        (python->layout.code.serial && tenant->since_ns <= time_ns))
        return false;
    return tenant->seen_ns < time_ns || tenant->seen_ns > time_ns + PYTHON_FAIR_LATENESS_NS;
}

bool python_place_is_alive(struct python *python, struct python_place *place, uint64_t time_ns)
{
    bool is_settled = place->alive_ns - place->first_ns >= PYTHON_SETTLED_NS;
    if (time_ns <= place->alive_ns + (is_settled ? TRUSTED_NS : 0))
        return true;
    uint64_t now_ns = clock_now_ns();
    if (!python_code_is(python, place->item.code, place->item.identity))
        return false;
    place->alive_ns = now_ns;
    return true;
}
