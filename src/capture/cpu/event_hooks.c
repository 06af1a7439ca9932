// What else a sample can set off: a BPF program, and a signal to the recorder.
#include <fcntl.h>
#include <sys/ioctl.h>

#include "capture/cpu/event_set.h"

static bool attach_program(const struct event_set *set, const struct open_event *event)
{
    return event->slot >= SLOT_WAITS && !ioctl(event->fd, PERF_EVENT_IOC_SET_BPF, set->program_fd);
}

static void set_signal(const struct event_set *set, const struct open_event *event)
{
    if (event->slot < SLOT_WAITS)
        return;
    if (set->signalled_tid)
        fcntl(event->fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, set->signalled_tid});
    fcntl(event->fd, F_SETFL, set->signalled_tid ? O_ASYNC : 0);
}

bool event_set_attach_program(struct event_set *set, int program_fd)
{
    bool is_attached = false;
    set->program_fd = program_fd;
    VECTOR_EACH(event, &set->events)
        is_attached |= attach_program(set, event);
    set->program_fd = is_attached ? program_fd : 0;
    return is_attached;
}

void event_set_signal_samples(struct event_set *set, pid_t tid)
{
    set->signalled_tid = tid;
    VECTOR_EACH(event, &set->events)
        set_signal(set, event);
}

void event_set_add_hooks(const struct event_set *set, const struct open_event *event)
{
    if (set->program_fd)
        attach_program(set, event);
    if (set->signalled_tid)
        set_signal(set, event);
}
