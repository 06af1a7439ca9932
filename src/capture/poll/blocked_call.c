#include "capture/poll/blocked_call.h"

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

enum sighting blocked_call_read(const struct task *task, struct blocked_call *call)
{
    *call = (struct blocked_call){.number = -1};
    SCOPED(memory)
    char *text = file_text("/proc/%u/task/%u/syscall", task->process->pid, task->tid);
    if (text && text_starts_with(text, "running"))
        return SEEN_RUNNABLE;
    // "NUMBER ARGUMENT x 6 SP PC", or "-1 SP PC".
    if (text) {
        char *at = text;
        call->number = strtol(at, &at, 10);
        for (size_t i = 0; call->number >= 0 && i < COUNT_OF(call->arguments); i++)
            call->arguments[i] = strtoull(at, &at, 16);
        call->sp = strtoull(at, &at, 16);
        call->pc = strtoull(at, &at, 16);
        if (call->sp)
            return SEEN_BLOCKED;
    }
    struct proc_stat stat;
    if (!proc_read_stat((pid_t)task->process->pid, (pid_t)task->tid, &stat) || stat.state == 'Z' ||
        stat.state == 'X')
        return SEEN_GONE;
    return stat.state == 'R' ? SEEN_RUNNABLE : SEEN_BLOCKED_OPAQUE;
}

struct built_stack blocked_call_stack(struct tracker *tracker, struct task *task,
                                      const struct blocked_call *call, uint64_t runs,
                                      uint64_t time_ns)
{
    struct built_stack built = {0, STACK_CUT_DEPTH};
    for (size_t size = KIB(16); size <= MIB(8) && built.ending == STACK_CUT_DEPTH; size *= 8) {
        SCOPED(memory) uint8_t *copy = memory_resize(NULL, size, 1);
        struct stack_capture capture = {
            .time_ns = time_ns,
            .has_user = true,
            .is_still = true,
            .is_current = true,
            .memory = {copy, call->sp, proc_read_memory((pid_t)task->tid, call->sp, copy, size)},
        };
        register_set(&capture.registers, REGISTER_SP, call->sp);
        register_set(&capture.registers, REGISTER_PC, call->pc);
        if (call->number >= 0) {
            register_set(&capture.registers, REGISTER_FIRST_ARGUMENT, call->arguments[0]);
            register_set(&capture.registers, REGISTER_SECOND_ARGUMENT, call->arguments[1]);
        }
        built = tracker_stack(tracker, task, &capture);
        // A runtime's reader has read more of the thread's memory by now.
        struct proc_schedstat after = {.runs = runs};
        if (!proc_read_schedstat((pid_t)task->process->pid, (pid_t)task->tid, &after) ||
            after.runs != runs)
            return (struct built_stack){0};
        if (capture.memory.size < size)
            break;
    }
    return built;
}
