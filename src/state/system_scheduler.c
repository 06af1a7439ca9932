// Who is on each CPU, and what the other threads wait for.
#include "state/system_parts.h"

static bool is_idle(const struct system *system, const struct system_thread *thread)
{
    const struct thread *named = catalog_thread(system->catalog, thread->id);
    return !named->tid && !named->generation;
}

static void report_run(struct system *system, struct system_cpu *cpu, uint64_t number,
                       uint64_t time_ns, bool unfinished)
{
    struct activity run = {ACTIVITY_RUN, cpu->since_ns, time_ns, number, .run = cpu->run};
    run.run.unfinished = unfinished;
    run.run.whole_ns = excess_u64(time_ns, cpu->switched_ns);
    system_report(system, cpu->current, &run);
}

void system_cut(struct system *system, uint64_t time_ns)
{
    system->cut_ns = max_u64(system->cut_ns, time_ns);
    for (size_t number = 0; number < system->cpus.count; number++) {
        struct system_cpu *cpu = system->cpus.items[number];
        if (!cpu || time_ns <= cpu->since_ns)
            continue;
        if (cpu->current)
            report_run(system, cpu, number, time_ns, true);
        cpu->since_ns = time_ns;
    }
}

// The CPU has had a run.
static const struct recent_run *who_ran_instead(const struct system_cpu *cpu, uint64_t begin_ns)
{
    size_t count = min_u64(cpu->run_count, RECENT_RUNS);
    thread_id threads[RECENT_RUNS] = {0};
    uint64_t totals_ns[RECENT_RUNS] = {0};
    size_t longest = 0;
    for (size_t age = 0; age < count; age++) {
        const struct recent_run *run = &cpu->recent[(cpu->run_count - 1 - age) % RECENT_RUNS];
        if (age && run->end_ns <= begin_ns)
            break;
        threads[age] = run->thread;
        size_t first = 0;
        while (first < age && threads[first] != run->thread)
            first++;
        totals_ns[first] += excess_u64(run->end_ns, max_u64(run->begin_ns, begin_ns));
        longest = totals_ns[first] > totals_ns[longest] ? first : longest;
    }
    return &cpu->recent[(cpu->run_count - 1 - longest) % RECENT_RUNS];
}

static bool is_off_cpu(const struct system_thread *thread)
{
    return thread->state != THREAD_UNKNOWN && thread->state != THREAD_RUNNING &&
           !thread->woken_early;
}

static void leave_cpu(struct system *system, struct system_cpu *cpu, const struct event *event)
{
    const struct sched_switch_event *change = event->sched_switch;
    struct system_thread *thread = system_find_thread(system, event->thread);
    bool idle = (change->outsiders & OUTSIDER_PREVIOUS) || is_idle(system, thread);
    // With no switch since the start, the thread that now leaves has been here all along.
    if (!cpu->current && (thread->state == THREAD_UNKNOWN || thread->state == THREAD_WOKEN))
        cpu->current = thread;
    if (cpu->current == thread || (cpu->current && cpu->run.idle && idle)) {
        cpu->run = (struct run_details){change->previous_priority, true, idle};
        report_run(system, cpu, change->cpu, event->time_ns, false);
    } else {
        if (cpu->current && cpu->current->state == THREAD_RUNNING)
            cpu->current->state = THREAD_UNKNOWN;
        // Some kernels keep their tracepoints silent while certain tasks run, and count no loss.
        if (!idle && is_off_cpu(thread))
            system_report(
                system, thread,
                &(struct activity){ACTIVITY_UNSEEN, thread->since_ns, event->time_ns, change->cpu});
    }
    cpu->recent[cpu->run_count++ % RECENT_RUNS] = (struct recent_run){
        event->thread, idle && !is_idle(system, thread), cpu->switched_ns, event->time_ns};
    // It was not known to be on a CPU when the wake-up from this sleep began.
    if (thread->state == THREAD_WOKEN && thread->woken_early && change->reason != SWITCH_PREEMPTED)
        return;
    thread->state = idle || change->reason == SWITCH_DEAD ? THREAD_UNKNOWN
                    : change->reason == SWITCH_PREEMPTED  ? THREAD_PREEMPTED
                                                          : THREAD_SLEEPING;
    thread->since_ns = event->time_ns;
}

static void report_wait(struct system *system, struct system_thread *thread,
                        enum activity_kind kind, const struct event *event)
{
    struct activity wait = {kind, thread->since_ns, event->time_ns, event->values[0],
                            .wait = thread->wake_up};
    if (kind == ACTIVITY_PREEMPTION)
        wait.wait.waker = wait.wait.context = 0;
    system_report(system, thread, &wait);
}

static void switch_threads(struct system *system, struct system_cpu *cpu, const struct event *event)
{
    const struct sched_switch_event *change = event->sched_switch;
    leave_cpu(system, cpu, event);
    struct system_thread *next = system_find_thread(system, change->next);
    bool idle = (change->outsiders & OUTSIDER_NEXT) || is_idle(system, next);
    bool woken =
        next->state == THREAD_WOKEN || (next->state == THREAD_SLEEPING && next->woken_early);
    if (!idle && (woken || next->state == THREAD_PREEMPTED)) {
        next->wake_up.priority = change->next_priority;
        const struct recent_run *instead = who_ran_instead(cpu, next->since_ns);
        next->wake_up.instead = instead->thread;
        next->wake_up.instead_is_outsider = instead->is_outsider;
        report_wait(system, next, woken ? ACTIVITY_WAKE_UP : ACTIVITY_PREEMPTION, event);
    }
    next->state = idle ? THREAD_UNKNOWN : THREAD_RUNNING;
    next->woken_early = false;
    cpu->current = next;
    cpu->run = (struct run_details){change->next_priority, true, idle};
    cpu->since_ns = cpu->switched_ns = event->time_ns;
}

static void wake(struct system *system, const struct event *event)
{
    const struct sched_wakeup_event *wakeup = event->sched_wakeup;
    struct system_thread *thread = system_find_thread(system, wakeup->wakee);
    if (thread->state == THREAD_WOKEN || is_idle(system, thread)) {
        thread->woken_early = false;
        return;
    }
    // The second stage may be done by another CPU, which is not the waker.
    if (wakeup->stage != WAKEUP_DONE || !thread->woken_early)
        thread->wake_up = (struct wait_details){
            wakeup->priority, event->thread,
            (enum waker_context)min_u64(wakeup->context, WAKER_CONTEXT_COUNT - 1)};
    thread->woken_early = wakeup->stage == WAKEUP_BEGUN &&
                          (thread->state == THREAD_RUNNING || thread->state == THREAD_UNKNOWN);
    if (thread->state == THREAD_RUNNING)
        return;
    if (thread->state == THREAD_UNKNOWN)
        thread->since_ns = max_u64(thread->since_ns, system->known_since_ns);
    if (wakeup->stage != WAKEUP_NEW)
        report_wait(system, thread,
                    thread->state == THREAD_PREEMPTED ? ACTIVITY_PREEMPTION : ACTIVITY_SLEEP,
                    event);
    thread->state = THREAD_WOKEN;
    thread->since_ns = event->time_ns;
}

static void find_running(struct system *system, struct system_cpu *cpu, const struct event *event)
{
    struct system_thread *thread = system_find_thread(system, event->thread);
    if (cpu->current)
        return;
    cpu->current = thread;
    cpu->run =
        (struct run_details){.idle = event->sched_running->outsider || is_idle(system, thread)};
    if (!cpu->run.idle)
        thread->state = THREAD_RUNNING;
}

// A thread that execs may take over the id of the main thread.
static void follow_exec(struct system *system, struct system_cpu *cpu, const struct event *event)
{
    struct system_thread *former = system_find_thread(system, event->process_exec->former);
    struct system_thread *thread = system_find_thread(system, event->thread);
    if (former == thread || cpu->current != former)
        return;
    report_run(system, cpu, event->process_exec->cpu, event->time_ns, true);
    cpu->since_ns = event->time_ns;
    cpu->current = thread;
    former->state = THREAD_UNKNOWN;
    thread->state = THREAD_RUNNING;
}

void scheduler_apply(struct system *system, struct system_cpu *cpu, const struct event *event)
{
    switch (event->kind) {
    case EVENT_SCHED_SWITCH:
        switch_threads(system, cpu, event);
        break;
    case EVENT_SCHED_WAKEUP:
        wake(system, event);
        break;
    case EVENT_SCHED_RUNNING:
        find_running(system, cpu, event);
        break;
    case EVENT_SCHED_MIGRATE:
        system_report(system, system_find_thread(system, event->sched_migrate->moved),
                      &(struct activity){ACTIVITY_MIGRATION, event->time_ns, event->time_ns,
                                         event->sched_migrate->to_cpu});
        break;
    default:
        follow_exec(system, cpu, event);
        break;
    }
}
