// The state of the hang view, shared by the files that make its findings and its tables.
//
// A thread is stuck if its wait has no timeout and all who could end it are stuck too. Only a cycle
// among such threads is called a deadlock. An idle thread is never blamed, and is not expected to
// end another's wait, unless it alone could, or it listens for something outside its process.
#pragma once

#include "analysis/analysis.h"
#include "analysis/ranking.h"

// Most telling first.
enum finding_kind {
    FINDING_DEADLOCK,
    FINDING_ALL_WAITING,
    FINDING_THROTTLED,
    FINDING_SPINNING,
    FINDING_STOPPED,
    FINDING_PIPE_FULL,
    FINDING_TASKS_LOCK,
    FINDING_LOCK,
    FINDING_TASKS,
    FINDING_ALL_WAITING_FOR_SIGNAL, // which may be just what the program is meant to do
    FINDING_PIPE_EMPTY,
    FINDING_IO,
    FINDING_CHILD,
    FINDING_SLEEPING,
    FINDING_TASKS_BEHIND, // one that runs, whose thread's finding says more
    FINDING_IDLE,
};

struct hung_thread {
    struct thread thread;
    bool inspected;
    struct thread_status_event status;
    u32_vector holders; // indexes
    struct thread_time_event time;
    struct ranking samples; // by stack
    size_t process_threads;

    bool stuck;     // nothing can end its wait
    bool explained; // a finding is about it
};

struct hung_task {
    uint32_t pid;
    struct task_status_event status;
    struct hung_task *holder;             // may be NULL
    const struct hung_task *reached_from; // in the search for cycles
    bool is_in_cycle;
    struct hung_task *next_in_group;
};

// Tasks of one process, with one stack and one kind of wait.
struct task_group {
    struct hung_task *first;
    struct hung_task *last;
    size_t count;
    size_t alike; // that wait for the same thing as the first, with it
};

struct hung_process {
    bool is_lively; // it has a thread or a task that is neither stuck nor idle
    bool has_stuck_tasks;
    bool has_running_task;
    bool has_told_tasks; // a finding is about them
    uint64_t signals;    // of all its threads; see struct thread_status_event
};

struct finding {
    enum finding_kind kind;
    u64_vector tids;
    u32_vector members; // indexes
    uint32_t tasks_pid; // if it is about tasks, and so has no threads
    struct buffer text;
};

struct hang {
    const struct analysis_context *context;
    VECTOR(struct hung_thread) threads;
    struct map places; // by tid and generation; index + 1
    VECTOR(struct hung_task) tasks;
    VECTOR(struct task_group) task_groups; // most telling first
    struct map processes;                  // by pid
    VECTOR(struct finding) findings;
    uint64_t watched_ns; // the longest span of any thread
};

// Whether it may yet end a wait in its process that has no known holder.
static inline bool hang_thread_may_wake(const struct hung_thread *thread)
{
    return thread->inspected && !thread->stuck && (!thread->status.idle || thread->status.listens);
}

struct hung_process *hang_process(struct hang *hang, uint32_t pid);
void hang_find(struct hang *hang);
struct finding *hang_add_finding(struct hang *hang, enum finding_kind kind, const char *lead);
// Starts the finding that every "thread", or the like, of the process waits. `nobody` is what is
// left to wake one, unless a signal is.
struct finding *hang_add_all_waiting(struct hang *hang, uint32_t pid, const char *noun,
                                     const char *nobody);
enum finding_kind hang_finding_for(enum wait_kind kind);
// "thread 12 (name)", or "process 12 (name)" if it has no other.
void hang_append_thread(const struct hang *hang, struct buffer *out,
                        const struct hung_thread *thread);
// "waits for ...", "is running" or "is stopped".
void hang_append_activity(const struct hang *hang, struct buffer *out,
                          const struct hung_thread *thread);
// These append a sentence that says where it is, and what it waits for.
void hang_tell_thread(const struct hang *hang, struct buffer *out,
                      const struct hung_thread *thread);
void hang_tell_task(const struct hang *hang, struct buffer *out, const struct hung_task *task);

// wakers.c. These add to a finding: the process's idle threads that could end a wait, if it has
// any; and all that could end a wait of its tasks.
void hang_tell_listeners(const struct hang *hang, uint32_t pid, struct buffer *out);
void hang_tell_wakers_of_tasks(const struct hang *hang, uint32_t pid, struct buffer *out);

// tasks.c. The first needs to know which processes are lively, and makes the groups.
void hang_find_stuck_tasks(struct hang *hang);
// Those that wait for time to pass, or for the world outside.
void hang_find_waiting_tasks(struct hang *hang);
// Adds rows to the table `groups`.
void hang_show_tasks(const struct hang *hang, bool idle, struct table_sink *sink);
extern const struct table_maker hang_tasks_table;

// calls.c
struct call_site {
    const struct function *function;
    const char *file; // "" if it is not known
    uint32_t line;
};

typedef VECTOR(struct call_site) call_sites;
// Leaf first, with inlined functions.
void hang_list_calls(const struct hang *hang, stack_id stack, call_sites *calls);
// For a cell; NULL if there is no stack. The caller frees it.
struct stack_step *hang_stack_steps(const struct hang *hang, stack_id stack);
// The innermost call that is the program's own and not the system's.
size_t hang_own_call(const call_sites *calls);
// The lead, and then "function (file:line)".
void hang_append_call(struct buffer *out, const char *lead, const struct call_site *call);
// ", in function (file:line), from ...", starting with that call.
void hang_append_place(const struct hang *hang, struct buffer *out, stack_id stack,
                       size_t most_calls);
// Adds rows to the table `groups`. A long stack loses its repeats, then its libraries' calls, and
// then its middle.
void hang_show_stack(const struct hang *hang, stack_id stack, const char *heading,
                     struct table_sink *sink);
