// Looks at each of a tracker's threads through /proc, many times a second: how its time went, where
// it is blocked, and, with a sampler, where it runs. A thread whose scheduler counters have not
// moved is still in the same wait, so an idle thread costs one read.
#pragma once

#include "capture/poll/thread_sampler.h"

struct watcher_settings {
    uint64_t period_ns; // stretched when there are so many threads that looking would take long
    struct thread_sampler *sampler; // for running threads; may be NULL, and is not owned
    bool cpu_time;                  // emit CPU time
    bool waits;                     // emit waits
    bool totals;                    // emit how each thread's time went
    // Whether something else knows where the thread is blocked. May be NULL.
    bool (*has_stack)(void *context, const struct task *task);
    // Whether something else samples the thread while it runs. May be NULL.
    bool (*is_sampled)(void *context, const struct task *task);
    void *context;
};

struct watcher;

struct watcher *watcher_create(struct watcher_settings settings, struct tracker *tracker,
                               struct writer *writer, uint32_t stream, struct journal *journal);
void watcher_destroy(struct watcher *watcher);

uint64_t watcher_next_ns(const struct watcher *watcher);
// `tracker_ns` is how far the tracker has got, which may be a little behind.
void watcher_look(struct watcher *watcher, uint64_t tracker_ns);
// See `settle` and `checkpoint` of struct source.
void watcher_settle(struct watcher *watcher);
void watcher_checkpoint(struct watcher *watcher);
// Whether any has used BUSY_RATIO of a CPU for a while.
bool watcher_saw_busy_thread(const struct watcher *watcher);

// Since the thread was first looked at.
struct thread_delays {
    uint64_t runnable_ns;
    uint64_t throttled_ns; // the part of that for which its cgroup's quota held it back
};

struct thread_delays watcher_delays(const struct watcher *watcher, const struct task *task);
