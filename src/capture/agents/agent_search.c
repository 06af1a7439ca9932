// Looks through the target's processes for agents that have not come by themselves, and names the
// processes that have none.
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "capture/agents/hub_state.h"

// A process that has just been started has not yet loaded its agent.
enum {
    SEARCHES_TO_MISS = 2
};

void agent_search_list_targets(const struct hub *hub, u64_vector *pids)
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
            if (!(*member)->is_ignored && !u64_vector_contains(pids, (*member)->process.pid))
                vector_push(pids, (*member)->process.pid);
        }
        proc_add_descendants(pids);
    }
}

bool agent_search_has_named(const struct hub *hub, uint32_t pid)
{
    const union map_value *searches = map_find(&hub->strangers, pid);
    return searches && searches->number >= SEARCHES_TO_MISS && hub->client->miss;
}

void agent_search_note_late(struct hub *hub, pid_t pid, const char *reason)
{
    SCOPED(memory) char *comm = file_text("/proc/%d/comm", pid);
    HUB_NOTE(hub, "--%s misses the start of %s, and its forks until then: %s.", hub->client->kind,
             comm ? comm : "a program", reason);
}

// An agent may be about to come by itself. In version 1, a segment that a child has inherited is
// only its parent's.
static bool is_dormant(int fd, segment_id id, pid_t pid)
{
    struct wire_layout layout;
    off_t offset = (off_t)(segment_id_part(id) * WIRE_POOL_PART_BYTES);
    return pread(fd, &layout, sizeof layout, offset) == sizeof layout && layout.is_dormant &&
           (layout.version > 1 || layout.pid == (uint32_t)proc_inner_pid(pid));
}

static bool has_member(const struct hub *hub, pid_t pid)
{
    VECTOR_EACH(member, &hub->members) {
        if ((*member)->process.pid == (uint32_t)pid && !(*member)->has_ended)
            return true;
    }
    return false;
}

// Returns why the segment cannot be reached, or NULL.
static const char *join_by_segment(struct hub *hub, pid_t pid, segment_id id, bool is_expected)
{
    struct family *family = family_find(hub, id);
    struct member *member = family ? member_find(hub, (uint32_t)pid, family) : NULL;
    if (member && member->is_ignored && !member->is_refused)
        member_stop_ignoring(hub, member);
    if (member || (family && family->segment.layout.version == 1))
        return NULL;
    bool was_recorded = family && family->is_on;
    if (!family) {
        SCOPED(fd) int fd = segment_reach(pid, hub->client->kind, id);
        // What is in our own pool comes as an arrival.
        if (segment_id_of(hub->agent_socket.invitation.pool_inode, segment_id_part(id)) == id)
            return NULL;
        if (fd < 0)
            return "it has closed its agent's descriptor, or a seccomp filter kept it from making "
                   "one, so only root can reach it";
        if (!is_dormant(fd, id, pid))
            return NULL;
        family = family_open(hub, pid, fd_move(&fd), segment_id_part(id));
    }
    if (!family) {
        map_put(&hub->strangers, (uint64_t)pid)->number = SEARCHES_TO_MISS;
        return NULL;
    }
    struct newcomer newcomer = {(uint32_t)pid, (uint32_t)proc_inner_pid(pid), .is_late = true};
    member = member_join(hub, family, newcomer);
    expected_arrive(hub, newcomer.inner_pid);
    if (!is_expected && !was_recorded && !member->is_ignored)
        agent_search_note_late(hub, pid, "its agent could not reach sonde, and had to be found");
    return NULL;
}

// Returns why an agent that it has cannot be reached, or NULL.
static const char *search_process(struct hub *hub, pid_t pid, bool is_expected)
{
    SCOPED(vector) u64_vector ids = {0};
    if (!segment_list(pid, hub->client->kind, &ids))
        return NULL;
    members_check_exec(hub, pid, &ids);
    if (members_are_leaving(hub, (uint32_t)pid))
        return NULL;
    // It may be a fork that is about to join by itself, with its parent's mappings.
    VECTOR_EACH(id, &ids) {
        struct family *family = family_find(hub, *id);
        if (family && !is_expected && !member_find(hub, (uint32_t)pid, family))
            slot_claims_take(hub, family);
    }
    const char *problem = NULL;
    VECTOR_EACH(id, &ids)
        problem = join_by_segment(hub, pid, *id, is_expected) ?: problem;
    return problem;
}

void agent_search(struct hub *hub, bool is_expected)
{
    bool is_first = !hub->searched_ns && is_expected;
    hub->searched_ns = hub->time_ns;
    SCOPED(vector) u64_vector pids = {0};
    agent_search_list_targets(hub, &pids);
    struct map strangers = {0};
    VECTOR_EACH(each, &pids) {
        pid_t pid = (pid_t)*each;
        if (pid <= 0 || pid == getpid())
            continue;
        const char *problem = search_process(hub, pid, is_expected);
        if (has_member(hub, pid) || !proc_is_alive(pid))
            continue;
        uint64_t before = map_put(&hub->strangers, *each)->number;
        uint64_t now = before + (is_first ? SEARCHES_TO_MISS : 1);
        map_put(&strangers, *each)->number = now;
        if (before >= SEARCHES_TO_MISS || now < SEARCHES_TO_MISS)
            continue;
        if (problem)
            member_note_refusal(hub, pid, problem);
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
