// From who waits for whom to verdicts in plain words.
#include <ctype.h>

#include "analysis/hang/hang.h"
#include "base/units.h"

enum {
    MAX_CHAIN = 4,
    HOT_PATH_CALLS = 4,
    MAX_LISTED = 4
};
#define THROTTLED_RATIO 0.1

static void start_sentence(const struct hang *hang, struct buffer *out,
                           const struct hung_thread *thread)
{
    if (out->count)
        vector_push(out, ' ');
    size_t start = out->count;
    hang_append_thread(hang, out, thread);
    out->items[start] = (uint8_t)toupper(out->items[start]);
    vector_push(out, ' ');
}

void hang_tell_thread(const struct hang *hang, struct buffer *out, const struct hung_thread *thread)
{
    start_sentence(hang, out, thread);
    size_t subject_end = --out->count;
    hang_append_place(hang, out, (stack_id)thread->status.stack, 1);
    buffer_append_text(out, out->count > subject_end ? ", " : " ");
    hang_append_activity(hang, out, thread);
    vector_push(out, '.');
}

struct finding *hang_add_finding(struct hang *hang, enum finding_kind kind, const char *lead)
{
    vector_push(&hang->findings, (struct finding){.kind = kind});
    struct finding *finding = &hang->findings.items[hang->findings.count - 1];
    buffer_append_text(&finding->text, lead);
    return finding;
}

static void add_member(struct hang *hang, struct finding *finding, struct hung_thread *thread)
{
    thread->explained = true;
    vector_push(&finding->tids, thread->thread.tid);
    vector_push(&finding->members, (uint32_t)(thread - hang->threads.items));
}

static void find_lively(struct hang *hang)
{
    MAP_EACH(entry, &hang->processes)
        ((struct hung_process *)entry->value.pointer)->is_lively = false;
    VECTOR_EACH(thread, &hang->threads)
        hang_process(hang, thread->thread.pid)->is_lively |= hang_thread_may_wake(thread);
    // An idle task may get work, as from the network or a timer, and then wake the others.
    VECTOR_EACH(task, &hang->tasks)
        hang_process(hang, task->pid)->is_lively |= !task->status.closed;
}

// Idle holders count only where there are no others.
static bool are_holders_stuck(const struct hang *hang, const struct hung_thread *thread)
{
    bool has_work = false;
    VECTOR_EACH(holder, &thread->holders)
        has_work |= !hang->threads.items[*holder].status.idle;
    VECTOR_EACH(index, &thread->holders) {
        const struct hung_thread *holder = &hang->threads.items[*index];
        if (!holder->stuck && !(has_work && holder->status.idle))
            return false;
    }
    return true;
}

// A thread is stuck if its wait is closed and everyone who could end it is stuck too.
static void find_stuck(struct hang *hang)
{
    VECTOR_EACH(thread, &hang->threads)
        thread->stuck = thread->inspected && thread->status.closed;
    for (bool changed = true; changed;) {
        changed = false;
        find_lively(hang);
        VECTOR_EACH(thread, &hang->threads) {
            bool stuck =
                thread->stuck &&
                (thread->holders.count ? are_holders_stuck(hang, thread)
                                       : !hang_process(hang, thread->thread.pid)->is_lively);
            changed |= stuck != thread->stuck;
            thread->stuck = stuck;
        }
    }
}

// A worker is not idle but stuck if no work can come, and a thread of its process waits for it
// alone.
static void blame_awaited_workers(struct hang *hang)
{
    VECTOR_EACH(thread, &hang->threads) {
        if (!thread->stuck || thread->status.idle || thread->holders.count != 1)
            continue;
        struct hung_thread *holder = &hang->threads.items[*thread->holders.items];
        if (!holder->holders.count && holder->thread.pid == thread->thread.pid)
            holder->status.idle = false;
    }
}

static size_t first_holder_among(const struct hung_thread *thread, const bool *among)
{
    VECTOR_EACH(holder, &thread->holders) {
        if (among[*holder])
            return *holder;
    }
    return SIZE_MAX;
}

// Main threads come first, and then the others by their ids.
static uint64_t telling_order(const struct hung_thread *thread)
{
    return (uint64_t)(thread->thread.tid != thread->thread.pid) << 32 | thread->thread.tid;
}

// It is told in the same words, whichever of its threads the recorder happened to meet first.
static void add_cycle(struct hang *hang, size_t member, const bool *cyclic)
{
    struct hung_thread *threads = hang->threads.items;
    size_t first = member;
    bool has_pipe = false;
    size_t length = 0;
    for (size_t at = member; !length || at != member;
         at = first_holder_among(&threads[at], cyclic), length++) {
        has_pipe |=
            threads[at].status.kind == WAIT_PIPE_FULL || threads[at].status.kind == WAIT_PIPE_EMPTY;
        if (telling_order(&threads[at]) < telling_order(&threads[first]))
            first = at;
    }
    struct finding *finding =
        hang_add_finding(hang, has_pipe ? FINDING_PIPE_FULL : FINDING_DEADLOCK,
                         has_pipe ? "Deadlock through a pipe." : "Deadlock.");
    for (size_t at = first; length--; at = first_holder_among(&threads[at], cyclic)) {
        add_member(hang, finding, &threads[at]);
        hang_tell_thread(hang, &finding->text, &threads[at]);
    }
}

static void find_cycles(struct hang *hang)
{
    size_t count = hang->threads.count;
    struct hung_thread *threads = hang->threads.items;
    SCOPED(memory) bool *cyclic = NEW_ARRAY(bool, count); // in a cycle, or leading to one
    SCOPED(memory) size_t *visitor = NEW_ARRAY(size_t, count);
    for (size_t i = 0; i < count; i++)
        cyclic[i] = threads[i].stuck && !threads[i].status.idle;
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < count; i++) {
            bool ends = cyclic[i] && first_holder_among(&threads[i], cyclic) == SIZE_MAX;
            changed |= ends;
            cyclic[i] &= !ends;
        }
    }
    for (size_t i = 0; i < count; i++) {
        size_t at = i;
        for (; cyclic[at] && !visitor[at]; at = first_holder_among(&threads[at], cyclic))
            visitor[at] = i + 1;
        if (visitor[at] == i + 1)
            add_cycle(hang, at, cyclic);
    }
    // Those that wait behind a cycle are its victims.
    for (size_t i = 0; i < count; i++)
        threads[i].explained |= cyclic[i];
}

// Lists those that wait for locks first, and then one thread for each other stack.
static void list_all_waiting(const struct hang *hang, struct finding *finding)
{
    SCOPED(map) struct map listed = {0};
    for (int pass = 0; pass < 2; pass++) {
        VECTOR_EACH(member, &finding->members) {
            const struct hung_thread *thread = &hang->threads.items[*member];
            bool wants_lock = thread->status.kind == WAIT_LOCK;
            uint64_t key = key_pair((uint32_t)thread->status.stack,
                                    wants_lock ? (uint32_t)thread->status.waits_on : 0);
            if (wants_lock == !pass && listed.count < MAX_LISTED &&
                !map_put(&listed, key)->number++)
                hang_tell_thread(hang, &finding->text, thread);
        }
    }
}

static bool works_in(const struct hung_thread *thread, uint32_t pid)
{
    return thread->inspected && !thread->status.idle && thread->thread.pid == pid;
}

static void append_signals(struct buffer *out, uint64_t set)
{
    for (int told = 0; set; told++) {
        int number = __builtin_ctzll(set) + 1;
        set &= set - 1;
        buffer_append_text(out, !told ? "" : set ? ", " : " or ");
        if (sigabbrev_np(number))
            buffer_format(out, "SIG%s", sigabbrev_np(number));
        else
            buffer_format(out, "signal %d", number);
    }
}

struct finding *hang_add_all_waiting(struct hang *hang, uint32_t pid, const char *noun,
                                     const char *nobody)
{
    uint64_t signals = hang_process(hang, pid)->signals;
    struct finding *finding =
        hang_add_finding(hang, signals ? FINDING_ALL_WAITING_FOR_SIGNAL : FINDING_ALL_WAITING, "");
    buffer_format(&finding->text, "Every %s of process %u waits, and %s", noun, pid,
                  signals ? "only its handler of " : nobody);
    append_signals(&finding->text, signals);
    buffer_append_text(&finding->text, signals ? " could wake one." : " is left to wake one.");
    return finding;
}

static void find_all_waiting(struct hang *hang)
{
    VECTOR_EACH(first, &hang->threads) {
        if (!first->stuck || first->explained || first->holders.count || first->status.idle ||
            hang_process(hang, first->thread.pid)->has_stuck_tasks ||
            (first->status.kind != WAIT_WAKE_UP && first->status.kind != WAIT_LOCK))
            continue;
        bool alone = true;
        VECTOR_EACH(thread, &hang->threads) {
            enum wait_kind kind = (enum wait_kind)thread->status.kind;
            if (works_in(thread, first->thread.pid))
                alone &= !thread->explained &&
                         (kind == WAIT_WAKE_UP || kind == WAIT_JOIN || kind == WAIT_LOCK);
        }
        if (!alone)
            continue;
        struct finding *finding =
            hang_add_all_waiting(hang, first->thread.pid, "thread", "nothing");
        VECTOR_EACH(thread, &hang->threads) {
            if (works_in(thread, first->thread.pid))
                add_member(hang, finding, thread);
        }
        list_all_waiting(hang, finding);
    }
}

static double share_of(const struct hung_thread *thread, uint64_t ns)
{
    return thread->time.span_ns ? (double)ns / (double)thread->time.span_ns : 0;
}

// Its shares say nothing yet.
static bool is_new(const struct hang *hang, const struct hung_thread *thread)
{
    return (double)thread->time.span_ns <= BUSY_RATIO * (double)hang->watched_ns;
}

// Every thread is busy while it starts, so one that now waits is judged by all the time watched.
static bool reaches(const struct hang *hang, const struct hung_thread *thread, uint64_t ns,
                    double ratio)
{
    uint64_t span_ns = thread->status.kind == WAIT_NONE ? thread->time.span_ns : hang->watched_ns;
    return !is_new(hang, thread) && (double)ns >= ratio * (double)span_ns;
}

static bool is_throttled(const struct hang *hang, const struct hung_thread *thread)
{
    return reaches(hang, thread, thread->time.throttled_ns, THROTTLED_RATIO);
}

static bool is_busy(const struct hang *hang, const struct hung_thread *thread)
{
    if (thread->status.kind != WAIT_NONE)
        return reaches(hang, thread, thread->time.running_ns, BUSY_RATIO);
    return is_new(hang, thread) ||
           reaches(hang, thread, thread->time.running_ns + thread->time.runnable_ns, BUSY_RATIO);
}

// Samples differ by address, so the hot path is that of the function in which most of them fell.
static stack_id hot_stack(const struct hang *hang, struct hung_thread *thread)
{
    SCOPED(ranking) struct ranking functions = {0};
    ranking_sort(&thread->samples);
    VECTOR_EACH(row, &thread->samples.rows) {
        SCOPED(vector) call_sites calls = {0};
        hang_list_calls(hang, (stack_id)row->key, &calls);
        struct ranked *total = ranking_add(
            &functions,
            calls.count ? (uintptr_t)calls.items[hang_own_call(&calls)].function->label : 0,
            row->cost);
        total->detail = total->detail ?: row->key;
    }
    ranking_sort(&functions);
    if (functions.rows.count)
        return (stack_id)functions.rows.items->detail;
    // Where a thread is blocked now is not where it used the CPU.
    return thread->status.kind == WAIT_NONE ? (stack_id)thread->status.stack : 0;
}

static void add_busy(struct hang *hang, struct hung_thread *thread)
{
    bool throttled = is_throttled(hang, thread);
    struct finding *finding =
        hang_add_finding(hang, throttled ? FINDING_THROTTLED : FINDING_SPINNING, "");
    add_member(hang, finding, thread);
    start_sentence(hang, &finding->text, thread);
    if (throttled)
        buffer_format(&finding->text, "is throttled by its cgroup's CPU quota for %s of the time",
                      percent_text(share_of(thread, thread->time.throttled_ns)).text);
    else if (!is_new(hang, thread))
        buffer_format(&finding->text, "is spinning or computing, with %s of a CPU",
                      percent_text(share_of(thread, thread->time.running_ns)).text);
    else
        buffer_append_text(&finding->text,
                           hang->watched_ns ? "has just started, and is running" : "is running");
    hang_append_place(hang, &finding->text, hot_stack(hang, thread), HOT_PATH_CALLS);
    vector_push(&finding->text, '.');
}

// Only the threads of a process that have its lowest level are blamed, which spares idle workers.
static const struct {
    enum finding_kind kind;
    unsigned level;
} by_wait[WAIT_KIND_COUNT] = {
    [WAIT_NONE] = {FINDING_SLEEPING, 2},
    [WAIT_OTHER] = {FINDING_SLEEPING, 2},
    [WAIT_LOCK] = {FINDING_LOCK, 1},
    [WAIT_JOIN] = {FINDING_LOCK, 4},
    [WAIT_WAKE_UP] = {FINDING_SLEEPING, 3},
    [WAIT_CHILD] = {FINDING_CHILD, 1},
    [WAIT_PIPE_FULL] = {FINDING_PIPE_FULL, 1},
    [WAIT_PIPE_EMPTY] = {FINDING_PIPE_EMPTY, 1},
    [WAIT_IO] = {FINDING_IO, 1},
    [WAIT_POLL] = {FINDING_IO, 2},
    [WAIT_SLEEP] = {FINDING_SLEEPING, 2},
    [WAIT_STOPPED] = {FINDING_STOPPED, 1},
};

enum finding_kind hang_finding_for(enum wait_kind kind)
{
    return by_wait[kind].kind;
}

// NULL if it has none that was inspected.
static struct hung_thread *first_holder(const struct hang *hang, const struct hung_thread *thread)
{
    struct hung_thread *holder =
        thread->holders.count ? &hang->threads.items[*thread->holders.items] : NULL;
    return holder && holder->inspected ? holder : NULL;
}

// Tells who holds up `first`, who holds up that one, and so on. If that leads back to it, as a
// cycle with a timeout does, the others need no findings that would say the same.
static void tell_chain(struct hang *hang, struct finding *finding, struct hung_thread *first)
{
    SCOPED(map) struct map told = {0};
    map_put(&told, (uintptr_t)first)->number = true;
    struct hung_thread *link = first_holder(hang, first);
    for (; link && told.count <= MAX_CHAIN && !map_find(&told, (uintptr_t)link);
         link = first_holder(hang, link)) {
        map_put(&told, (uintptr_t)link)->number = true;
        hang_tell_thread(hang, &finding->text, link);
    }
    if (link != first)
        return;
    while ((link = first_holder(hang, link)) != first) {
        if (!link->explained && by_wait[link->status.kind].kind >= finding->kind)
            add_member(hang, finding, link);
    }
}

static void add_wait(struct hang *hang, struct hung_thread *first)
{
    struct finding *finding = hang_add_finding(hang, by_wait[first->status.kind].kind, "");
    size_t alike = 0;
    VECTOR_EACH(thread, &hang->threads) {
        if (!works_in(thread, first->thread.pid) || thread->explained ||
            thread->status.kind != first->status.kind)
            continue;
        bool is_alike = thread->status.waits_on == first->status.waits_on;
        // Each lock and each holder has a finding of its own. Workers at one place, each with its
        // own socket, share one.
        bool is_peer = thread->status.stack == first->status.stack &&
                       thread->status.kind != WAIT_LOCK && !thread->holders.count;
        alike += is_alike;
        if (is_alike || is_peer)
            add_member(hang, finding, thread);
    }
    hang_tell_thread(hang, &finding->text, first);
    if (alike > 1)
        buffer_format(&finding->text, " So do %zu more of its process's threads.", alike - 1);
    if (finding->tids.count > alike)
        buffer_format(&finding->text, " At the same place, %zu more %s for something else.",
                      finding->tids.count - alike,
                      finding->tids.count - alike == 1 ? "waits" : "wait");
    tell_chain(hang, finding, first);
    if (first->status.kind == WAIT_WAKE_UP && first->status.closed && !first->holders.count)
        hang_tell_listeners(hang, first->thread.pid, &finding->text);
}

// Where a finding is about a process's tasks, it is no news that its threads wait for those.
static bool waits_for_tasks(struct hang *hang, const struct hung_thread *thread)
{
    enum wait_kind kind = (enum wait_kind)thread->status.kind;
    return hang_process(hang, thread->thread.pid)->has_told_tasks &&
           (kind == WAIT_POLL || kind == WAIT_WAKE_UP || kind == WAIT_JOIN);
}

static int compare_findings(const void *left_item, const void *right_item)
{
    const struct finding *left = left_item;
    const struct finding *right = right_item;
    // Of a chain of parents, the youngest is nearest to the cause.
    int order = COMPARE(left->tids.count ? left->tids.items[0] : left->tasks_pid,
                        right->tids.count ? right->tids.items[0] : right->tasks_pid);
    return COMPARE(left->kind, right->kind) ?: left->kind == FINDING_CHILD ? -order : order;
}

void hang_find(struct hang *hang)
{
    find_stuck(hang);
    blame_awaited_workers(hang);
    find_cycles(hang);
    hang_find_stuck_tasks(hang);
    find_all_waiting(hang);
    hang_find_waiting_tasks(hang);
    SCOPED(map) struct map levels = {0}; // the lowest, by process
    VECTOR_EACH(thread, &hang->threads) {
        if (!thread->inspected)
            continue;
        if (!thread->explained && thread->status.kind != WAIT_STOPPED &&
            (is_busy(hang, thread) || is_throttled(hang, thread)))
            add_busy(hang, thread);
        if (thread->status.idle && !thread->explained)
            continue;
        uint64_t *lowest = &map_put(&levels, thread->thread.pid)->number;
        *lowest = min_u64(*lowest ?: UINT64_MAX,
                          thread->explained ? 1 : by_wait[thread->status.kind].level);
    }
    bool has_idle = false;
    VECTOR_EACH(thread, &hang->threads) {
        has_idle |= thread->status.idle != 0;
        if (thread->inspected && !thread->explained && !thread->status.idle &&
            !waits_for_tasks(hang, thread) &&
            by_wait[thread->status.kind].level == map_put(&levels, thread->thread.pid)->number)
            add_wait(hang, thread);
    }
    if (has_idle && !hang->findings.count)
        hang_add_finding(hang, FINDING_IDLE,
                         "Nothing is busy or stuck: every thread waits for work.");
    vector_sort(&hang->findings, compare_findings);
}
