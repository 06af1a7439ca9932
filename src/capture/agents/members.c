// How processes join the hub and leave it.
#include "capture/agents/hub_state.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/time_namespace.h"

// So long may a process that has ended wait for a child to show itself. A failed fork has none.
#define MAX_FORK_NS MILLISECONDS(300)
#define FILTER_CHECK_INTERVAL_NS MILLISECONDS(20)

struct member *member_find(const struct hub *hub, uint32_t pid, const struct family *family)
{
    VECTOR_EACH(each, &hub->members) {
        struct member *member = *each;
        if (member->process.pid == pid && !member->has_ended &&
            (family ? member->family == family : !member->is_ignored))
            return member;
    }
    return NULL;
}

bool members_are_leaving(const struct hub *hub, uint32_t pid)
{
    VECTOR_EACH(member, &hub->members) {
        if ((*member)->process.pid == pid && (*member)->has_ended)
            return true;
    }
    return false;
}

void member_note_refusal(struct hub *hub, pid_t pid, const char *reason)
{
    SCOPED(memory) char *comm = file_text("/proc/%d/comm", pid);
    HUB_NOTE(hub, "--%s does not cover %s (pid %d): %s.", hub->client->kind,
             comm ? comm : "a process", pid, reason);
}

// A fork may be gone by now, or be another program, so its mappings are taken from its parent.
static void start_tracking(struct hub *hub, struct agent_process *process)
{
    struct task *parent =
        process->parent_pid ? tracker_find(hub->tracker, process->parent_pid) : NULL;
    if (parent)
        tracker_fork(hub->tracker, parent, process->pid, process->pid, hub->time_ns);
    else if (!member_find(hub, process->pid, NULL))
        tracker_adopt_anew(hub->tracker, process->pid, hub->time_ns);
}

static void start_recording(struct hub *hub, struct member *member)
{
    struct family *family = member->family;
    struct agent_process *process = &member->process;
    process->has_kin = family->is_on;
    start_tracking(hub, process);
    SCOPED(error)
    struct error *error =
        hub->client->join ? hub->client->join(hub->context, process, hub->time_ns) : NULL;
    if (error) {
        member_note_refusal(hub, (pid_t)process->pid, error->message);
        member->is_refused = true;
        return;
    }
    member->is_ignored = false;
    member_check_filters(hub, member);
    if (!family->is_on)
        liveness_switch(hub->liveness, &family->segment, true);
    family->is_on = true;
    family->recorded_count++;
    hub->join_count++;
}

struct member *member_join(struct hub *hub, struct family *family, struct newcomer newcomer)
{
    const struct agent_segment *segment = &family->segment;
    struct member *member = NEW(struct member);
    *member = (struct member){
        .process = {.pid = newcomer.pid,
                    .parent_pid = newcomer.parent ? newcomer.parent->process.pid : 0,
                    .is_late = newcomer.is_late,
                    .control = segment->control,
                    .mailbox = segment->mailbox,
                    .mailbox_bytes = segment->layout.mailbox_bytes,
                    .annex = &family->annex},
        .family = family,
        .inner_pid = newcomer.inner_pid,
        .exit_fd = (int)syscall(SYS_pidfd_open, newcomer.pid, 0),
        .is_ignored = true,
    };
    if (hub->clock.kind == WIRE_CLOCK_MONOTONIC)
        member->stamp_offset = time_namespace_offset_ns(
            (pid_t)newcomer.pid,
            newcomer.parent ? newcomer.parent->stamp_offset : clock_own_offset_ns);
    if (member->exit_fd >= 0)
        epoll_ctl(hub->poller, EPOLL_CTL_ADD, member->exit_fd,
                  &(struct epoll_event){EPOLLIN, {.ptr = member}});
    if (!newcomer.is_ignored)
        start_recording(hub, member);
    family->member_count++;
    vector_push(&hub->members, member);
    return member;
}

// A new visit makes its threads start afresh.
void member_stop_ignoring(struct hub *hub, struct member *member)
{
    member->process.parent_pid = 0;
    member->process.is_late = true;
    VECTOR_EACH(lane, &member->lanes)
        (*lane)->cursor.tail = (*lane)->slot->head;
    start_recording(hub, member);
    if (!member->is_ignored)
        liveness_switch(hub->liveness, &member->family->segment, true);
}

static void member_leave(struct hub *hub, struct member *member)
{
    struct family *family = member->family;
    VECTOR_EACH(lane, &member->lanes) {
        (*lane)->has_ended = member->end != AGENT_DETACHED;
        lane_close(hub, *lane);
    }
    if (!member->is_ignored) {
        if (hub->client->leave)
            hub->client->leave(hub->context, &member->process, member->end, hub->time_ns);
        if (member->end != AGENT_DETACHED)
            tracker_exit_process(hub->tracker, member->process.pid, hub->time_ns);
        family->recorded_count--;
        family->left_ns = hub->time_ns;
    }
    family->has_survivors |= member->end == AGENT_DETACHED;
    family->member_count--;
    map_remove(&family->members, member->number);
    fd_cleanup(&member->exit_fd);
    vector_free(&member->lanes);
    free(member);
}

void members_check_exec(struct hub *hub, pid_t pid, const u64_vector *ids)
{
    VECTOR_EACH(each, &hub->members) {
        struct member *member = *each;
        if (member->process.pid == (uint32_t)pid && !member->has_ended &&
            !u64_vector_contains(ids, member->family->segment.id)) {
            member->has_ended = true;
            member->end = AGENT_EXECED;
        }
    }
}

static bool has_pending_forks(const struct member *member)
{
    VECTOR_EACH(lane, &member->lanes) {
        if (member->family->segment.layout.version > 1 && (*lane)->slot->pending_forks > 0)
            return true;
    }
    return false;
}

void members_prepare_leaving(struct hub *hub)
{
    VECTOR_EACH(each, &hub->members) {
        struct member *member = *each;
        // It has no pidfd if it was gone when it was found, or if descriptors ran out.
        if (member->exit_fd < 0 && !member->has_ended)
            member->has_ended = !proc_is_alive((pid_t)member->process.pid);
        if (!member->has_ended)
            continue;
        member->ended_ns = member->ended_ns ?: clock_now_ns();
        member->may_leave =
            !has_pending_forks(member) || clock_now_ns() - member->ended_ns > MAX_FORK_NS;
    }
}

void members_see_out(struct hub *hub)
{
    size_t kept = 0;
    VECTOR_EACH(member, &hub->members) {
        if ((*member)->may_leave)
            member_leave(hub, *member);
        else
            hub->members.items[kept++] = *member;
    }
    hub->members.count = kept;
}

// The count came with Linux 5.9. Before that, only whether there is a filter is known.
uint32_t process_filter_count(pid_t pid)
{
    SCOPED(memory) char *count = proc_status_field(pid, "Seccomp_filters");
    SCOPED(memory) char *mode = count ? NULL : proc_status_field(pid, "Seccomp");
    return count ? (uint32_t)strtoul(count, NULL, 10) : mode && *mode != '0';
}

void member_check_filters(struct hub *hub, struct member *member)
{
    struct wire_control *control = member->process.control;
    if (hub->time_ns < member->next_filter_check_ns || member->exit_fd < 0 || control->is_confined)
        return;
    member->next_filter_check_ns = hub->time_ns + FILTER_CHECK_INTERVAL_NS;
    uint32_t count = process_filter_count((pid_t)member->process.pid);
    control->is_confined = count > control->filter_count;
}
