#include "base/clock.h"
#include "runtimes/java/jvm.h"

enum {
    MAX_LOOKS = 4096
};

#define LOOK_INTERVAL_NS MILLISECONDS(5)
#define ROOM_INTERVAL_NS MILLISECONDS(100)
// How long a thing is taken to stay without being read again, if its era lasts.
#define TRUST_NS MILLISECONDS(250)
// Nothing is collected, freed, replaced and run in less.
#define LEAST_REPLACEMENT_NS MILLISECONDS(2)
#define LEAST_CONCURRENT_CYCLE_NS MILLISECONDS(50)

static void look(struct jvm *jvm)
{
    struct jvm_history *history = &jvm->history;
    uint64_t now_ns = clock_now_ns();
    uint64_t heap = history->counts_address ? 0 : jvm_word(jvm, jvm->at.java_heap);
    if (heap)
        history->counts_address = heap + jvm->at.collection_count;
    // The count of full collections follows that of all.
    uint64_t counts = 0;
    history->has_ended = !target_read(
        &jvm->runtime.memory, history->counts_address ?: jvm->at.java_heap, &counts, sizeof counts);
    counts = history->counts_address ? counts : 0;
    if (history->has_ended)
        return;
    if (jvm->version <= 17 && now_ns - history->room_checked_ns > ROOM_INTERVAL_NS) {
        history->is_short_of_room = code_cache_is_short_of_room(jvm);
        history->room_checked_ns = now_ns;
    }
    uint32_t collections = (uint32_t)counts - history->collection_count;
    uint32_t full_collections = (uint32_t)(counts >> 32) - history->full_collection_count;
    bool is_late = excess_u64(now_ns, history->moment_ns) > LEAST_CONCURRENT_CYCLE_NS;
    history->collection_count += collections;
    history->full_collection_count += full_collections;
    history->latest = (struct look){
        .time_ns = now_ns,
        .era = history->latest.era + (collections || history->is_short_of_room),
        .unloadings = history->latest.unloadings + (is_late ? collections : full_collections),
        .highest_compile_id = history->highest_compile_id,
    };
    history->looks.count -= history->looks.count == MAX_LOOKS;
    vector_push(&history->looks, history->latest);
}

bool history_turn(struct jvm *jvm)
{
    struct jvm_history *history = &jvm->history;
    uint64_t moment_ns = jvm->runtime.time_ns ?: clock_now_ns();
    if (moment_ns == history->moment_ns)
        return false;
    history->moment_ns = moment_ns;
    if (history->latest.time_ns < moment_ns ||
        clock_now_ns() - history->latest.time_ns > LOOK_INTERVAL_NS)
        look(jvm);
    if (!history->looks.count)
        return true;

    // Moments come in order of time, or nearly, so most of the earlier looks can go.
    size_t earlier = vector_rank(&history->looks, moment_ns);
    history->before = history->looks.items[excess_u64(earlier, 1)];
    if (earlier > MAX_LOOKS / 4) {
        size_t dropped = earlier / 2;
        history->looks.count -= dropped;
        memmove(history->looks.items, history->looks.items + dropped,
                history->looks.count * sizeof(struct look));
    }
    return true;
}

struct presence history_first_sight(struct jvm *jvm, uint64_t predecessor_ns)
{
    const struct jvm_history *history = &jvm->history;
    // It was read between these two looks, which may be far apart if we had to wait for a CPU.
    uint64_t earlier_ns = history->latest.time_ns;
    look(jvm);
    return (struct presence){
        .first_ns = history->latest.time_ns,
        .last_ns = earlier_ns,
        .predecessor_ns = predecessor_ns,
        .first_era = history->latest.era,
        .first_unloadings = history->latest.unloadings,
        .last_era = history->before.era,
        .last_unloadings = history->before.unloadings,
    };
}

void history_confirm(const struct jvm_history *history, struct presence *presence)
{
    presence->last_ns = history->latest.time_ns;
    presence->last_era = history->before.era;
    presence->last_unloadings = history->before.unloadings;
}

bool history_still_there(const struct jvm_history *history, const struct presence *presence)
{
    if (history->moment_ns <= presence->last_ns)
        return true;
    if (presence->last_era != history->latest.era)
        return false;
    if (!history->has_ended)
        return history->moment_ns - presence->last_ns < TRUST_NS;
    // Nothing is known of collections after the last look. A process that has unloaded may again.
    return excess_u64(history->moment_ns, history->latest.time_ns) <
           (history->latest.unloadings ? LEAST_REPLACEMENT_NS : TRUST_NS);
}

bool history_already_there(const struct jvm_history *history, const struct presence *presence,
                           bool is_old)
{
    if (presence->first_ns < time_after(history->moment_ns, LEAST_REPLACEMENT_NS))
        return true;
    if (presence->predecessor_ns >= history->before.time_ns)
        return false;
    return presence->first_era == history->before.era || (is_old && !presence->predecessor_ns);
}

bool history_already_loaded(const struct jvm_history *history, const struct presence *presence)
{
    return history->moment_ns < history->latest.time_ns + LEAST_REPLACEMENT_NS &&
           history_already_there(history, presence,
                                 presence->first_unloadings == history->before.unloadings);
}

void history_confirm_loaded(struct jvm *jvm, struct presence *presence)
{
    // This looks again, since the last look may be from long before the read.
    struct presence anew = history_first_sight(jvm, 0);
    // It takes one unloading to go, and another to come back.
    if (anew.first_unloadings - presence->last_unloadings >= 2)
        *presence = anew;
    presence->last_ns = anew.last_ns;
    presence->last_era = anew.last_era;
    presence->last_unloadings = anew.last_unloadings;
}
