// Copies the registers and stack of running threads by stopping each for a moment with ptrace.
// It is attached only for that moment: a tracer that stays turns ignored signals into EINTR, and
// keeps debuggers and LeakSanitizer out. Use it from one thread, whose end detaches everything.
// Ctrl-Z takes effect only once no thread is pending, or that thread would stay stopped with us.
#pragma once

#include <signal.h>

#include "capture/tracker.h"

struct stopped_thread {
    uint32_t pid;
    uint32_t tid;
    bool was_in_call;
    bool was_waiting;   // the stop found it in a wait, which was restarted
    bool was_shortened; // the stop may have made a call return early
    struct stack_capture capture;
    uint8_t *copy;         // what `capture` points into
    struct buffer reading; // likewise
};

// All zeros is ready.
struct stopper {
    VECTOR(struct stopped_thread) pending;
    VECTOR(struct stopped_thread) done; // the caller takes these, then calls stopper_clear()
    sigset_t deferred;                  // the signals blocked while any are pending
    struct tracker *tracker;            // if it is set, Python's frames are read during the stop
};

// Returns 0, the errno of a refusal, or EAGAIN while Ctrl-Z waits for the pending threads.
int stopper_request(struct stopper *stopper, const struct task *task);
bool stopper_is_pending(const struct stopper *stopper, uint32_t tid);
// Lets each thread go as soon as it has stopped. One that waits for a CPU or a disk stops late, and
// stays pending past `patience_ns`; call this again soon.
void stopper_collect(struct stopper *stopper, uint64_t patience_ns);
void stopper_clear(struct stopper *stopper);
void stopper_cleanup(struct stopper *stopper);

// Says that `what` cannot be seen, and why the task may not be read or stopped.
void note_ptrace_refusal(struct journal *journal, const struct task *task, const char *what);

// The part that depends on the CPU, for a thread in a ptrace stop. False if it is not in one.
bool stopped_thread_read(struct stopped_thread *thread);
