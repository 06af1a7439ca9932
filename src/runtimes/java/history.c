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

static void look(struct jvm *jvm)
{
    struct jvm_history *history = &jvm->history;
    uint64_t now_ns = clock_now_ns();
    uint64_t heap = 0;
    history->has_ended = !target_read(&jvm->runtime.memory, jvm->at.java_heap, &heap, sizeof heap);
    if (history->has_ended)
        return;
    if (jvm->version <= 17 && now_ns - history->room_checked_ns > ROOM_INTERVAL_NS) {
        history->is_short_of_room = code_cache_is_short_of_room(jvm);
        history->room_checked_ns = now_ns;
    }
    uint64_t count = jvm_number(jvm, heap + jvm->at.collection_count, 4);
    bool is_new_era = count != history->collection_count || history->is_short_of_room;
    history->collection_count = count;
    history->latest =
        (struct look){now_ns, history->latest.era + is_new_era, history->highest_compile_id};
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
    return (struct presence){history->latest.time_ns, earlier_ns, predecessor_ns,
                             history->latest.era, history->before.era};
}

void history_confirm(const struct jvm_history *history, struct presence *presence)
{
    presence->last_ns = history->latest.time_ns;
    presence->last_era = history->before.era;
}

bool history_still_there(const struct jvm_history *history, const struct presence *presence)
{
    if (history->moment_ns <= presence->last_ns)
        return true;
    uint64_t since_ns = history->has_ended ? history->latest.time_ns : presence->last_ns;
    return presence->last_era == history->latest.era &&
           excess_u64(history->moment_ns, since_ns) < TRUST_NS;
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
