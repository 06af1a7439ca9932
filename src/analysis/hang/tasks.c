// The hang view's tasks: goroutines, coroutines and the like. There may be very many, so all but
// the table `tasks` deal in groups.
#include <ctype.h>
#include <inttypes.h>

#include "analysis/hang/hang.h"
#include "base/text.h"

enum {
    MAX_TOLD_GROUPS = 4, // in a finding
    MAX_TOLD_CYCLES = 4, // and as many tasks of each
    MAX_SHOWN_GROUPS = 12,
    MAX_SHOWN_IDLE_GROUPS = 3,
    MAX_NAMED_TASKS = 4,
};

// Most telling first.
enum task_rank {
    RANK_IN_CYCLE,
    RANK_LOCKED_OUT,
    RANK_STUCK, // it and those above can be woken only by their own process
    RANK_RUNNING,
    RANK_WAITING,
    RANK_SLEEPING,
    RANK_JOINING,
    RANK_IDLE,
};

static const char *text_of(const struct hang *hang, uint64_t string)
{
    return catalog_string(hang->context->catalog, (string_id)string);
}

static bool is_closed(const struct hung_task *task)
{
    return task && task->status.closed && !task->status.idle;
}

// What there is to say of such a task is said of the one that it waits to finish, unless that one
// waits for work that will not come.
static bool only_joins(const struct hung_task *task)
{
    return task->status.kind == WAIT_JOIN && task->holder && !task->is_in_cycle &&
           !(task->holder->status.idle && task->holder->status.closed);
}

static enum task_rank rank_of(const struct hung_task *task)
{
    if (task->status.idle)
        return RANK_IDLE;
    if (only_joins(task))
        return RANK_JOINING;
    if (task->status.closed)
        return task->is_in_cycle                ? RANK_IN_CYCLE
               : task->status.kind == WAIT_LOCK ? RANK_LOCKED_OUT
                                                : RANK_STUCK;
    return task->status.kind == WAIT_NONE    ? RANK_RUNNING
           : task->status.kind == WAIT_SLEEP ? RANK_SLEEPING
                                             : RANK_WAITING;
}

static void append_name(const struct hang *hang, struct buffer *out, const struct hung_task *task)
{
    if (*text_of(hang, task->status.name))
        buffer_append_text(out, text_of(hang, task->status.name));
    else
        buffer_format(out, "%" PRIu64, task->status.id);
}

static void append_activity(const struct hang *hang, struct buffer *out,
                            const struct hung_task *task)
{
    const char *waits_on = text_of(hang, task->status.waits_on);
    if (task->status.kind == WAIT_NONE && !*waits_on)
        buffer_append_text(out, "is running or runnable");
    else
        buffer_format(out, "waits for %s", waits_on);
}

void hang_tell_task(const struct hang *hang, struct buffer *out, const struct hung_task *task)
{
    buffer_append_text(out, out->count ? " " : "");
    size_t start = out->count;
    buffer_format(out, "%s ", text_of(hang, task->status.noun));
    out->items[start] = (uint8_t)toupper(out->items[start]);
    append_name(hang, out, task);
    size_t subject_end = out->count;
    hang_append_place(hang, out, (stack_id)task->status.stack, 1);
    buffer_append_text(out, out->count > subject_end ? ", " : " ");
    append_activity(hang, out, task);
    vector_push(out, '.');
}

// It is about the task's process, and about none of its threads.
static struct finding *add_finding(struct hang *hang, enum finding_kind kind,
                                   const struct hung_task *task)
{
    struct finding *finding =
        kind == FINDING_ALL_WAITING
            ? hang_add_all_waiting(hang, task->pid, text_of(hang, task->status.noun), "none")
            : hang_add_finding(hang, kind, "");
    finding->tasks_pid = task->pid;
    hang_process(hang, task->pid)->has_told_tasks = true;
    return finding;
}

static uint64_t key_of(uint32_t pid, uint64_t id)
{
    return hash_u64(hash_u64(pid) + id) >> 1;
}

static void link_holders(struct hang *hang)
{
    SCOPED(map) struct map by_id = {0};
    VECTOR_EACH(task, &hang->tasks)
        map_put(&by_id, key_of(task->pid, task->status.id))->pointer = task;
    VECTOR_EACH(task, &hang->tasks) {
        if (task->status.holder)
            task->holder = map_pointer(&by_id, key_of(task->pid, task->status.holder));
    }
}

static void add_cycle(struct hang *hang, struct hung_task *first, bool is_told)
{
    struct finding *finding = is_told ? add_finding(hang, FINDING_DEADLOCK, first) : NULL;
    size_t length = 0;
    if (finding)
        buffer_append_text(&finding->text, "Deadlock.");
    for (struct hung_task *task = first; !task->is_in_cycle; task = task->holder) {
        task->is_in_cycle = true;
        if (finding && ++length <= MAX_TOLD_CYCLES)
            hang_tell_task(hang, &finding->text, task);
    }
    if (length > MAX_TOLD_CYCLES)
        buffer_format(&finding->text, " The cycle has %zu more.", length - MAX_TOLD_CYCLES);
}

static void find_cycles(struct hang *hang)
{
    size_t count = 0;
    VECTOR_EACH(start, &hang->tasks) {
        struct hung_task *task = start;
        for (; is_closed(task) && !task->reached_from; task = task->holder)
            task->reached_from = start;
        if (task && task->reached_from == start)
            add_cycle(hang, task, count++ < MAX_TOLD_CYCLES);
    }
}

static int compare_groups(const void *left_item, const void *right_item)
{
    const struct task_group *left = left_item;
    const struct task_group *right = right_item;
    return COMPARE(rank_of(left->first), rank_of(right->first))
               ?: COMPARE(left->first, right->first);
}

static void make_groups(struct hang *hang)
{
    SCOPED(map) struct map places = {0}; // index + 1
    VECTOR_EACH(task, &hang->tasks) {
        const struct task_status_event *status = &task->status;
        uint64_t key = key_of(task->pid, key_pair((uint32_t)status->stack, (uint32_t)status->kind));
        key = key_of(rank_of(task), key + status->started_at);
        uint64_t *place = &map_put(&places, key)->number;
        if (!*place) {
            vector_push(&hang->task_groups, (struct task_group){.first = task, .last = task});
            *place = hang->task_groups.count;
        }
        struct task_group *group = &hang->task_groups.items[*place - 1];
        if (task != group->first)
            group->last = group->last->next_in_group = task;
        group->count++;
        group->alike += status->waits_on == group->first->status.waits_on;
    }
    vector_sort(&hang->task_groups, compare_groups);
}

// Tells of the process's groups from `first` on, up to that rank.
static void tell_groups(const struct hang *hang, struct finding *finding,
                        const struct task_group *first, enum task_rank last_rank)
{
    size_t told = 0;
    size_t untold = 0;
    for (const struct task_group *group = first;
         group < hang->task_groups.items + hang->task_groups.count; group++) {
        if (group->first->pid != first->first->pid || rank_of(group->first) > last_rank)
            continue;
        if (told++ >= MAX_TOLD_GROUPS) {
            untold += group->count;
            continue;
        }
        hang_tell_task(hang, &finding->text, group->first);
        if (group->alike > 1)
            buffer_format(&finding->text, " So %s %zu more.", group->alike > 2 ? "do" : "does",
                          group->alike - 1);
        if (group->count > group->alike)
            buffer_format(&finding->text, " At the same place, %zu more %s for something else.",
                          group->count - group->alike,
                          group->count - group->alike == 1 ? "waits" : "wait");
        const struct hung_task *holder = group->first->holder;
        if (holder && rank_of(holder) > last_rank)
            hang_tell_task(hang, &finding->text, holder);
    }
    if (untold)
        buffer_format(&finding->text, " Elsewhere, %zu more %s.", untold,
                      untold == 1 ? "waits" : "wait");
}

// `first` is the most telling group of its process.
static void judge_process(struct hang *hang, const struct task_group *first)
{
    const struct hung_task *task = first->first;
    struct hung_process *process = hang_process(hang, task->pid);
    process->has_stuck_tasks = rank_of(task) <= RANK_STUCK;
    if (!process->has_stuck_tasks || task->is_in_cycle)
        return;
    enum finding_kind kind = !process->is_lively              ? FINDING_ALL_WAITING
                             : task->status.kind == WAIT_LOCK ? FINDING_TASKS_LOCK
                             : process->has_running_task      ? FINDING_TASKS_BEHIND
                                                              : FINDING_TASKS;
    struct finding *finding = add_finding(hang, kind, task);
    tell_groups(hang, finding, first, RANK_STUCK);
    if (kind == FINDING_TASKS && !task->holder)
        hang_tell_wakers_of_tasks(hang, task->pid, &finding->text);
}

void hang_find_stuck_tasks(struct hang *hang)
{
    link_holders(hang);
    find_cycles(hang);
    make_groups(hang);
    VECTOR_EACH(group, &hang->task_groups)
        hang_process(hang, group->first->pid)->has_running_task |=
            rank_of(group->first) == RANK_RUNNING;
    SCOPED(map) struct map judged = {0};
    VECTOR_EACH(group, &hang->task_groups) {
        if (!map_put(&judged, group->first->pid)->number++)
            judge_process(hang, group);
    }
}

void hang_find_waiting_tasks(struct hang *hang)
{
    VECTOR_EACH(group, &hang->task_groups) {
        const struct hung_task *task = group->first;
        const struct hung_process *process = hang_process(hang, task->pid);
        if ((rank_of(task) != RANK_WAITING && rank_of(task) != RANK_SLEEPING) ||
            process->has_told_tasks || process->has_running_task)
            continue;
        enum finding_kind kind = hang_finding_for((enum wait_kind)task->status.kind);
        tell_groups(hang, add_finding(hang, kind, task), group, rank_of(task));
    }
}

static void append_start(const struct hang *hang, struct buffer *out, const char *lead,
                         const struct hung_task *task)
{
    SCOPED(vector) call_sites calls = {0};
    hang_list_calls(hang, (stack_id)task->status.started_at, &calls);
    if (calls.count)
        hang_append_call(out, lead, calls.items);
}

static void show_group(const struct hang *hang, const struct task_group *group,
                       struct table_sink *sink)
{
    const struct hung_task *first = group->first;
    SCOPED(buffer) struct buffer heading = {0};
    buffer_format(&heading, "%s ", text_of(hang, first->status.noun));
    append_name(hang, &heading, first);
    buffer_format(&heading, " of process %u", first->pid);
    size_t subject_end = heading.count;
    append_start(hang, &heading, ", started in ", first);
    buffer_append_text(&heading, heading.count > subject_end ? ", " : " ");
    append_activity(hang, &heading, first);
    if (group->count > 1)
        buffer_format(&heading, "; %zu more with this stack:", group->count - 1);
    size_t named = 0;
    for (const struct hung_task *task = first->next_in_group; task && named++ < MAX_NAMED_TASKS;
         task = task->next_in_group) {
        vector_push(&heading, ' ');
        append_name(hang, &heading, task);
    }
    buffer_append_text(&heading, named > MAX_NAMED_TASKS ? " ..." : "");
    hang_show_stack(hang, (stack_id)first->status.stack, buffer_text(&heading), sink);
}

void hang_show_tasks(const struct hang *hang, bool idle, struct table_sink *sink)
{
    size_t groups = 0;
    size_t left_out = 0;
    VECTOR_EACH(group, &hang->task_groups) {
        if (!group->first->status.idle == idle)
            continue;
        if (groups++ < (idle ? MAX_SHOWN_IDLE_GROUPS : MAX_SHOWN_GROUPS))
            show_group(hang, group, sink);
        else
            left_out += group->count;
    }
    SCOPED(memory)
    char *heading = string_format("%zu more %s%s with other stacks (--table tasks)", left_out,
                                  idle ? "idle " : "", left_out == 1 ? "task" : "tasks");
    if (left_out)
        SINK_ROW(sink, cell_text(heading), CELL_UNKNOWN, cell_text("..."), CELL_UNKNOWN);
}

static void fill_tasks(void *state, struct table_sink *sink)
{
    const struct hang *hang = state;
    VECTOR_EACH(group, &hang->task_groups) {
        SCOPED(memory)
        struct stack_step *steps = hang_stack_steps(hang, (stack_id)group->first->status.stack);
        SCOPED(buffer) struct buffer start = {0};
        append_start(hang, &start, "", group->first);
        for (const struct hung_task *task = group->first; task; task = task->next_in_group) {
            const struct task_status_event *status = &task->status;
            if (!SINK_ROW(sink, cell_number(task->pid), cell_text(text_of(hang, status->noun)),
                          cell_number(status->id), cell_text(text_of(hang, status->name)),
                          cell_text(status->kind == WAIT_NONE ? "running" : "blocked"),
                          cell_bool(status->idle), cell_text(text_of(hang, status->waits_on)),
                          cell_text(buffer_text(&start)), cell_stack(steps)))
                return;
        }
    }
}

const struct table_maker hang_tasks_table = {
    {"tasks", "Tasks",
     (const struct column[]){{"pid", COLUMN_ID, COLUMN_KEY},
                             {"kind", COLUMN_TEXT},
                             {"id", COLUMN_ID, COLUMN_KEY},
                             {"name", COLUMN_TEXT},
                             {"state", COLUMN_TEXT},
                             {"idle", COLUMN_BOOL, COLUMN_SPARSE},
                             {"waits_on", COLUMN_TEXT, COLUMN_LABEL},
                             {"started_at", COLUMN_TEXT},
                             {"stack", COLUMN_STACK, COLUMN_DETAIL},
                             {0}},
     TABLE_FOR_SCRIPTS},
    fill_tasks,
};
