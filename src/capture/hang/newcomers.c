// Threads and processes that have started since the tracker's list was made. Any of them may end a
// wait that the listed ones cannot.
#include "base/proc.h"
#include "capture/hang/wait.h"

enum newcomer {
    NEW_THREAD = 1,
    NEW_CHILD = 2,
};

static void check_process(struct inspection *inspection, pid_t pid)
{
    SCOPED(vector) u64_vector tids = {0};
    proc_list_threads(pid, &tids);
    VECTOR_EACH(tid, &tids) {
        const struct task *known = tracker_find(inspection->tracker, (uint32_t)*tid);
        struct proc_stat stat;
        if ((known && !known->ended_ns) || !proc_read_stat(pid, (pid_t)*tid, &stat) || stat.exiting)
            continue;
        map_put(&inspection->newcomers, (uint64_t)pid)->number |= NEW_THREAD;
        if ((pid_t)*tid == pid)
            map_put(&inspection->newcomers, (uint64_t)stat.parent)->number |= NEW_CHILD;
    }
}

void newcomers_find(struct inspection *inspection)
{
    SCOPED(vector) u64_vector pids = {0};
    SCOPED(map) struct map listed = {0};
    MAP_EACH(entry, tracker_tasks(inspection->tracker)) {
        const struct task *task = entry->value.pointer;
        if (task->tid && !task->ended_ns && !map_put(&listed, task->process->pid)->number++)
            vector_push(&pids, task->process->pid);
    }
    proc_add_descendants(&pids);
    VECTOR_EACH(pid, &pids)
        check_process(inspection, (pid_t)*pid);
}

static bool has_newcomer(const struct inspection *inspection, const struct task *thread,
                         enum newcomer sort)
{
    const union map_value *found = map_find(&inspection->newcomers, thread->process->pid);
    return found && found->number & sort;
}

bool newcomers_are_in_process(const struct inspection *inspection, const struct task *thread)
{
    return has_newcomer(inspection, thread, NEW_THREAD);
}

bool newcomers_may_end(const struct inspection *inspection, const struct wait *wait)
{
    if (!wait->holders.count)
        return has_newcomer(inspection, wait->task, NEW_THREAD);
    // No other thread can stand in for the one that holds a lock, or is being joined.
    if (!wait->is_for_processes)
        return false;
    VECTOR_EACH(tid, &wait->holders) {
        if (has_newcomer(inspection, tracker_find(inspection->tracker, (uint32_t)*tid), NEW_THREAD))
            return true;
    }
    return wait->kind == WAIT_CHILD && has_newcomer(inspection, wait->task, NEW_CHILD);
}
