#include "capture/tracker.h"

#include <xxhash.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"

struct tracker {
    struct writer *writer;
    uint32_t stream;
    struct journal *journal;
    struct task_table tasks;
    struct live_code *code;
    struct stack_builder *builder;
    bool missed_exits;
    bool polls_mappings;
};

static void on_task_gone(void *context, struct task *task)
{
    stack_builder_forget_task(((struct tracker *)context)->builder, task);
}

static void on_process_gone(void *context, struct process *process)
{
    live_code_forget_process(((struct tracker *)context)->code, process);
}

struct tracker *tracker_create(struct writer *writer, uint32_t stream, struct namer *namer,
                               struct journal *journal)
{
    struct tracker *tracker = NEW(struct tracker);
    tracker->writer = writer;
    tracker->stream = stream;
    tracker->journal = journal;
    tracker->tasks.observer = (struct task_observer){tracker, on_task_gone, on_process_gone};
    tracker->code = journal->code =
        journal->code ?: live_code_create(writer_catalog(writer), namer);
    live_code_add_user(tracker->code, &tracker->tasks);
    tracker->builder =
        stack_builder_create(writer_catalog(writer), live_code_source(tracker->code));
    stack_builder_see_through(tracker->builder, journal->detours);
    return tracker;
}

void tracker_destroy(struct tracker *tracker)
{
    task_table_cleanup(&tracker->tasks);
    stack_builder_destroy(tracker->builder);
    if (!live_code_remove_user(tracker->code, &tracker->tasks))
        live_code_destroy(MOVE(tracker->journal->code));
    free(tracker);
}

thread_id tracker_thread_id(struct tracker *tracker, struct task *task)
{
    struct catalog *catalog = writer_catalog(tracker->writer);
    if (!task->id)
        task->id =
            catalog_intern_thread(catalog, (struct thread){
                                               .pid = task->process->pid,
                                               .tid = task->tid,
                                               .generation = task->generation,
                                               .comm = catalog_intern_string(catalog, task->comm),
                                           });
    return task->id;
}

static void emit(struct tracker *tracker, enum event_kind kind, uint64_t time_ns, struct task *task,
                 const void *values)
{
    writer_emit(tracker->writer, tracker->stream, schema_of(kind), time_ns,
                tracker_thread_id(tracker, task), values);
}

static void emit_mapping(struct tracker *tracker, struct task *task, const struct mapping *mapping,
                         bool existing, uint64_t time_ns)
{
    emit(tracker, EVENT_MAPPING, time_ns, task,
         &(struct mapping_event){
             .start = mapping->start,
             .size_bytes = mapping->end - mapping->start,
             .file_offset = mapping->image->is_generated ? 0 : mapping->file_offset,
             .module = image_module(mapping->image, writer_catalog(tracker->writer)),
             .existing = existing,
         });
}

static void add_mapping(struct tracker *tracker, struct task *task, const struct mapped_code *code,
                        bool existing, uint64_t time_ns)
{
    // Runtimes make the same memory executable again and again.
    const struct mapping *known = address_space_find(&task->process->space, code->start);
    if (!code->inode && known && known->image->is_generated &&
        code->size <= known->end - code->start)
        return;
    const struct image *image = live_code_map(tracker->code, task, code);
    if (!image)
        return;
    stack_builder_note_mapping(tracker->builder);
    // It is in several parts if only some of it is a copy of a file's code.
    for (uint64_t at = code->start; at < code->start + code->size;) {
        const struct mapping *part = address_space_find(&task->process->space, at);
        emit_mapping(tracker, task, part, existing, time_ns);
        at = part->end;
    }
}

void tracker_read_range(struct tracker *tracker, struct task *task, uint64_t start, uint64_t end,
                        uint64_t time_ns)
{
    struct process *process = task->process;
    pid_t tid = 0;
    SCOPED(memory) char *maps = process->pid ? proc_read_maps((pid_t)process->pid, &tid) : NULL;
    // Files are opened through a thread that is sure to be alive.
    struct task *reader = task_table_find(&tracker->tasks, (uint32_t)tid);
    if (!reader || reader->process != process)
        reader = task;
    SCOPED(vector) proc_mappings listing = {0};
    proc_parse_mappings(maps, &listing);
    VECTOR_EACH(listed, &listing) {
        if (!listed->executable || listed->end <= start || listed->start >= end)
            continue;
        struct mapped_code code = mapped_code_of(listed, clock_now_ns());
        code.listing = &listing;
        add_mapping(tracker, reader, &code, true, time_ns);
    }
}

static void read_mappings(struct tracker *tracker, struct task *task, uint64_t time_ns)
{
    struct process *process = task->process;
    if (!process->space_unknown)
        return;
    process->space_unknown = false;
    process->space.count = 0;
    tracker_read_range(tracker, task, 0, UINT64_MAX, time_ns);
}

void tracker_poll_mappings(struct tracker *tracker)
{
    tracker->polls_mappings = true;
}

bool tracker_reread_mappings(struct tracker *tracker, struct task *task, uint64_t time_ns)
{
    struct process *process = task->process;
    pid_t tid;
    SCOPED(memory) char *maps = proc_read_maps((pid_t)process->pid, &tid);
    char *rest = maps;
    uint64_t hash = 0;
    for (const char *line; (line = text_next_line(&rest));) {
        struct proc_mapping listed;
        if (proc_parse_mapping(line, &listed) && listed.executable)
            hash = XXH3_64bits_withSeed(line, strlen(line), hash);
    }
    bool has_changed = hash && hash != process->space_hash;
    process->space_unknown |= has_changed;
    process->space_hash = hash;
    process->space_read_ns = clock_now_ns();
    read_mappings(tracker, task, time_ns);
    return has_changed;
}

// Stacks of one round share a time, and so one reading.
static void tracker_refresh(struct tracker *tracker, struct task *task, uint64_t time_ns)
{
    if (tracker->polls_mappings && time_ns > task->process->space_read_ns)
        tracker_reread_mappings(tracker, task, time_ns);
    else
        read_mappings(tracker, task, time_ns);
}

struct live_code *tracker_code(const struct tracker *tracker)
{
    return tracker->code;
}

const struct map *tracker_processes(const struct tracker *tracker)
{
    return &tracker->tasks.processes;
}

const struct map *tracker_tasks(const struct tracker *tracker)
{
    return &tracker->tasks.tasks;
}

struct task *tracker_find(const struct tracker *tracker, uint32_t tid)
{
    return task_table_find(&tracker->tasks, tid);
}

static struct task *add_task(struct tracker *tracker, uint32_t pid, uint32_t tid,
                             const char *fallback_comm, uint64_t time_ns)
{
    struct task *task = task_table_add(&tracker->tasks, pid, tid, NULL, time_ns);
    struct proc_stat stat;
    bool found = tid && proc_read_stat((pid_t)pid, (pid_t)tid, &stat);
    task_rename(task, found ? stat.comm : fallback_comm);
    if (tid && (!found || stat.exiting))
        tracker->missed_exits = true;
    emit(tracker, EVENT_THREAD_START, time_ns, task, &(struct thread_start_event){.existing = 1});
    return task;
}

struct task *tracker_task(struct tracker *tracker, uint32_t pid, uint32_t tid, uint64_t time_ns)
{
    // The kernel gives -1 for a thread that is nearly gone, and 0 for the idle thread and for those
    // outside our PID namespace.
    if (pid == UINT32_MAX || tid == UINT32_MAX)
        pid = tid = 0;
    struct task *task = task_table_find(&tracker->tasks, tid);
    return task && task->process->pid == pid ? task
                                             : add_task(tracker, pid, tid, "[unknown]", time_ns);
}

void tracker_greet(struct tracker *tracker, uint32_t pid, uint32_t tid, const char *comm,
                   uint64_t time_ns)
{
    const struct task *task = task_table_find(&tracker->tasks, tid);
    if (!task || task->process->pid != pid || (task->ended_ns && tid != pid))
        add_task(tracker, pid, tid, comm, time_ns);
}

void tracker_adopt(struct tracker *tracker, uint32_t pid, uint64_t time_ns)
{
    SCOPED(vector) u64_vector tids = {0};
    proc_list_threads((pid_t)pid, &tids);
    struct task *task = NULL;
    VECTOR_EACH(tid, &tids)
        task = tracker_task(tracker, pid, (uint32_t)*tid, time_ns);
    if (task)
        read_mappings(tracker, task, time_ns);
}

void tracker_adopt_anew(struct tracker *tracker, uint32_t pid, uint64_t time_ns)
{
    tracker_exit_process(tracker, pid, time_ns);
    map_remove(&tracker->tasks.processes, pid); // the old one lasts as long as its tasks
    add_task(tracker, pid, pid, "[unknown]", time_ns);
    tracker_adopt(tracker, pid, time_ns);
}

void tracker_fork(struct tracker *tracker, struct task *parent, uint32_t pid, uint32_t tid,
                  uint64_t time_ns)
{
    if (!tid || tid == parent->tid)
        return;
    // The child may be gone, or be another program, by the time it is looked at.
    read_mappings(tracker, parent, time_ns);
    struct thread_start_event start = {.parent = tracker_thread_id(tracker, parent)};
    emit(tracker, EVENT_THREAD_START, time_ns,
         task_table_add(&tracker->tasks, pid, tid, parent, time_ns), &start);
}

void tracker_exec(struct tracker *tracker, struct task *task, const char *comm, uint64_t time_ns)
{
    task_table_exec(&tracker->tasks, task, time_ns);
    task_rename(task, comm);
    emit(tracker, EVENT_EXEC, time_ns, task, NULL);
}

void tracker_exit(struct tracker *tracker, struct task *task, uint64_t time_ns)
{
    if (task->ended_ns || !task->tid)
        return;
    task->ended_ns = time_ns;
    emit(tracker, EVENT_THREAD_END, time_ns, task, NULL);
}

void tracker_exit_process(struct tracker *tracker, uint32_t pid, uint64_t time_ns)
{
    if (!map_find(&tracker->tasks.processes, pid))
        return;
    MAP_EACH(entry, &tracker->tasks.tasks) {
        struct task *task = entry->value.pointer;
        if (task->process->pid == pid)
            tracker_exit(tracker, task, time_ns);
    }
}

void tracker_map(struct tracker *tracker, struct task *task, const struct mapped_code *code)
{
    if (!task->tid || code->start + code->size <= code->start)
        return;
    read_mappings(tracker, task, code->time_ns);
    add_mapping(tracker, task, code, false, code->time_ns);
}

void tracker_distrust(struct tracker *tracker)
{
    MAP_EACH(entry, &tracker->tasks.processes)
        ((struct process *)entry->value.pointer)->space_unknown = true;
    tracker->missed_exits = true;
}

struct runtime_list tracker_runtimes(struct tracker *tracker, const struct task *task,
                                     uint64_t time_ns)
{
    return runtime_set_find(live_code_source(tracker->code)->runtimes, task, time_ns);
}

// A process's first thread keeps the name of the program, by which users know the process.
void tracker_follow_name(struct tracker *tracker, struct task *task, uint64_t time_ns)
{
    if (task->tid == task->process->pid || time_ns < task->rename_ns)
        return;
    struct runtime_list runtimes = tracker_runtimes(tracker, task, time_ns);
    SCOPED(memory) char *name = NULL;
    for (size_t i = 0; i < runtimes.count && !name; i++) {
        struct runtime *runtime = runtimes.items[i];
        name = runtime->type->thread_name ? runtime->type->thread_name(runtime) : NULL;
    }
    if (name && *name && strncmp(name, task->comm, sizeof task->comm - 1) != 0)
        task_take_runtime_name(task, name);
    // A new thread is about to get its name, and one that has long had none is unlikely to.
    task->first_asked_ns = task->first_asked_ns ?: time_ns;
    uint64_t pause_ns = excess_u64(time_ns, task->first_asked_ns) / 8;
    task->rename_ns = time_ns + (name ? SECONDS(1) : min_u64(pause_ns, MILLISECONDS(100)));
}

void tracker_name_thread(struct tracker *tracker, struct task *task, uint64_t time_ns)
{
    tracker_refresh(tracker, task, time_ns);
    task->rename_ns = 0;
    tracker_follow_name(tracker, task, time_ns);
}

stack_id tracker_intern_walk(struct tracker *tracker, const struct task *task,
                             const struct given_walk *walk)
{
    return stack_builder_intern(tracker->builder, task, walk, clock_now_ns());
}

static void take_runtime_notes(struct tracker *tracker)
{
    string_list *notes = &live_code_source(tracker->code)->runtimes->notes;
    VECTOR_EACH(note, notes)
        journal_note(tracker->journal, "%s", *note);
    string_list_cleanup(notes);
}

struct built_stack tracker_stack(struct tracker *tracker, struct task *task,
                                 const struct stack_capture *capture)
{
    if (capture->has_user)
        tracker_refresh(tracker, task, capture->time_ns);
    if (capture->is_foreign_abi)
        journal_note(tracker->journal, "%s is a 32-bit program: its stacks are not unwound.",
                     task->comm);
    struct built_stack built = stack_builder_build(tracker->builder, task, capture);
    tracker_follow_name(tracker, task, capture->time_ns);
    take_runtime_notes(tracker);
    return built;
}

static void find_missed_exits(struct tracker *tracker, uint64_t time_ns)
{
    MAP_EACH(entry, &tracker->tasks.tasks) {
        struct task *task = entry->value.pointer;
        struct proc_stat stat;
        if (!task->ended_ns &&
            (!proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat) || stat.exiting))
            tracker_exit(tracker, task, time_ns);
    }
    tracker->missed_exits = false;
}

void tracker_tidy(struct tracker *tracker, uint64_t time_ns)
{
    if (tracker->missed_exits)
        find_missed_exits(tracker, time_ns);
    task_table_purge(&tracker->tasks, excess_u64(time_ns, MILLISECONDS(500)));
    stack_builder_tidy(tracker->builder);
    live_code_tidy(tracker->code);
    take_runtime_notes(tracker);
}

void tracker_checkpoint(struct tracker *tracker, uint64_t time_ns)
{
    live_code_restart(tracker->code, writer_catalog(tracker->writer));
    stack_builder_restart(tracker->builder, writer_catalog(tracker->writer));
    SCOPED(map) struct map restated = {0};
    MAP_EACH(entry, &tracker->tasks.tasks) {
        struct task *task = entry->value.pointer;
        task->id = 0;
        if (task->ended_ns)
            continue;
        emit(tracker, EVENT_THREAD_START, time_ns, task,
             &(struct thread_start_event){.existing = 1});
        if (map_put(&restated, task->process->generation)->number++)
            continue;
        VECTOR_EACH(mapping, &task->process->space)
            emit_mapping(tracker, task, mapping, true, time_ns);
    }
}
