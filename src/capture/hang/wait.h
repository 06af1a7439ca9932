// What the inspector's files share: working out a blocked thread's wait from its system call.
#pragma once

#include "capture/poll/blocked_call.h"
#include "capture/poll/thread_sampler.h"
#include "symbols/variables.h"

#define WITH_TIMEOUT ", with a timeout"

struct open_descriptor {
    uint32_t pid;
    int fd;
    char *target;
};

struct inspection {
    struct tracker *tracker;
    const struct catalog *catalog;
    struct symbol_index symbols;
    VECTOR(struct open_descriptor) descriptors; // of every process that we may look at
    bool has_descriptors;
    struct map inner_threads; // by pid and id in their own PID namespace; listed when first needed
    unsigned pauses;          // see wait_sight()
    uint64_t start_ns;
    struct map newcomers;       // by pid
    struct map handled_signals; // likewise
};

struct wait {
    struct task *task;
    struct blocked_call call;
    struct built_stack stack;
    enum wait_kind kind;
    struct buffer text;    // completes "waits for ..."
    u64_vector holders;    // tids
    bool is_for_processes; // the holders are all the threads of some
    bool closed;           // see struct thread_status_event
    bool is_idle;
    bool listens;
};

void wait_cleanup(struct wait *wait);
// Reads its call. A runtime may wake a waiting thread every few milliseconds, as Python does one
// that wants the GIL, so one that is runnable there is looked at again after a pause. `*runs` is
// its count of those just before.
enum sighting wait_sight(struct inspection *inspection, struct wait *wait, uint64_t *runs);

// Asks the runtimes of the thread's process. False leaves the wait to what follows.
bool explain_by_runtime(struct inspection *inspection, struct wait *wait);
// Whether a runtime says now what it said of the wait before. Some wake a waiting thread at times.
bool runtime_confirms_wait(struct inspection *inspection, struct wait *wait);
// Records the goroutines and the like of the thread's process.
void record_runtime_tasks(const struct inspection *inspection, const struct sample_output *output,
                          struct task *thread);

// Looks for threads and processes that the tracker does not have, once its own have been inspected.
void newcomers_find(struct inspection *inspection);
bool newcomers_are_in_process(const struct inspection *inspection, const struct task *thread);
bool newcomers_may_end(const struct inspection *inspection, const struct wait *wait);

// See `signals` of struct thread_status_event.
uint64_t waking_signals(struct inspection *inspection, const struct task *thread);

void explain_futex(struct inspection *inspection, struct wait *wait);
// For a thread in restart_syscall: the number of the call that it resumes.
long restarted_call_number(const struct wait *wait);
// Puts that number in the place of restart_syscall's.
void wait_resolve_restart(struct wait *wait);

// For a read, a write or the like on one descriptor.
void explain_transfer(struct inspection *inspection, struct wait *wait, int fd, bool writing);
void explain_file_lock(struct inspection *inspection, struct wait *wait);
// For a wait on any of several.
void explain_poll(struct inspection *inspection, struct wait *wait, const u64_vector *fds,
                  bool timed);
// As in "TCP socket 127.0.0.1:4 to 127.0.0.1:80", or NULL. The caller frees it.
char *socket_describe(pid_t tid, uint64_t inode);

// Appends "process 12 (name)" to the text, and makes all its threads holders. One that is not being
// inspected leaves the wait open.
void wait_add_process(struct inspection *inspection, struct wait *wait, uint32_t pid, bool mention);
// Memory holds thread ids as the process's own PID namespace has them. NULL if it has no such
// thread.
const struct task *wait_find_thread(struct inspection *inspection, const struct wait *wait,
                                    uint32_t inner_tid);
// Makes it a wait for a lock, and appends ", held by" that thread. 0 is an unknown holder.
void wait_add_holder(struct inspection *inspection, struct wait *wait, uint32_t inner_tid,
                     bool is_shared);
void wait_join(struct wait *wait, const struct task *joined);
bool wait_read(const struct wait *wait, uint64_t address, void *data, size_t size);
