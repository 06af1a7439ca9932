#include "capture/poll/stop_guard.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

#define CHECK_INTERVAL_NS MILLISECONDS(50)
enum {
    ATOMIC_TRANSFER_BYTES = 4096,
    DESCRIPTORS_CHECKED = 16
};

static uint64_t field_number(const char *lines, const char *key)
{
    SCOPED(memory) char *value = text_field(lines, key);
    return value ? strtoull(value, NULL, 10) : 0;
}

// These fill a buffer of any size in one call, which no counter shows until it has returned.
static bool has_endless_device(const struct task *task)
{
    for (int fd = 0; fd < DESCRIPTORS_CHECKED; fd++) {
        SCOPED(memory) char *target = proc_descriptor_target((pid_t)task->tid, fd);
        if (target && text_list_contains("/dev/zero,/dev/urandom,/dev/random", target))
            return true;
    }
    return false;
}

bool stop_guard_allows(struct stop_guard *guard, const struct task *task, uint64_t now_ns)
{
    struct proc_stat stat;
    if ((guard->checked_ns && now_ns - guard->checked_ns < CHECK_INTERVAL_NS) ||
        !proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat))
        return !guard->is_fragile;
    SCOPED(memory) char *io = file_text("/proc/%u/task/%u/io", task->process->pid, task->tid);
    uint64_t bytes = field_number(io, "rchar") + field_number(io, "wchar");
    uint64_t calls = field_number(io, "syscr") + field_number(io, "syscw");
    uint64_t user_ticks = stat.user_ticks - guard->user_ticks;
    bool computes = user_ticks > stat.system_ticks - guard->system_ticks;
    bool transfers = bytes - guard->bytes > ATOMIC_TRANSFER_BYTES * (calls - guard->calls);
    *guard = (struct stop_guard){
        // A thread too young to have had a clock tick is looked at again next time.
        .checked_ns = stat.user_ticks + stat.system_ticks ? now_ns : 0,
        .user_ticks = stat.user_ticks,
        .system_ticks = stat.system_ticks,
        .bytes = bytes,
        .calls = calls,
        .is_fragile = !computes && (transfers || guard->was_hurt || has_endless_device(task)),
        .was_hurt = guard->was_hurt,
    };
    return !guard->is_fragile;
}
