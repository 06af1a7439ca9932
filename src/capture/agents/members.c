// How processes join the hub and leave it.
#include "capture/agents/members.h"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

// A process that has just been started has not yet loaded its agent.
enum {
    SEARCHES_TO_MISS = 2
};

// Whatever is in the rings was meant for an earlier recorder.
static void skip_backlog(struct member *member)
{
    struct wire_control *control = member->segment.control;
    size_t used = min_u64(control->slots_used, member->segment.layout.ring_count);
    for (size_t i = 0; i < used; i++) {
        control->slots[i].lost = 0;
        control->slots[i].tail = control->slots[i].head;
    }
    member->counted_homeless = control->homeless;
    if (control->visits)
        segment_release_memory(&member->segment);
}

static bool has_member(const struct hub *hub, pid_t pid, const uint64_t *inode)
{
    VECTOR_EACH(each, &hub->members) {
        const struct member *member = *each;
        if (member->process.pid == (uint32_t)pid && !member->has_ended &&
            (!inode || member->segment.inode == *inode))
            return true;
    }
    return false;
}

static struct error *admit(struct hub *hub, struct member *member, int segment_fd)
{
    struct agent_segment *segment = &member->segment;
    struct agent_process *process = &member->process;
    TRY(segment_open(segment_fd, segment));
    TRY(keeper_claim(hub->keeper, segment));
    skip_backlog(member);
    segment->control->clock = hub->clock.kind;
    segment->control->invitation = hub->reception.invitation;
    process->control = segment->control;
    process->mailbox = segment->mailbox;
    process->mailbox_bytes = segment->layout.mailbox_bytes;
    member->has_own_pids = segment->layout.pid != process->pid;
    if (!has_member(hub, (pid_t)process->pid, NULL))
        tracker_adopt_anew(hub->tracker, process->pid, hub->time_ns);
    struct error *error =
        hub->client->join ? hub->client->join(hub->context, process, hub->time_ns) : NULL;
    if (error)
        keeper_release(hub->keeper, segment);
    return error;
}

static void note_refusal(struct hub *hub, pid_t pid, const char *reason)
{
    SCOPED(memory) char *comm = file_text("/proc/%d/comm", pid);
    journal_note(hub->journal, "--%s does not cover %s (pid %d): %s.", hub->client->kind,
                 comm ? comm : "a process", pid, reason);
}

struct member *member_join(struct hub *hub, pid_t pid, int segment_fd, bool is_late)
{
    SCOPED(memory) struct member *member = NEW(struct member);
    member->process = (struct agent_process){.pid = (uint32_t)pid, .is_late = is_late};
    SCOPED(error) struct error *error = admit(hub, member, segment_fd);
    if (error) {
        note_refusal(hub, pid, error->message);
        segment_cleanup(&member->segment);
        map_put(&hub->strangers, (uint64_t)pid)->number = SEARCHES_TO_MISS;
        return NULL;
    }
    member->exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (member->exit_fd >= 0)
        epoll_ctl(hub->poller, EPOLL_CTL_ADD, member->exit_fd,
                  &(struct epoll_event){EPOLLIN, {.ptr = member}});
    keeper_switch(hub->keeper, &member->segment, true);
    hub->join_count++;
    expected_arrive(hub, member);
    vector_push(&hub->members, member);
    return MOVE(member);
}

void member_leave(struct hub *hub, struct member *member)
{
    keeper_switch(hub->keeper, &member->segment, false);
    VECTOR_EACH(each, &member->lanes) {
        struct lane *lane = *each;
        lane->has_ended = member->end != AGENT_DETACHED;
        lane_close(hub, lane);
        if (lane->cursor.words)
            munmap((void *)lane->cursor.words, member->segment.layout.ring_bytes);
        free(lane);
    }
    if (hub->client->leave)
        hub->client->leave(hub->context, &member->process, member->end, hub->time_ns);
    if (member->end != AGENT_DETACHED)
        tracker_exit_process(hub->tracker, member->process.pid, hub->time_ns);
    else
        segment_release_memory(&member->segment);
    keeper_release(hub->keeper, &member->segment);
    segment_cleanup(&member->segment);
    fd_cleanup(&member->exit_fd);
    vector_free(&member->lanes);
    free(member);
}

void members_check_exec(struct hub *hub, pid_t pid, const u64_vector *inodes)
{
    VECTOR_EACH(each, &hub->members) {
        struct member *member = *each;
        if (member->process.pid == (uint32_t)pid && !member->has_ended &&
            !u64_vector_contains(inodes, member->segment.inode)) {
            member->has_ended = true;
            member->end = AGENT_EXECED;
        }
    }
}

static void list_targets(const struct hub *hub, u64_vector *pids)
{
    const struct capture_settings *settings = hub->settings;
    if (settings->scope == SCOPE_MACHINE) {
        proc_list_processes(pids);
    } else if (settings->scope == SCOPE_CGROUP) {
        SCOPED(memory) char *text = file_text("%s/cgroup.procs", settings->cgroup);
        char *rest = text;
        for (const char *line; (line = text_next_line(&rest));)
            vector_push(pids, strtoul(line, NULL, 10));
    } else {
        VECTOR_EACH(pid, &settings->pids)
            vector_push(pids, *pid);
        VECTOR_EACH(pid, &hub->adopted)
            vector_push(pids, *pid);
        VECTOR_EACH(member, &hub->members) {
            if (!u64_vector_contains(pids, (*member)->process.pid))
                vector_push(pids, (*member)->process.pid);
        }
        proc_add_descendants(pids);
    }
}

// An agent may be about to come by itself, and one that a child has inherited is its parent's.
static bool is_dormant(int fd, pid_t pid)
{
    struct wire_layout layout;
    return pread(fd, &layout, sizeof layout, 0) == sizeof layout &&
           layout.pid == (uint32_t)proc_inner_pid(pid) && layout.is_dormant;
}

// Returns why an agent that it has cannot be reached, or NULL.
static const char *search_process(struct hub *hub, pid_t pid)
{
    SCOPED(vector) u64_vector inodes = {0};
    if (!segment_list(pid, hub->client->kind, &inodes))
        return NULL;
    members_check_exec(hub, pid, &inodes);
    VECTOR_EACH(member, &hub->members) {
        if ((*member)->process.pid == (uint32_t)pid && (*member)->has_ended)
            return NULL; // the new program joins once the old one has left
    }
    const char *problem = NULL;
    VECTOR_EACH(inode, &inodes) {
        if (has_member(hub, pid, inode))
            continue;
        SCOPED(fd) int fd = segment_reach(pid, hub->client->kind, *inode);
        if (fd < 0)
            problem = "it has closed its agent's descriptor, so only root can reach it";
        else if (is_dormant(fd, pid))
            member_join(hub, pid, fd_move(&fd), true);
    }
    return problem;
}

void members_search(struct hub *hub, bool is_first)
{
    SCOPED(vector) u64_vector pids = {0};
    list_targets(hub, &pids);
    struct map strangers = {0};
    VECTOR_EACH(each, &pids) {
        pid_t pid = (pid_t)*each;
        if (pid <= 0 || pid == getpid())
            continue;
        const char *problem = search_process(hub, pid);
        if (has_member(hub, pid, NULL) || !proc_is_alive(pid))
            continue;
        uint64_t before = map_put(&hub->strangers, *each)->number;
        uint64_t now = before + (is_first ? SEARCHES_TO_MISS : 1);
        map_put(&strangers, *each)->number = now;
        if (before >= SEARCHES_TO_MISS || now < SEARCHES_TO_MISS)
            continue;
        if (problem)
            note_refusal(hub, pid, problem);
        else if (hub->client->miss)
            hub->client->miss(hub->context, (uint32_t)pid);
    }
    size_t kept = 0;
    VECTOR_EACH(pid, &hub->adopted) {
        if (proc_is_alive((pid_t)*pid))
            hub->adopted.items[kept++] = *pid;
    }
    hub->adopted.count = kept;
    map_cleanup(&hub->strangers);
    hub->strangers = strangers;
}
