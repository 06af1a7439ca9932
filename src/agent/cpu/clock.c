// The agent's side of the clocks that the recorder holds (capture/cpu/thread_clock.h), which take
// the place of timers where there are perf events.
#include <errno.h>
#include <string.h>

#include "agent/cpu/sampler.h"
#include "agent/handshake.h"
#include "agent/program_check.h"
#include "agent/syscalls.h"

enum {
    STALE_PERIOD_PARTS = 8
};

extern int python_is_initialized(void) __asm__("Py_IsInitialized")
    __attribute__((weak, visibility("default")));

static bool uses_clocks;
static bool guards_sigio;

bool clocks_are_used(void)
{
    return uses_clocks;
}

// The variable that says so may be left over from a recorder further out.
static bool environment_asks_for_clocks(void)
{
    const char *invitation = environment_find(CPU_AGENT_VARIABLE);
    const char *name = environment_find(CPU_CLOCKS_VARIABLE);
    return invitation && name && strncmp(invitation, name, CPU_CLOCKS_DIGITS) == 0;
}

bool clocks_open_link(void)
{
    uses_clocks = environment_asks_for_clocks();
    if (uses_clocks && !python_is_initialized)
        return false;
    link_open();
    uses_clocks |= link_control->settings[CPU_SETTING_USES_CLOCKS] != 0;
    return !uses_clocks || python_is_initialized;
}

// Shells and env(1) keep the agent only to pass it on.
bool program_is_unwanted(const char *name)
{
    static const char *const starters[] = {"sh", "bash", "dash", "env"};
    bool is_wanted = !uses_clocks || strncmp(name, "python", strlen("python")) == 0;
    for (size_t i = 0; i < COUNT_OF(starters); i++)
        is_wanted |= strcmp(name, starters[i]) == 0;
    return !is_wanted;
}

void clock_request(struct sampled_thread *thread)
{
    thread->tid = (uint32_t)own_syscall(SYS_gettid);
    thread->signal_count = thread->sampled_ns = 0;
    struct wire_record *record = ring_reserve(2);
    if (!record)
        return;
    record->stamp = link_stamp();
    record->words[0] = (uintptr_t)&thread->clock_token;
    record->words[1] = thread->clock_token = record->stamp;
    ring_commit(record, CPU_CLOCK_WANTED, 2, 0);
}

void clocks_stop(void)
{
    struct wire_record *record = ring_reserve(0);
    if (!record)
        return;
    record->stamp = link_stamp();
    ring_commit(record, CPU_CLOCKS_UNWANTED, 0, 0);
    ring_await_recorder();
}

bool clock_signal_is_stale(const struct sampled_thread *thread)
{
    return timer_read_clock_ns() - thread->sampled_ns <
           link_control->settings[CPU_SETTING_PERIOD_NS] / STALE_PERIOD_PARTS;
}

static long send_to_self(int number)
{
    siginfo_t info = {.si_signo = number, .si_code = SI_QUEUE};
    return own_syscall(SYS_rt_tgsigqueueinfo, own_syscall(SYS_getpid), own_syscall(SYS_gettid),
                       number, &info);
}

// When the user has as many signals queued as `ulimit -i` allows, the kernel sends SIGIO in place
// of a clock's. Any other SIGIO ends the program, as it would have.
static void on_sigio(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    if (info->si_code != SI_KERNEL || send_to_self(SAMPLING_SIGNAL) == 0 || errno != EAGAIN) {
        own_syscall(SYS_rt_sigaction, SIGIO, &(struct kernel_action){0}, NULL, sizeof(uint64_t));
        send_to_self(SIGIO);
    }
    errno = saved;
}

void sigio_guard_disguise(int number, struct sigaction *action)
{
    if (number == SIGIO && guards_sigio && action->sa_handler == SIG_DFL) {
        action->sa_sigaction = on_sigio;
        action->sa_flags |= SA_SIGINFO | SA_RESTART;
    }
}

void sigio_guard_hide(struct sigaction *found)
{
    if (found->sa_sigaction == on_sigio)
        *found = (struct sigaction){.sa_handler = SIG_DFL};
}

// The first call only asks the filters. The others go to the agent's own sigaction().
void sigio_guard_set(bool is_on)
{
    struct sigaction action;
    guards_sigio = is_on;
    if (own_syscall(SYS_rt_sigaction, SIGIO, NULL, NULL, sizeof(uint64_t)) == 0 &&
        sigaction(SIGIO, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
        sigaction(SIGIO, &action, NULL);
}
