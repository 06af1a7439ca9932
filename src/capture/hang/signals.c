// The signals whose handlers may end a wait that no thread can.
#include <signal.h>

#include "base/proc.h"
#include "capture/hang/wait.h"

// The C library keeps those below for itself.
enum {
    FIRST_REAL_TIME_SIGNAL = 34
};

// Those that tell a program to do something. The others report a fault, the use of a CPU or a
// change of the terminal, and libraries handle them unasked.
static uint64_t requests(void)
{
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2,
                                  SIGALRM, SIGTERM, SIGCHLD, SIGIO,   SIGPWR};
    uint64_t set = UINT64_MAX << (FIRST_REAL_TIME_SIGNAL - 1);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        set |= UINT64_C(1) << (numbers[i] - 1);
    return set;
}

static uint64_t handled_by_program(struct inspection *inspection, const struct task *thread)
{
    uint64_t set = proc_signal_set((pid_t)thread->tid, "SigCgt") & requests();
    struct runtime_list runtimes = tracker_runtimes(inspection->tracker, thread, 0);
    for (size_t i = 0; set && i < runtimes.count; i++) {
        struct runtime *runtime = runtimes.items[i];
        set &= runtime->type->handled_signals ? runtime->type->handled_signals(runtime) : 0;
    }
    return set;
}

uint64_t waking_signals(struct inspection *inspection, const struct task *thread)
{
    uint32_t pid = thread->process->pid;
    if (!map_find(&inspection->handled_signals, pid))
        map_put(&inspection->handled_signals, pid)->number = handled_by_program(inspection, thread);
    uint64_t set = map_find(&inspection->handled_signals, pid)->number;
    return set ? set & ~proc_signal_set((pid_t)thread->tid, "SigBlk") : 0;
}
