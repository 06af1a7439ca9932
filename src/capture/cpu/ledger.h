// Splits each thread's life into running, runnable and blocked, from its context switches.
//
// A switch says whether a thread was preempted or went to sleep, but not when it was woken. The
// wait for a CPU after a wake-up therefore comes from a watcher, and is moved out of blocked time.
#pragma once

#include "capture/poll/watcher.h"

enum activity {
    ACTIVITY_UNKNOWN,
    ACTIVITY_RUNNING = THREAD_WAS_RUNNING,
    ACTIVITY_RUNNABLE = THREAD_WAS_PREEMPTED,
    ACTIVITY_BLOCKED = THREAD_WAS_BLOCKED,
    ACTIVITY_COUNT
};

struct ledger;

// The ledger has a watcher of its own, with a stream of its own.
struct ledger *ledger_create(struct tracker *tracker, struct writer *writer, uint32_t stream,
                             struct journal *journal, bool gets_stacks);
void ledger_destroy(struct ledger *ledger);
struct watcher *ledger_watcher(const struct ledger *ledger);

// From this time on, the thread does that.
void ledger_enter(struct ledger *ledger, struct task *task, enum activity activity,
                  uint64_t time_ns);
// The CPU of the switch that the thread is about to make.
void ledger_set_cpu(struct ledger *ledger, const struct task *task, uint32_t cpu);
// The stack from which the thread is about to be switched out.
void ledger_set_stack(struct ledger *ledger, struct task *task, struct built_stack stack);
void ledger_end(struct ledger *ledger, struct task *task, uint64_t time_ns);
// Switches were lost, so what each thread has been doing since its last one is unknown.
void ledger_distrust(struct ledger *ledger);
// Emits every thread's time up to now.
void ledger_emit(struct ledger *ledger, uint64_t time_ns);
void ledger_checkpoint(struct ledger *ledger);
