// Keeps the sampling signal and its stack out of the program's way, and out of its sight.
#include <errno.h>
#include <sys/auxv.h>

#include "agent/cpu/sampler.h"
#include "agent/limits.h"
#include "agent/syscalls.h"

#define SAMPLING_BIT BIT(SAMPLING_SIGNAL - 1)

// What the signal would have done without us.
static struct kernel_action passed_on;
static _Atomic bool is_installed;

void signal_pass_on(int number, siginfo_t *info, void *context)
{
    if ((uintptr_t)passed_on.handler > (uintptr_t)SIG_IGN)
        passed_on.handler(number, info, context);
}

static long swap_action(const struct kernel_action *action, struct kernel_action *before)
{
    return own_syscall(SYS_rt_sigaction, SAMPLING_SIGNAL, action, before, sizeof action->mask);
}

// The C library's handler is remembered before ours takes over, since its signal may come at once.
bool signal_take(void)
{
    struct kernel_action found;
    if (swap_action(NULL, &found) < 0)
        return false;
    if (found.handler == signal_entry)
        return true;
    passed_on = found;
    struct kernel_action ours = {signal_entry, SA_SIGINFO | SA_ONSTACK | SA_RESTART,
                                 .mask = UINT64_MAX};
    signal_set_restorer(&ours);
    is_installed = swap_action(&ours, NULL) == 0;
    return is_installed;
}

static long set_action(const struct kernel_action *action, struct kernel_action *before)
{
    struct kernel_action found = passed_on;
    if (action)
        passed_on = *action;
    if (before)
        *before = found;
    return 0;
}

static int swap_stack(const stack_t *stack, stack_t *before)
{
    return (int)own_syscall(SYS_sigaltstack, stack, before);
}

static bool has_room_for_a_signal(const stack_t *stack)
{
    return stack->ss_size >=
           min_u64(getauxval(AT_MINSIGSTKSZ) ?: UINT64_MAX, signal_stack_enough_bytes);
}

static void unblock(void)
{
    own_syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &(uint64_t){SAMPLING_BIT}, NULL, sizeof(uint64_t));
}

void signal_prepare_thread(struct sampled_thread *thread)
{
    stack_t found = {.ss_flags = SS_DISABLE};
    swap_stack(NULL, &found);
    thread->is_paused = found.ss_flags & SS_DISABLE ? swap_stack(&thread->signal_stack, NULL) < 0
                                                    : !has_room_for_a_signal(&found);
    unblock();
}

void signal_leave_thread(const struct sampled_thread *thread)
{
    stack_t found;
    if (swap_stack(NULL, &found) == 0 && found.ss_sp == thread->signal_stack.ss_sp)
        swap_stack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

// The program's own signal stack takes the place of ours, and ours comes back when that is removed.
EXPORTED int sigaltstack(const stack_t *stack, stack_t *before)
{
    struct sampled_thread *thread = this_thread;
    if (!thread)
        return NEXT(sigaltstack)(stack, before);
    bool removes = stack && stack->ss_flags == SS_DISABLE;
    bool was_paused = thread->is_paused;
    bool pauses = stack ? !removes && !has_room_for_a_signal(stack) : was_paused;
    if (pauses && !was_paused && sampler_is_on()) {
        thread->is_paused = true;
        timer_cancel(thread);
        if (clocks_are_used())
            sampler_stop_clocks();
        sampler_report(CPU_SMALL_SIGNAL_STACK);
    }
    int result = NEXT(sigaltstack)(removes ? &thread->signal_stack : stack, before);
    if (!result && before && before->ss_sp == thread->signal_stack.ss_sp)
        *before = (stack_t){.ss_flags = SS_DISABLE};
    if (thread->is_paused && !(result ? was_paused : pauses)) {
        int saved = errno;
        thread->is_paused = false;
        timer_resume(thread);
        errno = saved;
    }
    return result;
}

// A sample that is held back would be charged to the code that lets it through again.
static long set_mask(int how, const uint64_t *mask, uint64_t *before, long size)
{
    long result = limits_pass_syscall(SYS_rt_sigprocmask, how, (long)mask, (long)before, size, 0);
    if (result || how == SIG_UNBLOCK || !mask || (mask != before && !(*mask & SAMPLING_BIT)))
        return result;
    int saved = errno;
    stack_t found;
    if (swap_stack(NULL, &found) == 0 && !(found.ss_flags & SS_ONSTACK))
        unblock();
    errno = saved;
    return result;
}

long limits_signal_syscall(long number, long a, long b, long c, long d, long e)
{
    if (number == SYS_rt_sigaction && (int)a == SAMPLING_SIGNAL && is_installed)
        return set_action((const void *)b, (void *)c);
    if (number == SYS_sigaltstack)
        return sigaltstack((const void *)a, (void *)b);
    if (number == SYS_rt_sigprocmask && this_thread)
        return set_mask((int)a, (const void *)b, (void *)c, d);
    return limits_pass_syscall(number, a, b, c, d, e);
}

// A signal stack may have room for one handler only, so no sample is taken while one runs there.
// The C library's functions for sets refuse our signal.
static bool needs_stack_to_itself(const struct sigaction *action)
{
    return (action->sa_flags & (SA_ONSTACK | SA_NODEFER)) == SA_ONSTACK;
}

EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *before)
{
    struct sigaction masked;
    if (action && sampler_is_on()) {
        masked = *action;
        masked.sa_mask.__val[0] &= ~SAMPLING_BIT;
        masked.sa_mask.__val[0] |= needs_stack_to_itself(action) ? SAMPLING_BIT : 0;
        sigio_guard_disguise(number, &masked);
        action = &masked;
    }
    int result = NEXT(sigaction)(number, action, before);
    if (!result && before && needs_stack_to_itself(before))
        before->sa_mask.__val[0] &= ~SAMPLING_BIT;
    if (!result && before)
        sigio_guard_hide(before);
    return result;
}
