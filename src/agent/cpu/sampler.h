// The agent that samples a program from inside, where there are no perf events. Each thread has a
// timer, whose signal copies the thread's registers and stack into its ring.
//
// - The timer counts the scheduler's ticks that find the thread in user mode. So it expires only in
//   user mode, and its signal never meets a system call. A timer on the whole CPU clock would show
//   time in the kernel too, but makes io_uring_enter() fail with EINTR, and before Linux 5.16 any
//   long call. The timer is set anew for each sample, since one with an interval can be left
//   expired.
// - The signal is one that the C library keeps for itself, so a program cannot block, reset, wait
//   for or even list it, and runtimes leave it alone. The library's own uses are passed on.
// - The handler needs none of the thread's stack: each thread has a signal stack, which the program
//   is not shown. If it sets one of its own, the kernel puts the signal's frame there.
//
// Where there are perf events, the agent serves only to read Python's frames. The recorder's clocks
// then send the signal (capture/cpu/clock_feed.h), and in any other process the agent does nothing.
#pragma once

#include <signal.h>

#include "agent/next_function.h"
#include "agent/ring.h"
#include "model/cpu_wire.h"

// It lies at the top of the stack that its samples are taken on, above the thread's signal stack.
struct sampled_thread {
    _Alignas(64) void *owner; // the thread pointer of its thread; signal_entry() reads it
    _Atomic bool is_taken;
    _Atomic bool is_sampling; // its thread is in the handler, or is setting its timer
    bool is_paused;           // the program's own signal stack has no room for a signal
    _Atomic int timer;        // -1 if there is none
    uint32_t tid;
    uint64_t stack_end; // nothing above this is of its frames
    stack_t signal_stack;
    union {
        void *(*start)(void *);
        int (*start_c11)(void *);
    };
    void *argument;
    struct python_reader *python; // mapped with its first sample in Python
    uint64_t python_cost_ns;      // what its frames take to read, as a slow average
    uint32_t periods;             // that have ended since its last sample

    uint64_t clock_token;  // see struct thread_clock_request
    uint64_t signal_count; // from its clock
    uint64_t sampled_ns;   // its CPU time when its last sample was complete
};

// NULL if the calling thread is not sampled.
extern _Thread_local struct sampled_thread *this_thread __attribute__((tls_model("initial-exec")));

// threads.c. Whether threads are sampled at all.
bool sampler_is_on(void);
// Tells the recorder, once for each kind.
void sampler_report(enum cpu_obstacle obstacle);
// Leaves the process to the recorder's own perf events from now on.
void sampler_stop_clocks(void);

// timer.c. These are for the calling thread.
bool timer_open(struct sampled_thread *thread);
void timer_resume(struct sampled_thread *thread);
// Its CPU time, from the kernel: the C library's function may have been taken over by one that is
// not safe in a handler.
uint64_t timer_read_clock_ns(void);
// Any thread may call these two.
void timer_set_first(const struct sampled_thread *thread);
void timer_cancel(const struct sampled_thread *thread);
void timer_close(struct sampled_thread *thread);
// signal_entry() calls it, on the thread's own sampling stack.
void take_sample(struct sampled_thread *thread, const ucontext_t *context);

// python_frames.c. Whether the process has a CPython that can be read.
bool python_frames_are_known(void);
// False if a record is lost.
bool python_frames_write(struct sampled_thread *thread);
// How many periods the thread's samples are to be apart, so that they cost it little.
uint32_t python_frames_stride(const struct sampled_thread *thread);

// clock.c. Opens the link if the process may need it, and returns whether it is to be sampled.
bool clocks_open_link(void);
bool clocks_are_used(void);
// For the calling thread.
void clock_request(struct sampled_thread *thread);
// Ends the signals to all the process's threads, for good.
void clocks_stop(void);
// Whether the signal has been waiting behind the last one.
bool clock_signal_is_stale(const struct sampled_thread *thread);
// The guard is a handler that stands in for SIGIO's default action, out of the program's sight.
void sigio_guard_set(bool is_on);
void sigio_guard_disguise(int number, struct sigaction *action);
void sigio_guard_hide(struct sigaction *found);

// signals.c. Installs the handler, or takes its place back from the C library's.
bool signal_take(void);
// Gives the thread our signal stack, unless it has one, and lets the signal through.
void signal_prepare_thread(struct sampled_thread *thread);
void signal_leave_thread(const struct sampled_thread *thread);
// signal_entry() jumps to it for a signal that is not a timer's or a clock's.
void signal_pass_on(int number, siginfo_t *info, void *context);

// The argument of rt_sigaction(2), which is not the C library's struct.
struct kernel_action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

// The part that depends on the CPU. The handler uses no stack until it has moved to its own.
void signal_entry(int number, siginfo_t *info, void *context);
void signal_set_restorer(struct kernel_action *action);
void signal_read_registers(const ucontext_t *context, uint64_t *values);
// The kernel's frame for a signal fits in a stack of this size, whatever the CPU has.
extern const size_t signal_stack_enough_bytes;
