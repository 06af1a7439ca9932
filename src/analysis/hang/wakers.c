// Who else could end a wait that has no known holder. Nothing tells whether they will, but a server
// that waits for its first request should not read like a program that has nothing left to do.
#include "analysis/hang/hang.h"

enum {
    MAX_TOLD_WAKERS = 3
};

#define OTHERS_COULD "Others could still end the wait."

struct wakers {
    struct buffer sentences;
    size_t told;
    size_t untold;
};

static void wakers_cleanup(struct wakers *wakers)
{
    buffer_cleanup(&wakers->sentences);
}

// If this is true, the caller adds a sentence about the first of them.
static bool count_wakers(struct wakers *wakers, size_t count)
{
    bool is_told = wakers->told < MAX_TOLD_WAKERS;
    wakers->told += is_told;
    wakers->untold += count - is_told;
    return is_told;
}

static void tell_wakers(struct buffer *out, const char *lead, struct wakers *wakers)
{
    buffer_format(out, " %s %s", lead, buffer_text(&wakers->sentences));
    if (wakers->untold)
        buffer_format(out, " Besides, %zu more could end it.", wakers->untold);
}

void hang_tell_listeners(const struct hang *hang, uint32_t pid, struct buffer *out)
{
    SCOPED(wakers) struct wakers listeners = {0};
    VECTOR_EACH(thread, &hang->threads) {
        if (thread->thread.pid == pid && thread->status.listens && count_wakers(&listeners, 1))
            hang_tell_thread(hang, &listeners.sentences, thread);
    }
    if (listeners.told)
        tell_wakers(out, OTHERS_COULD, &listeners);
}

void hang_tell_wakers_of_tasks(const struct hang *hang, uint32_t pid, struct buffer *out)
{
    SCOPED(wakers) struct wakers others = {0};
    SCOPED(wakers) struct wakers sleepers = {0};
    VECTOR_EACH(group, &hang->task_groups) {
        const struct task_status_event *status = &group->first->status;
        struct wakers *wakers = !status->idle && status->kind == WAIT_SLEEP ? &sleepers : &others;
        if (group->first->pid == pid && !status->closed && (!status->idle || status->listens) &&
            count_wakers(wakers, group->count))
            hang_tell_task(hang, &wakers->sentences, group->first);
    }
    VECTOR_EACH(thread, &hang->threads) {
        if (thread->thread.pid == pid && hang_thread_may_wake(thread) && count_wakers(&others, 1))
            hang_tell_thread(hang, &others.sentences, thread);
    }
    others.untold += sleepers.told + sleepers.untold;
    if (others.told)
        tell_wakers(out, OTHERS_COULD, &others);
    else if (sleepers.told)
        tell_wakers(out,
                    "Nothing waits for input, a signal or a deadline, so only one that sleeps "
                    "could end the wait.",
                    &sleepers);
    else
        buffer_append_text(out, " Nothing was seen that could end the wait.");
}
