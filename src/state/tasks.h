// The threads and processes that exist now, as forks, execs and exits imply. The kernel reuses ids,
// so each thread and each process image also has a generation that nothing else ever has.
#pragma once

#include "base/map.h"
#include "model/catalog.h"
#include "state/address_space.h"

enum {
    COMM_BYTES = 64
};

struct process {
    uint32_t pid;
    uint32_t generation; // changes with each exec
    uint64_t start_ns;   // 0 if it is older than the recording
    address_space space;
    uint64_t space_hash;    // where mappings are polled: of those last read
    uint64_t space_read_ns; // and when
    uint32_t task_count;    // with those that have ended but are still listed
    bool space_unknown;     // it has yet to be read, or changes to it were lost
    bool in_exec;           // it has not yet been seen in its new program
};

struct task {
    uint32_t tid;
    uint32_t generation;
    struct process *process;
    char comm[COMM_BYTES];
    char kernel_comm[COMM_BYTES]; // the same, unless a runtime has a better name
    uint64_t ended_ns;            // 0 while it lives
    thread_id id;                 // the owner's cache; reset to 0 when the name changes
    uint64_t rename_ns;      // the owner's too: when to ask a runtime for the name; reset likewise
    uint64_t first_asked_ns; // the owner's too: when it first asked
};

// Tell the owner just before a task is freed, and before a process is freed or execs.
struct task_observer {
    void *context;
    void (*task_gone)(void *context, struct task *task);
    void (*process_gone)(void *context, struct process *process);
};

// All zeros but the observer is empty.
struct task_table {
    struct map tasks;     // by tid
    struct map processes; // by pid
    uint32_t last_generation;
    struct task_observer observer;
};

void task_table_cleanup(struct task_table *table);

// NULL if it is not listed.
struct task *task_table_find(const struct task_table *table, uint32_t tid);
// Lists a new thread in place of any with that id. `parent` may be NULL. If it starts a process,
// that has the parent's mappings, or unknown ones.
struct task *task_table_add(struct task_table *table, uint32_t pid, uint32_t tid,
                            const struct task *parent, uint64_t time_ns);
// The task's process has a new program, no mappings and no other threads.
void task_table_exec(struct task_table *table, struct task *task, uint64_t time_ns);
// A thread runs for a moment after its exit is reported, so ended ones stay listed until this.
void task_table_purge(struct task_table *table, uint64_t ended_before_ns);

void task_rename(struct task *task, const char *comm);
// For one who polls the kernel's name: a runtime's name stays for as long as that does not change.
void task_follow_comm(struct task *task, const char *comm);
void task_take_runtime_name(struct task *task, const char *name);
