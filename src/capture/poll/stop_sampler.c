// Samples a running thread by stopping it for a moment.
#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "capture/poll/stop_guard.h"
#include "capture/poll/stopper.h"
#include "capture/poll/thread_sampler.h"

#define STOP_PATIENCE_NS MILLISECONDS(20)
enum {
    MAX_SAMPLE_ROUNDS = 4, // that one sample may stand for
    MAX_STOPS_PER_ROUND = 64
};

struct stopped_before {
    uint32_t generation;
    uint64_t cpu_ns;     // its clock when it was last asked to stop
    uint64_t sampled_ns; // and at its last sample
    uint64_t user_ns;    // how much of its time in user mode is accounted for
    struct stop_guard guard;
    bool is_refused;
};

struct stop_sampler {
    struct thread_sampler sampler;
    struct sample_output output;
    uint64_t period_ns;
    bool only_user_code;
    struct stopper stopper;
    struct map threads; // by tid
};

static struct stopped_before *thread_of(struct stop_sampler *own, const struct task *task,
                                        uint64_t cpu_ns)
{
    union map_value *slot = map_put(&own->threads, task->tid);
    struct stopped_before *thread = slot->pointer = slot->pointer ?: NEW(struct stopped_before);
    if (thread->generation != task->generation)
        *thread = (struct stopped_before){task->generation,
                                          .sampled_ns = excess_u64(cpu_ns, own->period_ns)};
    return thread;
}

static void ask_to_stop(struct stop_sampler *own, struct stopped_before *thread, struct task *task,
                        uint64_t time_ns)
{
    // Its runtimes must be known before it stops.
    if (task->process->space_unknown)
        tracker_reread_mappings(own->output.tracker, task, time_ns);
    if (!stop_guard_allows(&thread->guard, task, time_ns)) {
        thread->sampled_ns = thread->cpu_ns;
    } else if (stopper_request(&own->stopper, task) == EPERM &&
               proc_is_alive((pid_t)task->process->pid)) {
        note_ptrace_refusal(own->output.journal, task, "the running stacks");
        thread->is_refused = true;
    }
}

static void request(struct thread_sampler *sampler, struct busy_thread busy, uint64_t time_ns)
{
    struct stop_sampler *own = (struct stop_sampler *)sampler;
    if (!busy.is_runnable || own->stopper.pending.count >= MAX_STOPS_PER_ROUND)
        return;
    struct stopped_before *thread = thread_of(own, busy.task, busy.cpu_ns);
    thread->cpu_ns = busy.cpu_ns;
    if (!thread->is_refused && thread->cpu_ns > thread->sampled_ns)
        ask_to_stop(own, thread, busy.task, time_ns);
}

static void release(struct thread_sampler *sampler)
{
    stopper_collect(&((struct stop_sampler *)sampler)->stopper, 0);
}

static bool is_holding(const struct thread_sampler *sampler, uint32_t tid)
{
    const struct stopper *stopper = &((const struct stop_sampler *)sampler)->stopper;
    return tid ? stopper_is_pending(stopper, tid) : stopper->pending.count > 0;
}

// Leaves out of a sample's weight what was spent in the kernel. /proc rounds the time down.
static uint64_t user_part(struct stopped_before *thread, const struct task *task,
                          uint64_t weight_ns)
{
    struct proc_stat stat;
    if (!proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat))
        return weight_ns;
    uint64_t unit_ns = SECONDS(1) / (uint64_t)sysconf(_SC_CLK_TCK);
    uint64_t least_ns = stat.user_ticks * unit_ns;
    // What went unsampled long ago is not made up for.
    thread->user_ns = max_u64(thread->user_ns, excess_u64(least_ns, weight_ns + unit_ns));
    weight_ns = min_u64(weight_ns, excess_u64(least_ns + unit_ns, thread->user_ns));
    thread->user_ns += weight_ns;
    return weight_ns;
}

static void take_sample(struct stop_sampler *own, const struct stopped_thread *stopped,
                        uint64_t time_ns, uint64_t round_ns)
{
    struct task *task = tracker_find(own->output.tracker, stopped->tid);
    struct stopped_before *thread = map_pointer(&own->threads, stopped->tid);
    if (!task || !thread || thread->generation != task->generation)
        return;
    thread->guard.was_hurt |= stopped->was_shortened;
    if (stopped->was_shortened)
        journal_note(own->output.journal,
                     "A stop may have made a call by %s return early, as a signal would; it is now "
                     "sampled only while it computes.",
                     task->comm);
    if (stopped->was_waiting || (own->only_user_code && stopped->was_in_call))
        return;
    uint64_t weight_ns = min_u64(excess_u64(thread->cpu_ns, thread->sampled_ns),
                                 MAX_SAMPLE_ROUNDS * max_u64(round_ns, MILLISECONDS(4)));
    thread->sampled_ns = thread->cpu_ns;
    weight_ns = own->only_user_code ? user_part(thread, task, weight_ns) : weight_ns;
    if (own->only_user_code && !weight_ns)
        return;
    sample_output_emit(&own->output, task,
                       tracker_stack(own->output.tracker, task, &stopped->capture), weight_ns,
                       time_ns);
    own->sampler.sample_count++;
}

static void forget_gone_threads(struct stop_sampler *own)
{
    SCOPED(vector) u64_vector gone = {0};
    MAP_EACH(entry, &own->threads) {
        if (!tracker_find(own->output.tracker, (uint32_t)map_entry_key(entry)))
            vector_push(&gone, map_entry_key(entry));
    }
    VECTOR_EACH(tid, &gone) {
        free(map_pointer(&own->threads, *tid));
        map_remove(&own->threads, *tid);
    }
}

static void emit(struct thread_sampler *sampler, uint64_t time_ns, uint64_t round_ns)
{
    struct stop_sampler *own = (struct stop_sampler *)sampler;
    stopper_collect(&own->stopper, STOP_PATIENCE_NS);
    VECTOR_EACH(stopped, &own->stopper.done)
        take_sample(own, stopped, time_ns, round_ns);
    stopper_clear(&own->stopper);
    forget_gone_threads(own);
}

static struct built_stack stack_now(struct thread_sampler *sampler, struct task *task)
{
    struct stop_sampler *own = (struct stop_sampler *)sampler;
    struct built_stack built = {0};
    ask_to_stop(own, &(struct stopped_before){0}, task, clock_now_ns());
    stopper_collect(&own->stopper, STACK_NOW_PATIENCE_NS);
    VECTOR_EACH(stopped, &own->stopper.done) {
        if (stopped->tid == task->tid)
            built = tracker_stack(own->output.tracker, task, &stopped->capture);
    }
    stopper_clear(&own->stopper);
    return built;
}

static void destroy(struct thread_sampler *sampler)
{
    struct stop_sampler *own = (struct stop_sampler *)sampler;
    stopper_cleanup(&own->stopper);
    MAP_EACH(entry, &own->threads)
        free(entry->value.pointer);
    map_cleanup(&own->threads);
    free(own);
}

struct thread_sampler *stop_sampler_create(struct sample_output output, uint64_t period_ns,
                                           bool only_user_code)
{
    struct stop_sampler *own = NEW(struct stop_sampler);
    *own = (struct stop_sampler){{0, request, release, is_holding, emit, stack_now, destroy},
                                 output,
                                 period_ns,
                                 only_user_code,
                                 {.tracker = output.tracker}};
    return &own->sampler;
}
