#include "state/tasks.h"

#include <stdio.h>

static void task_destroy(struct task_table *table, struct task *task)
{
    struct process *process = task->process;
    table->observer.task_gone(table->observer.context, task);
    free(task);
    if (--process->task_count)
        return;
    table->observer.process_gone(table->observer.context, process);
    if (map_pointer(&table->processes, process->pid) == process)
        map_remove(&table->processes, process->pid);
    vector_free(&process->space);
    free(process);
}

void task_table_cleanup(struct task_table *table)
{
    MAP_EACH(entry, &table->tasks)
        task_destroy(table, entry->value.pointer);
    map_cleanup(&table->tasks);
    map_cleanup(&table->processes);
}

struct task *task_table_find(const struct task_table *table, uint32_t tid)
{
    return map_pointer(&table->tasks, tid);
}

static struct process *add_process(struct task_table *table, uint32_t pid,
                                   const struct task *parent, uint64_t time_ns)
{
    struct process *process = NEW(struct process);
    process->pid = pid;
    process->generation = ++table->last_generation;
    process->space_unknown = !parent || parent->process->space_unknown;
    if (parent) {
        process->start_ns = time_ns;
        address_space_copy(&process->space, &parent->process->space);
    }
    map_put(&table->processes, pid)->pointer = process;
    return process;
}

struct task *task_table_add(struct task_table *table, uint32_t pid, uint32_t tid,
                            const struct task *parent, uint64_t time_ns)
{
    struct process *process = map_pointer(&table->processes, pid);
    if (!process || (parent && pid == tid))
        process = add_process(table, pid, parent, time_ns);
    struct task *task = NEW(struct task);
    *task = (struct task){.tid = tid, .generation = ++table->last_generation, .process = process};
    process->task_count++;
    if (parent)
        task_rename(task, parent->kernel_comm);

    struct task *earlier = task_table_find(table, tid);
    map_put(&table->tasks, tid)->pointer = task;
    if (earlier)
        task_destroy(table, earlier);
    return task;
}

void task_table_exec(struct task_table *table, struct task *task, uint64_t time_ns)
{
    struct process *process = task->process;
    table->observer.process_gone(table->observer.context, process);
    process->generation = ++table->last_generation;
    process->space.count = 0;
    process->space_unknown = false;
    process->in_exec = true;
    // A thread that execs takes over the main thread's id, and its own ends without a word.
    task->ended_ns = 0;
    if (process->task_count == 1)
        return;
    MAP_EACH(entry, &table->tasks) {
        struct task *other = entry->value.pointer;
        if (other->process == process && other != task && !other->ended_ns)
            other->ended_ns = time_ns;
    }
}

void task_table_purge(struct task_table *table, uint64_t ended_before_ns)
{
    SCOPED(vector) VECTOR(struct task *) ended = {0};
    MAP_EACH(entry, &table->tasks) {
        struct task *task = entry->value.pointer;
        if (task->ended_ns && task->ended_ns < ended_before_ns)
            vector_push(&ended, task);
    }
    VECTOR_EACH(task, &ended) {
        map_remove(&table->tasks, (*task)->tid);
        task_destroy(table, *task);
    }
}

void task_take_runtime_name(struct task *task, const char *name)
{
    snprintf(task->comm, sizeof task->comm, "%s", name);
    task->id = 0;
}

void task_follow_comm(struct task *task, const char *comm)
{
    if (strcmp(task->kernel_comm, comm) != 0)
        task_rename(task, comm);
}

void task_rename(struct task *task, const char *comm)
{
    enum {
        KERNEL_COMM_LENGTH = 15
    };
    // A runtime's name may be known before the kernel is told as much of it as fits.
    bool is_cut = strlen(comm) == KERNEL_COMM_LENGTH &&
                  strcmp(task->comm, task->kernel_comm) != 0 &&
                  strncmp(task->comm, comm, KERNEL_COMM_LENGTH) == 0;
    snprintf(task->kernel_comm, sizeof task->kernel_comm, "%s", comm);
    if (!is_cut)
        memcpy(task->comm, task->kernel_comm, sizeof task->comm);
    task->id = 0;
    task->rename_ns = 0;
}
