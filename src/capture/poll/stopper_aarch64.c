// Before a thread stops, this kernel has already wound back a call that it means to restart, and
// has forgotten that there was a call. So the instructions at the pc have to tell.
#include <errno.h>
#include <linux/kcmp.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "capture/poll/stopper.h"
#include "unwind/instructions_aarch64.h"

enum {
    CALL_NUMBER = 8, // the register
    SIGNAL_FRAME_BYTES = 16 << 10,
    COMPAT_SP = 13,
    COMPAT_PC = 15
};

// The result has overwritten the descriptor, and ptrace does not show the kernel's copy. So it is
// known only where the process has a single epoll instance. Otherwise -1.
static int find_only_epoll(pid_t tid)
{
    SCOPED(vector) u64_vector fds = {0};
    proc_list_descriptors(tid, &fds);
    int found = -1;
    VECTOR_EACH(fd, &fds) {
        SCOPED(memory) char *target = proc_descriptor_target(tid, (int)*fd);
        if (!target || !text_equals(target, "anon_inode:[eventpoll]"))
            continue;
        if (found >= 0 && syscall(SYS_kcmp, tid, tid, KCMP_FILE, found, *fd) != 0)
            return -1;
        found = (int)*fd;
    }
    return found;
}

// Whether a handler is about to run, or may just have returned: then the EINTR is the program's
// own.
static bool has_real_signal(pid_t tid, const struct user_regs_struct *r)
{
    siginfo_t reason;
    if (ptrace(PTRACE_GETSIGINFO, tid, NULL, &reason) < 0)
        return true;
    uint64_t coming = (proc_signal_set(tid, "SigPnd") | proc_signal_set(tid, "ShdPnd")) &
                      ~proc_signal_set(tid, "SigBlk");
    if (reason.si_code >> 8 != PTRACE_EVENT_STOP)
        coming |= BIT(reason.si_signo - 1);
    if (coming & proc_signal_set(tid, "SigCgt"))
        return true;
    // A handler's frame, with these very registers in it, is left under the stack pointer.
    SCOPED(memory) uint8_t *below = memory_zeroed(SIGNAL_FRAME_BYTES, 1);
    size_t size = proc_read_memory(tid, r->sp - SIGNAL_FRAME_BYTES, below, SIGNAL_FRAME_BYTES);
    return memmem(below, size, r, offsetof(struct user_regs_struct, pstate)) != NULL;
}

static bool restart_call(pid_t tid, struct user_regs_struct r)
{
    bool is_epoll =
        r.regs[CALL_NUMBER] == SYS_epoll_pwait || r.regs[CALL_NUMBER] == SYS_epoll_pwait2;
    int fd = is_epoll ? find_only_epoll(tid) : -1;
    r.regs[0] = (unsigned)fd;
    r.pc -= INSTRUCTION_BYTES;
    return fd >= 0 &&
           ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){&r, sizeof r}) == 0;
}

bool stopped_thread_read(struct stopped_thread *thread)
{
    struct user_regs_struct r = {0};
    struct iovec room = {&r, sizeof r};
    if (ptrace(PTRACE_GETREGSET, thread->tid, NT_PRSTATUS, &room) < 0)
        return false;
    struct registers *registers = &thread->capture.registers;
    thread->capture.is_foreign_abi = room.iov_len < sizeof r;
    if (thread->capture.is_foreign_abi) {
        uint32_t narrow[COMPAT_PC + 1];
        memcpy(narrow, &r, sizeof narrow);
        register_set(registers, REGISTER_SP, narrow[COMPAT_SP]);
        register_set(registers, REGISTER_PC, narrow[COMPAT_PC]);
        return true;
    }
    memcpy(registers->values, &r, sizeof registers->values);
    registers->known = ALL_REGISTERS;

    uint32_t around[2] = {0};
    proc_read_memory((pid_t)thread->tid, r.pc - INSTRUCTION_BYTES, around, sizeof around);
    bool after_call = around[0] == INSTRUCTION_SVC;
    int64_t result = (int64_t)r.regs[0];
    uint64_t number = r.regs[CALL_NUMBER];
    bool was_interrupted =
        after_call && result == -EINTR && !has_real_signal((pid_t)thread->tid, &r);
    thread->was_in_call = after_call;
    thread->was_waiting = around[1] == INSTRUCTION_SVC || was_interrupted;
    uint64_t asked = number == SYS_getrandom                       ? r.regs[1]
                     : number == SYS_write || number == SYS_sendto ? r.regs[2]
                                                                   : 0;
    thread->was_shortened = was_interrupted ? !restart_call((pid_t)thread->tid, r)
                                            : after_call && result > 0 && (uint64_t)result < asked;
    return true;
}
