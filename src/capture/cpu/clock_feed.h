// Has a launched Python program sample itself, where there are perf events but no root.
//
// Only root can read Python's frames at the instant of a perf sample. So the CPU agent is
// preloaded, each thread of a Python process gets a clock (thread_clock.h), and the agent's handler
// takes the sample. Its records wait here until the CPU source has come to their time, and their
// stacks are built with that source's tracker.
//
// The source's own events go on, since they cannot be turned off for one thread. Their samples in
// user mode are passed over while the agent's keep coming. So whatever keeps the agent from a
// thread, such as its first moments, a seccomp filter or a blocked signal, it is still sampled.
#pragma once

#include "capture/agents/hub.h"

struct clock_feed_output {
    void *context;
    void (*sample)(void *context, struct task *task, const struct stack_capture *capture,
                   uint32_t cpu, uint64_t weight_ns);
    // Samples were passed over, and the agent's did not come in their place.
    void (*loss)(void *context, uint64_t count, uint64_t since_ns);
};

struct clock_feed;

bool clock_feed_suits(const struct capture_settings *settings, uint64_t frequency_hz);
// What a user other than root can do to have fewer of Python's stacks read late.
const char *clock_feed_remedy(const struct capture_settings *settings, uint64_t frequency_hz);
// NULL if it fails, which takes no note. It adds to the source's environment. All arguments must
// outlive it.
struct clock_feed *clock_feed_open(const struct capture_settings *settings, uint64_t frequency_hz,
                                   struct source *source, struct journal *journal,
                                   struct clock_feed_output output);
void clock_feed_destroy(struct clock_feed *feed);
// Settle it and checkpoint it with the source.
struct hub *clock_feed_hub(const struct clock_feed *feed);

// Returns a descriptor that is readable when `wake_fd` is, or the feed is to be drained.
int clock_feed_start(struct clock_feed *feed, struct writer *writer, struct namer *namer,
                     struct tracker *tracker, int wake_fd);
// Returns when it is next due.
uint64_t clock_feed_drain(struct clock_feed *feed);
// Switches the agents off. What they have written can still be played.
void clock_feed_stop(struct clock_feed *feed);
// Gives the output the samples from before `until_ns`; none has a time before `since_ns`.
void clock_feed_play(struct clock_feed *feed, uint64_t since_ns, uint64_t until_ns);
// For each of the source's own samples of the clock in user mode: whether to pass it over.
bool clock_feed_covers(struct clock_feed *feed, const struct task *task);
