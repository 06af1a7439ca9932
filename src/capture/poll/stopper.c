#include "capture/poll/stopper.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "runtimes/python/python.h"

#define COPY_BYTES KIB(64)
#define SPIN_NS MICROSECONDS(100)
#define LONGEST_NAP_NS MICROSECONDS(250)
enum {
    MAX_CHAIN_FRAMES = 256,
    CHAIN_WINDOW_BYTES = 8192,
    MAX_CHAIN_WINDOWS = 8,
};

bool stopper_is_pending(const struct stopper *stopper, uint32_t tid)
{
    VECTOR_EACH(thread, &stopper->pending) {
        if (thread->tid == tid)
            return true;
    }
    return false;
}

static void defer_suspension(struct stopper *stopper)
{
    static const int suspending[] = {SIGTSTP, SIGTTIN, SIGTTOU};
    sigset_t before;
    sigemptyset(&stopper->deferred);
    for (size_t i = 0; i < COUNT_OF(suspending); i++)
        sigaddset(&stopper->deferred, suspending[i]);
    pthread_sigmask(SIG_BLOCK, &stopper->deferred, &before);
    for (size_t i = 0; i < COUNT_OF(suspending); i++) {
        if (sigismember(&before, suspending[i]))
            sigdelset(&stopper->deferred, suspending[i]);
    }
}

static void allow_suspension_if_idle(const struct stopper *stopper)
{
    if (!stopper->pending.count)
        pthread_sigmask(SIG_UNBLOCK, &stopper->deferred, NULL);
}

static bool is_suspension_waiting(const struct stopper *stopper)
{
    sigset_t waiting;
    sigpending(&waiting);
    sigandset(&waiting, &waiting, &stopper->deferred);
    return !sigisemptyset(&waiting);
}

int stopper_request(struct stopper *stopper, const struct task *task)
{
    if (stopper_is_pending(stopper, task->tid))
        return 0;
    if (!stopper->pending.count)
        defer_suspension(stopper);
    else if (is_suspension_waiting(stopper))
        return EAGAIN;
    if (ptrace(PTRACE_SEIZE, task->tid, NULL, NULL) < 0) {
        int code = errno;
        allow_suspension_if_idle(stopper);
        return code;
    }
    ptrace(PTRACE_INTERRUPT, task->tid, NULL, NULL);
    vector_push(&stopper->pending,
                (struct stopped_thread){.pid = task->process->pid, .tid = task->tid});
    return 0;
}

// A signal may stop the thread before our request does, and must be passed on.
static void release(uint32_t tid, const siginfo_t *reason)
{
    bool is_ours = reason->si_code >> 8 == PTRACE_EVENT_STOP;
    ptrace(PTRACE_DETACH, tid, NULL, (void *)(intptr_t)(is_ours ? 0 : reason->si_signo));
}

static bool has_ended(const struct stopped_thread *thread)
{
    struct proc_stat stat;
    siginfo_t reason;
    if (!proc_read_stat((pid_t)thread->pid, (pid_t)thread->tid, &stat)) {
        // A thread that execs takes its process's id, and stops under that.
        if (ptrace(PTRACE_GETSIGINFO, thread->pid, NULL, &reason) == 0)
            release(thread->pid, &reason);
        return true;
    }
    if (stat.state != 'Z')
        return false;
    // Its parent hears of it only after its tracer has, unless we are both.
    if (thread->tid != thread->pid || stat.parent != getpid())
        waitid(P_PID, thread->tid, &reason, WEXITED | WNOHANG | __WALL);
    return true;
}

// As the kernel does for a sample. Frames that are not in the copy are read a window at a time.
static size_t follow_frame_pointers(const struct stopped_thread *thread, uint64_t *returns)
{
    uint8_t bytes[CHAIN_WINDOW_BYTES];
    struct stack_memory window = thread->capture.memory;
    uint64_t record = thread->capture.registers.values[REGISTER_FP];
    size_t count = 0;
    for (size_t windows = 0; record && count < MAX_CHAIN_FRAMES;) {
        if (stack_read(&window, record + sizeof record, &returns[count]) &&
            stack_read(&window, record, &record)) {
            count++;
            continue;
        }
        if (windows++ == MAX_CHAIN_WINDOWS || window.address == record)
            break;
        window = (struct stack_memory){
            bytes, record, proc_read_memory((pid_t)thread->tid, record, bytes, sizeof bytes)};
    }
    return count;
}

static void read_python_frames(struct tracker *tracker, struct stopped_thread *thread)
{
    const struct task *task = tracker ? tracker_find(tracker, thread->tid) : NULL;
    if (!task)
        return;
    struct runtime_list runtimes = tracker_runtimes(tracker, task, 0);
    struct python *python = python_among(runtimes.items, runtimes.count);
    uint64_t state = python ? python_find_thread(python) : 0;
    if (!state)
        return;
    python_read_thread(python, state, &python->reading);
    const python_items *items = &python->reading.items;
    struct python_reading_head head = {python->reading.flags, (uint32_t)items->count};
    buffer_append(&thread->reading, &head, sizeof head);
    buffer_append(&thread->reading, items->items, items->count * sizeof *items->items);
    thread->capture.reading = cursor_over(thread->reading.items, thread->reading.count);
}

// Returns whether the thread is no longer pending.
static bool try_collect(struct stopper *stopper, struct stopped_thread thread, bool look_for_end)
{
    siginfo_t reason;
    if (ptrace(PTRACE_GETSIGINFO, thread.tid, NULL, &reason) < 0)
        return look_for_end && has_ended(&thread);
    if (stopped_thread_read(&thread)) {
        uint64_t sp = thread.capture.registers.values[REGISTER_SP];
        thread.copy = memory_resize(NULL, COPY_BYTES + MAX_CHAIN_FRAMES * sizeof(uint64_t), 1);
        thread.capture.memory = (struct stack_memory){
            thread.copy, sp, proc_read_memory((pid_t)thread.tid, sp, thread.copy, COPY_BYTES)};
        uint64_t *returns = (uint64_t *)(thread.copy + COPY_BYTES);
        thread.capture.chain =
            (struct frame_chain){returns, follow_frame_pointers(&thread, returns)};
        thread.capture.time_ns = clock_now_ns();
        thread.capture.has_user = true;
        read_python_frames(stopper->tracker, &thread);
        vector_push(&stopper->done, thread);
    }
    release(thread.tid, &reason);
    return true;
}

// This asks instead of waiting, because waitpid() has no timeout and could take the exit status of
// a child from the code that is waiting for it.
void stopper_collect(struct stopper *stopper, uint64_t patience_ns)
{
    uint64_t start_ns = clock_now_ns();
    for (uint64_t waited_ns = 0; stopper->pending.count; waited_ns = clock_now_ns() - start_ns) {
        size_t kept = 0;
        VECTOR_EACH(thread, &stopper->pending) {
            if (!try_collect(stopper, *thread, waited_ns >= min_u64(patience_ns, MILLISECONDS(1))))
                stopper->pending.items[kept++] = *thread;
        }
        stopper->pending.count = kept;
        allow_suspension_if_idle(stopper);
        if (waited_ns >= patience_ns)
            return;
        if (kept && waited_ns > SPIN_NS)
            nanosleep(&(struct timespec){0, (long)min_u64(waited_ns / 8, LONGEST_NAP_NS)}, NULL);
    }
}

void stopper_clear(struct stopper *stopper)
{
    VECTOR_EACH(thread, &stopper->done) {
        free(thread->copy);
        buffer_cleanup(&thread->reading);
    }
    stopper->done.count = 0;
}

void stopper_cleanup(struct stopper *stopper)
{
    stopper_collect(stopper, MILLISECONDS(500));
    stopper_clear(stopper);
    vector_free(&stopper->pending);
    vector_free(&stopper->done);
}

static char *ptrace_refusal(const struct task *task)
{
    pid_t pid = (pid_t)task->process->pid;
    SCOPED(memory) char *tracer = proc_status_field((pid_t)task->tid, "TracerPid");
    SCOPED(memory) char *uids = proc_status_field(pid, "Uid");
    SCOPED(memory) char *maps = file_text("/proc/%d/task/%u/maps", pid, task->tid);
    long long scope = file_integer("/proc/sys/kernel/yama/ptrace_scope", 0);
    if (tracer && strtol(tracer, NULL, 10) && maps)
        return string_format("it is already traced, by process %s", tracer);
    if (!maps && uids && strtoul(uids, NULL, 10) != geteuid())
        return string_copy("it belongs to another user; run sonde with sudo");
    if (!maps)
        return string_copy("it is not dumpable; run sonde with sudo");
    if (scope > 0)
        return string_format(
            "Yama protects it (kernel.yama.ptrace_scope is %lld); use sudo, or start "
            "it with `sonde timeout` or `sonde snapshot --allow`",
            scope);
    return string_copy("a seccomp filter or a security module refuses ptrace");
}

void note_ptrace_refusal(struct journal *journal, const struct task *task, const char *what)
{
    SCOPED(memory) char *reason = ptrace_refusal(task);
    journal_note(journal, "Cannot see %s of process %u: %s.", what, task->process->pid, reason);
}
