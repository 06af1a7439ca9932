// Keeps up with the target's threads and mappings for a live source, writes their lifetimes into
// the recording, and builds stacks in their light. What it was not told, it reads from /proc.
#pragma once

#include "capture/source.h"
#include "symbols/live_code.h"
#include "symbols/stack_builder.h"

struct tracker;

// Events go to `stream`, so calls must come in time order.
struct tracker *tracker_create(struct writer *writer, uint32_t stream, struct namer *namer,
                               struct journal *journal);
// Passes on the last names, so flush the writer and submit to the namer afterwards.
void tracker_destroy(struct tracker *tracker);

// The task with that id, listed now if it is new. It lasts until tracker_tidy() or tracker_fork().
struct task *tracker_task(struct tracker *tracker, uint32_t pid, uint32_t tid, uint64_t time_ns);
// NULL if it is not listed.
struct task *tracker_find(const struct tracker *tracker, uint32_t tid);
// Every listed task, by tid.
const struct map *tracker_tasks(const struct tracker *tracker);
// Every listed process, by pid.
const struct map *tracker_processes(const struct tracker *tracker);
thread_id tracker_thread_id(struct tracker *tracker, struct task *task);
// Lists a running process with its threads and mappings.
void tracker_adopt(struct tracker *tracker, uint32_t pid, uint64_t time_ns);

// The same, in place of any earlier process or program with that id.
void tracker_adopt_anew(struct tracker *tracker, uint32_t pid, uint64_t time_ns);
// Lists a thread that is known to be new to the caller. `comm` serves if it is gone already.
void tracker_greet(struct tracker *tracker, uint32_t pid, uint32_t tid, const char *comm,
                   uint64_t time_ns);

void tracker_fork(struct tracker *tracker, struct task *parent, uint32_t pid, uint32_t tid,
                  uint64_t time_ns);
void tracker_exec(struct tracker *tracker, struct task *task, const char *comm, uint64_t time_ns);
void tracker_exit(struct tracker *tracker, struct task *task, uint64_t time_ns);
void tracker_exit_process(struct tracker *tracker, uint32_t pid, uint64_t time_ns);
// Reads from /proc what code is now between those addresses, and leaves the rest as it is known.
void tracker_read_range(struct tracker *tracker, struct task *task, uint64_t start, uint64_t end,
                        uint64_t time_ns);
void tracker_map(struct tracker *tracker, struct task *task, const struct mapped_code *code);
// For a source that is not told of mappings: from now on, each stack looks for changes first.
void tracker_poll_mappings(struct tracker *tracker);
// Looks for changes now. False if there are none, or if the process is gone.
bool tracker_reread_mappings(struct tracker *tracker, struct task *task, uint64_t time_ns);
// After changes were lost: every process's mappings are read again before their next use.
void tracker_distrust(struct tracker *tracker);

struct built_stack tracker_stack(struct tracker *tracker, struct task *task,
                                 const struct stack_capture *capture);

// See stack_builder_intern().
stack_id tracker_intern_walk(struct tracker *tracker, const struct task *task,
                             const struct given_walk *walk);
// Gives the thread the name that its runtime has for it now, if there is one.
void tracker_name_thread(struct tracker *tracker, struct task *task, uint64_t time_ns);
// The same, but only now and then. Call it before charging time to a thread.
void tracker_follow_name(struct tracker *tracker, struct task *task, uint64_t time_ns);

// See runtime_set_find().
struct runtime_list tracker_runtimes(struct tracker *tracker, const struct task *task,
                                     uint64_t time_ns);
struct live_code *tracker_code(const struct tracker *tracker);

// See `settle` and `checkpoint` of struct source.
void tracker_tidy(struct tracker *tracker, uint64_t time_ns);
void tracker_checkpoint(struct tracker *tracker, uint64_t time_ns);
