#include "capture/hang/inspector.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"
#include "capture/hang/old_calls.h"
#include "capture/hang/wait.h"
#include "capture/kernel/syscall_table.h"
#include "capture/poll/stopper.h"

#define TIME_TO_START_AGAIN_NS SECONDS(1)

enum {
    MAX_POLLED = 1024,
    ATTEMPTS = 3,
    PAUSE_MICROSECONDS = 1000,
    MAX_PAUSES_FOR_ONE = 10,
    MAX_PAUSES = 200,
};

struct inspected {
    struct wait wait;
    uint64_t runs;
};
typedef VECTOR(struct inspected) inspected_threads;

void wait_cleanup(struct wait *wait)
{
    buffer_cleanup(&wait->text);
    vector_free(&wait->holders);
}

enum sighting wait_sight(struct inspection *inspection, struct wait *wait, uint64_t *runs)
{
    const struct task *task = wait->task;
    bool has_runtime = tracker_runtimes(inspection->tracker, task, 0).count > 0;
    for (int pauses = 0;; pauses++) {
        struct proc_schedstat times = {0};
        proc_read_schedstat((pid_t)task->process->pid, (pid_t)task->tid, &times);
        *runs = times.runs;
        enum sighting sighting = blocked_call_read(task, &wait->call);
        if (sighting != SEEN_RUNNABLE || !has_runtime || pauses == MAX_PAUSES_FOR_ONE ||
            inspection->pauses++ >= MAX_PAUSES)
            return sighting;
        usleep(PAUSE_MICROSECONDS);
    }
}

void wait_resolve_restart(struct wait *wait)
{
    if (wait->call.number == SYS_restart_syscall)
        wait->call.number = restarted_call_number(wait);
}

bool wait_read(const struct wait *wait, uint64_t address, void *data, size_t size)
{
    return proc_read_memory((pid_t)wait->task->tid, address, data, size) == size;
}

void wait_add_process(struct inspection *inspection, struct wait *wait, uint32_t pid, bool mention)
{
    SCOPED(memory) char *comm = mention ? file_text("/proc/%u/comm", pid) : NULL;
    if (mention)
        buffer_format(&wait->text, "process %u (%s)", pid, comm ?: "?");
    wait->is_for_processes = true;
    size_t known = wait->holders.count;
    MAP_EACH(entry, tracker_tasks(inspection->tracker)) {
        const struct task *task = entry->value.pointer;
        if (task->process->pid == pid && !task->ended_ns)
            vector_push(&wait->holders, task->tid);
    }
    wait->closed &= wait->holders.count > known;
}

// `wanted` is in the thread's own PID namespace; 0 or less is any child.
static void explain_child(struct inspection *inspection, struct wait *wait, pid_t wanted)
{
    wait->kind = WAIT_CHILD;
    wait->closed = true;
    size_t found = 0;
    MAP_EACH(entry, tracker_processes(inspection->tracker)) {
        pid_t pid = (pid_t)map_entry_key(entry);
        struct proc_stat stat;
        if (!proc_read_stat(pid, pid, &stat) || stat.parent != (pid_t)wait->task->process->pid ||
            !proc_is_alive(pid) || (wanted > 0 && wanted != pid && wanted != proc_inner_pid(pid)))
            continue;
        buffer_append_text(&wait->text, !found       ? "its child, "
                                        : found < 3  ? " or "
                                        : found == 3 ? " or others"
                                                     : "");
        wait_add_process(inspection, wait, (uint32_t)pid, found++ < 3);
    }
    wait->closed &= found > 0;
    if (!found)
        buffer_append_text(&wait->text, "a child");
}

static void explain_sleep(struct wait *wait, uint64_t address, bool is_absolute)
{
    struct timespec asked;
    wait->kind = WAIT_SLEEP;
    if (!is_absolute && wait_read(wait, address, &asked, sizeof asked))
        buffer_format(&wait->text, "a timer of %s", duration_text(timespec_ns(asked)).text);
    else
        buffer_append_text(&wait->text, "a timer");
}

static void list_polled(const struct wait *wait, u64_vector *fds)
{
    struct pollfd polled[MAX_POLLED];
    size_t count = min_u64(wait->call.arguments[1], MAX_POLLED);
    if (!wait_read(wait, wait->call.arguments[0], polled, count * sizeof *polled))
        return;
    for (size_t i = 0; i < count; i++) {
        if (polled[i].fd >= 0)
            vector_push(fds, (uint64_t)polled[i].fd);
    }
}

static void list_selected(const struct wait *wait, u64_vector *fds)
{
    size_t count = min_u64((uint32_t)wait->call.arguments[0], MAX_POLLED);
    for (size_t set = 1; set <= 2; set++) {
        uint8_t bits[MAX_POLLED / 8] = {0};
        wait_read(wait, wait->call.arguments[set], bits, (count + 7) / 8);
        for (uint64_t fd = 0; fd < count; fd++) {
            if (bits[fd / 8] >> fd % 8 & 1)
                vector_push(fds, fd);
        }
    }
}

static void list_epolled(const struct wait *wait, u64_vector *fds)
{
    SCOPED(memory)
    char *info = file_text("/proc/%u/fdinfo/%d", wait->task->tid, (int)wait->call.arguments[0]);
    for (const char *at = info; at && (at = strstr(at, "\ntfd:")); at++)
        vector_push(fds, strtoull(at + 5, NULL, 10));
}

static bool explain_multiplexing(struct inspection *inspection, struct wait *wait)
{
    const uint64_t *arguments = wait->call.arguments;
    long number = wait->call.number;
    SCOPED(vector) u64_vector fds = {0};
    bool timed;
    if (number == SYS_poll || number == SYS_ppoll) {
        list_polled(wait, &fds);
        timed = number == SYS_poll ? (int)arguments[2] >= 0 : arguments[2] != 0;
    } else if (number == SYS_select || number == SYS_pselect6) {
        list_selected(wait, &fds);
        timed = arguments[4] != 0;
    } else if (number == SYS_epoll_wait || number == SYS_epoll_pwait ||
               number == SYS_epoll_pwait2) {
        list_epolled(wait, &fds);
        timed = number == SYS_epoll_pwait2 ? arguments[3] != 0 : (int)arguments[3] >= 0;
    } else {
        return false;
    }
    wait->listens &= fds.count || timed;
    explain_poll(inspection, wait, &fds, timed);
    return true;
}

static void explain_open(struct wait *wait, uint64_t address)
{
    char path[256] = "";
    proc_read_memory((pid_t)wait->task->tid, address, path, sizeof path - 1);
    wait->kind = WAIT_IO;
    buffer_format(&wait->text, "the opening of %s", path);
}

static void explain_call(struct inspection *inspection, struct wait *wait)
{
    const uint64_t *arguments = wait->call.arguments;
    wait_resolve_restart(wait);
    if (explain_by_runtime(inspection, wait))
        return;
    // clang-format off
    switch (wait->call.number) {
    case SYS_futex:
        return explain_futex(inspection, wait);
    case SYS_read: case SYS_readv: case SYS_pread64: case SYS_recvfrom: case SYS_recvmsg:
    case SYS_recvmmsg: case SYS_accept: case SYS_accept4:
        return explain_transfer(inspection, wait, (int)arguments[0], false);
    case SYS_write: case SYS_writev: case SYS_pwrite64: case SYS_sendto: case SYS_sendmsg:
    case SYS_sendmmsg: case SYS_sendfile: case SYS_connect: case SYS_fsync: case SYS_fdatasync:
        return explain_transfer(inspection, wait, (int)arguments[0], true);
    case SYS_flock: case SYS_fcntl:
        return explain_file_lock(inspection, wait);
    case SYS_wait4:
        return explain_child(inspection, wait, (pid_t)arguments[0]);
    case SYS_waitid:
        return explain_child(inspection, wait, arguments[0] == P_PID ? (pid_t)arguments[1] : 0);
    case SYS_vfork:
        return explain_child(inspection, wait, 0);
    case SYS_nanosleep:
        return explain_sleep(wait, arguments[0], false);
    case SYS_clock_nanosleep:
        return explain_sleep(wait, arguments[2], arguments[1] & TIMER_ABSTIME);
    case SYS_open: case SYS_openat:
        return explain_open(wait, arguments[wait->call.number == SYS_openat]);
    case SYS_rt_sigsuspend: // which is how shells wait for their children
        explain_child(inspection, wait, 0);
        wait->closed = false;
        if (wait->holders.count)
            return;
        wait->text.count = 0;
        __attribute__((fallthrough));
    case SYS_pause: case SYS_rt_sigtimedwait:
        wait->kind = WAIT_SLEEP;
        return buffer_append_text(&wait->text, "a signal");
    default:
        break;
    }
    // clang-format on
    if (explain_multiplexing(inspection, wait))
        return;
    SCOPED(memory) char *channel = file_text("/proc/%u/wchan", wait->task->tid);
    const char *name = syscall_table_name((uint32_t)wait->call.number);
    if (name)
        buffer_format(&wait->text, "system call %s", name);
    else if (wait->call.number >= 0)
        buffer_format(&wait->text, "system call %ld", wait->call.number);
    else
        buffer_append_text(&wait->text, "the kernel");
    if (channel && !text_equals(channel, "0"))
        buffer_format(&wait->text, " (in %s)", channel);
}

static bool is_own_thread(const char *tid)
{
    SCOPED(memory) char *path = tid ? string_format("/proc/self/task/%s", tid) : NULL;
    return path && access(path, F_OK) == 0;
}

static void inspect_running(struct wait *wait, struct thread_sampler *const *samplers)
{
    for (; *samplers && !wait->stack.stack; samplers++)
        wait->stack = (*samplers)->stack_now(*samplers, wait->task);
}

static void inspect(struct inspection *inspection, struct inspected *thread,
                    struct thread_sampler *const *samplers, struct journal *journal,
                    uint64_t time_ns)
{
    struct wait *wait = &thread->wait;
    pid_t pid = (pid_t)wait->task->process->pid;
    enum sighting sighting = SEEN_GONE;
    for (int attempt = 0; attempt < ATTEMPTS && !wait->stack.stack; attempt++) {
        sighting = wait_sight(inspection, wait, &thread->runs);
        if (sighting != SEEN_BLOCKED)
            break;
        wait->stack =
            blocked_call_stack(inspection->tracker, wait->task, &wait->call, thread->runs, time_ns);
    }
    struct proc_stat stat = {0};
    proc_read_stat(pid, (pid_t)wait->task->tid, &stat);
    wait->kind = WAIT_OTHER;
    if (sighting == SEEN_BLOCKED_OPAQUE && !stat.exiting)
        note_ptrace_refusal(journal, wait->task, "the stacks");
    SCOPED(memory)
    char *tracer =
        stat.state == 't' ? proc_status_field((pid_t)wait->task->tid, "TracerPid") : NULL;
    // A thread that was waiting for a CPU obeys a sampler's request to stop only now.
    if (sighting == SEEN_RUNNABLE || is_own_thread(tracer)) {
        wait->kind = WAIT_NONE;
        inspect_running(wait, samplers);
    } else if (stat.state == 'T' || stat.state == 't') {
        wait->kind = WAIT_STOPPED;
        buffer_format(&wait->text, "%s%s", stat.state == 'T' ? "SIGCONT" : "its tracer, process ",
                      tracer ?: "");
    } else {
        explain_call(inspection, wait);
        if (stat.state == 'D' && wait->kind == WAIT_OTHER)
            wait->kind = WAIT_IO;
    }
}

// Threads are looked at one by one. Those that have been neither woken nor run since are as they
// were all at once.
static bool is_still(const struct inspected *thread)
{
    const struct task *task = thread->wait.task;
    struct proc_stat stat;
    struct proc_schedstat times;
    return proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat) &&
           stat.state != 'R' &&
           proc_read_schedstat((pid_t)task->process->pid, (pid_t)task->tid, &times) &&
           times.runs == thread->runs;
}

static void emit(struct inspection *inspection, struct writer *writer, uint32_t stream,
                 struct inspected *thread)
{
    struct wait *wait = &thread->wait;
    struct tracker *tracker = inspection->tracker;
    bool closed = wait->closed && !newcomers_may_end(inspection, wait) &&
                  (is_still(thread) || runtime_confirms_wait(inspection, wait));
    struct thread_status_event status = {
        .stack = wait->stack.stack,
        .ending = wait->stack.ending,
        .kind = wait->kind,
        .waits_on = catalog_intern_string(writer_catalog(writer), buffer_text(&wait->text)),
        .closed = closed,
        .idle = wait->is_idle,
        .listens = wait->listens,
        .signals = closed ? waking_signals(inspection, wait->task) : 0,
    };
    uint64_t now_ns = clock_now_ns();
    thread_id id = tracker_thread_id(tracker, wait->task);
    writer_emit(writer, stream, schema_of(EVENT_THREAD_STATUS), now_ns, id, &status);
    VECTOR_EACH(tid, &wait->holders)
        writer_emit(writer, stream, schema_of(EVENT_WAITS_FOR), now_ns, id,
                    &(struct waits_for_event){
                        tracker_thread_id(tracker, tracker_find(tracker, (uint32_t)*tid))});
}

static void record_tasks(const struct inspection *inspection, const struct sample_output *output,
                         const inspected_threads *threads)
{
    SCOPED(map) struct map listed = {0};
    VECTOR_EACH(thread, threads) {
        const struct wait *wait = &thread->wait;
        // One that has gone gives no way into the process's memory.
        if ((wait->stack.stack || wait->kind == WAIT_NONE) &&
            !map_put(&listed, wait->task->process->pid)->number++)
            record_runtime_tasks(inspection, output, wait->task);
    }
}

static void inspect_listed(struct inspection *inspection, const struct sample_output *output,
                           struct thread_sampler *const *samplers, inspected_threads *threads)
{
    struct tracker *tracker = output->tracker;
    *inspection =
        (struct inspection){tracker, writer_catalog(output->writer), .start_ns = clock_now_ns()};
    SCOPED(vector) u64_vector tids = {0};
    MAP_EACH(entry, tracker_tasks(tracker)) {
        if (!((const struct task *)entry->value.pointer)->ended_ns)
            vector_push(&tids, map_entry_key(entry));
    }
    vector_sort(&tids, compare_leading_u64);
    VECTOR_EACH(tid, &tids) {
        struct task *task = tracker_find(tracker, (uint32_t)*tid);
        tracker_name_thread(tracker, task, inspection->start_ns); // any may be a holder
        vector_push(threads, (struct inspected){.wait.task = task});
    }
    VECTOR_EACH(thread, threads)
        inspect(inspection, thread, samplers, output->journal, inspection->start_ns);
    newcomers_find(inspection);
}

static void forget(struct inspection *inspection, inspected_threads *threads)
{
    VECTOR_EACH(thread, threads)
        wait_cleanup(&thread->wait);
    threads->count = 0;
    map_cleanup(&inspection->inner_threads);
    map_cleanup(&inspection->newcomers);
    map_cleanup(&inspection->handled_signals);
    symbol_index_cleanup(&inspection->symbols);
    VECTOR_EACH(descriptor, &inspection->descriptors)
        free(descriptor->target);
    vector_free(&inspection->descriptors);
}

size_t inspect_threads(const struct sample_output *output, struct thread_sampler *const *samplers,
                       struct thread_finder finder)
{
    struct inspection inspection;
    SCOPED(vector) inspected_threads threads = {0};
    uint64_t last_start_ns = clock_now_ns() + TIME_TO_START_AGAIN_NS;
    // A thread that starts meanwhile may be a holder, so all are then looked at again.
    for (int attempt = 1;; attempt++) {
        finder.find(finder.context);
        inspect_listed(&inspection, output, samplers, &threads);
        if (!inspection.newcomers.count || attempt == ATTEMPTS || clock_now_ns() > last_start_ns)
            break;
        forget(&inspection, &threads);
    }
    record_tasks(&inspection, output, &threads);
    size_t stackless = 0;
    VECTOR_EACH(thread, &threads) {
        stackless += thread->wait.kind == WAIT_NONE && !thread->wait.stack.stack;
        emit(&inspection, output->writer, output->stream, thread);
    }
    forget(&inspection, &threads);
    return stackless;
}
