#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

#include "capture/poll/stopper.h"

// Results that the kernel turns into a restart before user code sees them (linux/errno.h).
enum {
    RESTART_FIRST = 512,
    RESTART_UNLESS_HANDLED = 514,
    RESTART_LAST = 516
};
enum {
    USER_CODE_SEGMENT_32 = 0x23
};

// The calls that a stop makes fail with EINTR (signal(7)), and that are safe to make again.
static bool fails_on_stop(long number)
{
    static const long calls[] = {
        SYS_epoll_wait, SYS_epoll_pwait,  SYS_epoll_pwait2,   SYS_rt_sigtimedwait, SYS_semop,
        SYS_semtimedop, SYS_io_getevents, SYS_io_uring_enter, SYS_accept,          SYS_accept4,
        SYS_connect,    SYS_recvfrom,     SYS_recvmsg,        SYS_recvmmsg,        SYS_sendto,
        SYS_sendmsg,    SYS_sendmmsg,     SYS_read,           SYS_readv,           SYS_write,
        SYS_writev,
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (calls[i] == number)
            return true;
    }
    return false;
}

bool stopped_thread_read(struct stopped_thread *thread)
{
    struct user_regs_struct r;
    if (ptrace(PTRACE_GETREGS, thread->tid, NULL, &r) < 0)
        return false;
    thread->capture.registers =
        (struct registers){{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9,
                            r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip},
                           ALL_REGISTERS};
    thread->capture.is_foreign_abi = r.cs == USER_CODE_SEGMENT_32;
    long number = thread->capture.is_foreign_abi ? -1 : (long)r.orig_rax;
    long result = (long)r.rax;
    // The thread entered a wait after it was seen running. A real signal with a handler still ends
    // the restarted call with EINTR.
    if (result == -EINTR && fails_on_stop(number)) {
        result = -RESTART_UNLESS_HANDLED;
        ptrace(PTRACE_POKEUSER, thread->tid, offsetof(struct user, regs.rax), (void *)result);
    }
    thread->was_in_call = number >= 0;
    thread->was_waiting = number >= 0 && -result >= RESTART_FIRST && -result <= RESTART_LAST;
    uint64_t asked = number == SYS_getrandom                       ? r.rsi
                     : number == SYS_write || number == SYS_sendto ? r.rdx
                                                                   : 0;
    thread->was_shortened = result > 0 && (uint64_t)result < asked;
    return true;
}
