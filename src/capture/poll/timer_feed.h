// Turns what the CPU agent writes (model/cpu_wire.h) into samples, and records the CPU time that
// they are to be compared with.
#pragma once

#include "capture/agents/hub.h"
#include "capture/cpu/cpu_audit.h"
#include "capture/cpu/cpu_poller.h"
#include "capture/poll/stoppable.h"
#include "capture/poll/thread_sampler.h"
#include "capture/poll/tick_audit.h"

struct timed_process;

// Set the first three; it is the context of a hub with `timer_feed_client`.
struct timer_feed {
    uint64_t tick_ns;
    uint64_t period_ns; // at least a tick
    struct hub *hub;

    struct stoppable *stoppable; // if not NULL, such processes are sampled without timers
    struct sample_output output;
    struct cpu_poller *poller;
    struct cpu_audit audit;
    VECTOR(struct timed_process *) processes;
    struct tick_verdict by_process;
    struct tick_verdict by_thread;
    uint64_t sample_count;
};

extern const struct hub_client timer_feed_client;

// After hub_start(). `output` is the hub's.
void timer_feed_start(struct timer_feed *feed, struct sample_output output,
                      const struct capture_settings *settings);
// Reads the CPU clocks of the tracker's threads and processes. Call it several times a second.
void timer_feed_read_clocks(struct timer_feed *feed);
// Whether the process has an agent.
bool timer_feed_covers(const struct timer_feed *feed, uint32_t pid);
// Stores what has been found out about the samples so far.
void timer_feed_describe(const struct timer_feed *feed);
// Stops the hub too.
void timer_feed_stop(struct timer_feed *feed);
void timer_feed_cleanup(struct timer_feed *feed);
