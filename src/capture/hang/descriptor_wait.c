// Waits on pipes, file locks, sockets and files, and who is at the other end.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "capture/hang/wait.h"

enum {
    MAX_MENTIONED = 3
};

// The other end may be anywhere, so this lists every process that it may.
static void list_descriptors(struct inspection *inspection)
{
    if (inspection->has_descriptors)
        return;
    inspection->has_descriptors = true;
    SCOPED(vector) u64_vector pids = {0};
    proc_list_processes(&pids);
    VECTOR_EACH(pid, &pids) {
        SCOPED(vector) u64_vector fds = {0};
        if ((pid_t)*pid != getpid())
            proc_list_descriptors((pid_t)*pid, &fds);
        VECTOR_EACH(fd, &fds) {
            char *target = proc_descriptor_target((pid_t)*pid, (int)*fd);
            if (target)
                vector_push(&inspection->descriptors,
                            (struct open_descriptor){(uint32_t)*pid, (int)*fd, target});
        }
    }
}

// Given a descriptor's /proc/PID/fdinfo, says whether its process can end the wait.
typedef bool holder_test(const struct wait *wait, const struct open_descriptor *descriptor,
                         const char *info);

static void add_holders(struct inspection *inspection, struct wait *wait, const char *target,
                        holder_test *test, const char *lead)
{
    list_descriptors(inspection);
    size_t found = 0;
    uint32_t last_pid = 0;
    wait->closed = true;
    VECTOR_EACH(descriptor, &inspection->descriptors) {
        if (descriptor->pid == last_pid || !text_equals(descriptor->target, target))
            continue;
        SCOPED(memory)
        char *info = file_text("/proc/%u/fdinfo/%d", descriptor->pid, descriptor->fd);
        if (!info || !test(wait, descriptor, info))
            continue;
        last_pid = descriptor->pid;
        buffer_append_text(&wait->text, !found                   ? lead
                                        : found < MAX_MENTIONED  ? " and "
                                        : found == MAX_MENTIONED ? " and others"
                                                                 : "");
        wait_add_process(inspection, wait, descriptor->pid, found++ < MAX_MENTIONED);
    }
    wait->closed &= found > 0;
    if (!found)
        buffer_format(&wait->text, "%sa process out of sight", lead);
}

static bool is_other_end(const struct wait *wait, const struct open_descriptor *descriptor,
                         const char *info)
{
    SCOPED(memory) char *flags = text_field(info, "flags");
    unsigned long mode = flags ? strtoul(flags, NULL, 8) & O_ACCMODE : O_RDWR;
    return mode != (wait->kind == WAIT_PIPE_FULL ? O_WRONLY : O_RDONLY);
}

static char *describe(const struct wait *wait, int fd)
{
    SCOPED(memory) char *target = proc_descriptor_target((pid_t)wait->task->tid, fd);
    char *socket = target && text_starts_with(target, "socket:[")
                       ? socket_describe((pid_t)wait->task->tid, strtoull(target + 8, NULL, 10))
                       : NULL;
    return socket ?: target ? MOVE(target) : string_format("descriptor %d", fd);
}

static bool is_pipe(const struct wait *wait, int fd, const char *target)
{
    // Looking at a file on a stuck file system would hang, but only a sleeping thread is on a FIFO.
    struct proc_stat thread;
    struct stat status;
    SCOPED(memory) char *path = string_format("/proc/%u/fd/%d", wait->task->tid, fd);
    return text_starts_with(target, "pipe:") ||
           (proc_read_stat((pid_t)wait->task->process->pid, (pid_t)wait->task->tid, &thread) &&
            thread.state == 'S' && stat(path, &status) == 0 && S_ISFIFO(status.st_mode));
}

void explain_transfer(struct inspection *inspection, struct wait *wait, int fd, bool writing)
{
    SCOPED(memory) char *target = describe(wait, fd);
    long number = wait->call.number;
    if (is_pipe(wait, fd, target)) {
        wait->kind = writing ? WAIT_PIPE_FULL : WAIT_PIPE_EMPTY;
        buffer_format(&wait->text,
                      writing ? "room in the full %s (fd %d)" : "data from the empty %s (fd %d)",
                      target, fd);
        add_holders(inspection, wait, target, is_other_end,
                    writing ? ", to be read by " : ", to be written by ");
        return;
    }
    wait->kind = WAIT_IO;
    const char *what = number == SYS_accept || number == SYS_accept4 || number == SYS_connect
                           ? "a connection on"
                       : writing ? "a write to"
                                 : "data from";
    buffer_format(&wait->text, "%s %s (fd %d)", what, target, fd);
}

// A descriptor's locks are lines like "lock:  1: FLOCK  ADVISORY  WRITE 123 fe:00:456 0 EOF".
static bool holds_conflicting_lock(const struct wait *wait,
                                   const struct open_descriptor *descriptor, const char *info)
{
    const uint64_t *arguments = wait->call.arguments;
    bool is_flock = wait->call.number == SYS_flock;
    struct flock wanted = {.l_type = arguments[1] & LOCK_EX ? F_WRLCK : F_RDLCK};
    // A range that is not counted from the start of the file cannot be compared.
    if (!is_flock && (!wait_read(wait, arguments[2], &wanted, sizeof wanted) ||
                      wanted.l_whence != SEEK_SET || wanted.l_len < 0))
        return false;
    bool is_own = descriptor->pid == wait->task->process->pid;
    if (is_own && (descriptor->fd == (int)arguments[0] || (!is_flock && arguments[1] == F_SETLKW)))
        return false;
    for (const char *at = info; (at = strstr(at, "\nlock:")); at++) {
        char type[16];
        char mode[16];
        char first[24];
        char last[24];
        if (sscanf(at, "\nlock: %*s %15s %*s %15s %*s %*s %23s %23s", type, mode, first, last) != 4)
            continue;
        bool overlaps = (text_equals(last, "EOF") || strtoll(last, NULL, 10) >= wanted.l_start) &&
                        (!wanted.l_len || strtoll(first, NULL, 10) - wanted.l_start < wanted.l_len);
        if (text_equals(type, "FLOCK") == is_flock && overlaps &&
            (wanted.l_type == F_WRLCK || text_equals(mode, "WRITE")))
            return true;
    }
    return false;
}

void explain_file_lock(struct inspection *inspection, struct wait *wait)
{
    SCOPED(memory) char *target = describe(wait, (int)wait->call.arguments[0]);
    wait->kind = WAIT_LOCK;
    buffer_format(&wait->text, "the file lock on %s", target);
    add_holders(inspection, wait, target, holds_conflicting_lock, ", held by ");
}

void explain_poll(struct inspection *inspection, struct wait *wait, const u64_vector *fds,
                  bool timed)
{
    wait->kind = fds->count ? WAIT_POLL : WAIT_SLEEP;
    if (!fds->count) {
        buffer_append_text(&wait->text, timed ? "a timer" : "a signal");
        return;
    }
    for (size_t i = 0; i < min_u64(fds->count, MAX_MENTIONED); i++) {
        SCOPED(memory) char *target = describe(wait, (int)fds->items[i]);
        buffer_format(&wait->text, "%s%s (fd %d)", i ? " or " : "activity on ", target,
                      (int)fds->items[i]);
    }
    if (fds->count > MAX_MENTIONED)
        buffer_format(&wait->text, " or %zu more", fds->count - MAX_MENTIONED);
    if (timed)
        buffer_append_text(&wait->text, WITH_TIMEOUT);
}
