#include <elf.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "capture/agents/hub_state.h"

// Agents never wake the recorder, which would cost them a system call. It looks as often as keeps
// the fullest ring near this share.
#define WANTED_FULLNESS 0.2
#define MIN_INTERVAL_NS MICROSECONDS(300)
#define MAX_INTERVAL_NS MILLISECONDS(8)
#define HURRY_NS MILLISECONDS(5)
enum {
    CLAIMS_PER_CHECK = 8,
    SEARCH_REST_FACTOR = 100, // a search takes at most this part of the time
    MAX_POLLED = 256,
};

// Its loader would complain of the agent on the program's standard error.
static bool is_32_bit_program(const char *name)
{
    SCOPED(memory) char *path = program_find(name);
    SCOPED(fd) int fd = path ? file_open_regular(path) : -1;
    unsigned char identity[EI_NIDENT];
    return pread(fd, identity, sizeof identity, 0) == sizeof identity &&
           memcmp(identity, ELFMAG, SELFMAG) == 0 && identity[EI_CLASS] == ELFCLASS32;
}

static struct error *prepare(struct hub *hub)
{
    hub->source->wake_fd = hub->poller;
    if (hub->poller < 0)
        return error_from_errno("epoll_create");
    TRY(agent_socket_open(&hub->agent_socket, hub->poller));
    hub->arrival_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (hub->arrival_fd < 0)
        return error_from_errno("eventfd");
    epoll_ctl(hub->poller, EPOLL_CTL_ADD, hub->arrival_fd, &(struct epoll_event){EPOLLIN});
    hub->agent_socket.invitation.filter_count = process_filter_count(getpid());
    segment_pool_open(&hub->pool, hub->client->kind, &hub->agent_socket.invitation);
    struct wire_control *pool = hub->pool.header.control;
    TRY(liveness_create(pool ? &pool->arrivals : NULL, hub->arrival_fd, &hub->liveness));
    if (pool) {
        TRY(liveness_claim(hub->liveness, &hub->pool.header));
        liveness_switch(hub->liveness, &hub->pool.header, true);
    }
    stamp_clock_init(&hub->clock);
    const struct hub_client *client = hub->client;
    if (hub->settings->scope != SCOPE_LAUNCHED)
        return NULL;
    if (client->preloads && is_32_bit_program(hub->settings->command[0])) {
        HUB_NOTE(hub, "--%s does not cover %s, which is a 32-bit program.", client->kind,
                 hub->settings->command[0]);
        return NULL;
    }
    return agent_socket_invite(&hub->agent_socket, client->variable,
                               client->preloads ? client->kind : NULL, &hub->source->environment);
}

struct error *hub_open(const struct hub_client *client, void *context, struct source *source,
                       const struct capture_settings *settings, struct journal *journal,
                       struct hub **result)
{
    struct hub *hub = NEW(struct hub);
    *hub = (struct hub){client,
                        context,
                        source,
                        settings,
                        journal,
                        .poller = epoll_create1(EPOLL_CLOEXEC),
                        .agent_socket = {.listener = -1, .stall_marks = -1},
                        .pool.header.fd = -1,
                        .arrival_fd = -1};
    struct error *error = prepare(hub);
    if (error) {
        string_list_cleanup(&source->environment);
        hub_destroy(hub);
    } else {
        *result = hub;
    }
    return error;
}

void hub_destroy(struct hub *hub)
{
    if (hub->families.count || hub->arrivals.count || hub->expectations.count)
        hub_stop(hub);
    if (hub->tracker)
        tracker_destroy(hub->tracker);
    if (hub->liveness)
        liveness_destroy(hub->liveness);
    agent_socket_cleanup(&hub->agent_socket);
    segment_pool_cleanup(&hub->pool);
    fd_cleanup(&hub->arrival_fd);
    fd_cleanup(&hub->poller);
    vector_free(&hub->arrivals);
    vector_free(&hub->families);
    vector_free(&hub->members);
    vector_free(&hub->ready);
    vector_free(&hub->adopted);
    map_cleanup(&hub->strangers);
    free(hub);
}

void hub_start(struct hub *hub, struct writer *writer, struct namer *namer)
{
    hub->writer = writer;
    hub->stream = writer_add_stream(writer);
    hub->tracker = tracker_create(writer, hub->stream, namer, hub->journal);
    info_set(&hub->journal->facts, "agent.clock",
             hub->clock.kind == WIRE_CLOCK_CYCLES ? "cycles" : "monotonic");
    lanes_deliver(hub);
    if (hub->settings->scope != SCOPE_LAUNCHED)
        agent_search(hub, true);
    hub->source->due_ns = clock_now_ns() + MIN_INTERVAL_NS;
}

void hub_adopt(struct hub *hub, pid_t pid)
{
    vector_push(&hub->adopted, (uint64_t)pid);
    agent_search(hub, true);
}

// A program that arrives has replaced any other in that process.
static void check_arrivals(struct hub *hub)
{
    bool has_taken_claims = false;
    VECTOR_EACH(arrival, &hub->arrivals) {
        if (arrival->is_checked)
            continue;
        arrival->is_checked = true;
        // That other may be a fork which has not been seen yet.
        for (size_t i = 0; !has_taken_claims && i < hub->families.count; i++)
            slot_claims_take(hub, hub->families.items[i]);
        has_taken_claims = true;
        if (!tracker_find(hub->tracker, (uint32_t)arrival->pid))
            continue;
        SCOPED(vector) u64_vector ids = {0};
        segment_list(arrival->pid, hub->client->kind, &ids);
        members_check_exec(hub, arrival->pid, &ids);
    }
}

// What has ended is found out first, so that all its records are from before the delivery.
static void take_news(struct hub *hub)
{
    struct epoll_event events[MAX_POLLED];
    int count = epoll_wait(hub->poller, events, MAX_POLLED, 0);
    bool has_callers = false;
    for (int i = 0; i < count; i++) {
        struct member *member = events[i].data.ptr;
        has_callers |= !member;
        if (member) {
            member->has_ended = true;
            epoll_ctl(hub->poller, EPOLL_CTL_DEL, member->exit_fd, NULL);
        }
    }
    if (has_callers) {
        eventfd_read(hub->arrival_fd, &(eventfd_t){0});
        agent_socket_take(&hub->agent_socket, &hub->arrivals);
    }
    segment_pool_take(&hub->pool, &hub->arrivals);
    check_arrivals(hub);
    VECTOR_EACH(member, &hub->members) {
        if ((*member)->unchecked_lanes >= CLAIMS_PER_CHECK)
            lanes_check_threads(*member);
    }
    members_prepare_leaving(hub);
}

static bool has_segment(const struct hub *hub, pid_t pid, segment_id id)
{
    SCOPED(vector) u64_vector ids = {0};
    segment_list(pid, hub->client->kind, &ids);
    return u64_vector_contains(&ids, id);
}

static void note_unanswered(struct hub *hub, const struct family *family, pid_t pid)
{
    char comm[sizeof family->segment.control->comm + 1] = {0};
    memcpy(comm, family->segment.control->comm, sizeof comm - 1);
    if (!*comm)
        snprintf(comm, sizeof comm, "pid %d", pid);
    HUB_NOTE(hub,
             "--%s does not cover %s, nor its forks: it started while sonde was stopped or too "
             "busy to answer, and went on.",
             hub->client->kind, comm);
}

static void welcome(struct hub *hub, struct arrival *arrival)
{
    SCOPED(fd) int connection = arrival->connection;
    // A search may have found one that gave up waiting.
    if (arrival->part &&
        family_find(hub, segment_id_of(hub->agent_socket.invitation.pool_inode, arrival->part))) {
        close(arrival->segment_fd);
        return;
    }
    struct family *family = family_open(hub, arrival->pid, arrival->segment_fd, arrival->part);
    if (!family) {
        segment_pool_refuse(&hub->pool, arrival->part);
        return;
    }
    struct wire_control *control = family->segment.control;
    uint32_t inner_pid = family->segment.layout.pid;
    bool is_late = control->gave_up;
    expected_arrive(hub, inner_pid);
    if (is_late && !has_segment(hub, arrival->pid, family->segment.id)) {
        note_unanswered(hub, family, arrival->pid);
        return;
    }
    struct newcomer newcomer = {(uint32_t)arrival->pid, inner_pid, .is_late = is_late};
    control->is_refused = member_join(hub, family, newcomer)->is_ignored;
    if (control->is_refused)
        return;
    if (connection >= 0 && !agent_socket_accept(&hub->agent_socket, connection))
        note_unanswered(hub, family, arrival->pid);
    else if (control->gave_up)
        agent_search_note_late(hub, arrival->pid, "it started while sonde was stopped or too busy");
}

static void welcome_arrivals(struct hub *hub)
{
    size_t kept = 0;
    VECTOR_EACH(arrival, &hub->arrivals) {
        hub_hurry(hub);
        if (members_are_leaving(hub, (uint32_t)arrival->pid))
            hub->arrivals.items[kept++] = *arrival;
        else
            welcome(hub, arrival);
    }
    hub->arrivals.count = kept;
}

void hub_drain(struct hub *hub)
{
    take_news(hub);
    double fullest = lanes_deliver(hub);
    members_see_out(hub);
    welcome_arrivals(hub);
    families_close_empty(hub, false);

    uint64_t now_ns = hub->clock.latest.time_ns;
    double elapsed_ns = (double)(now_ns - hub->clock.previous.time_ns);
    uint64_t interval_ns = MAX_INTERVAL_NS;
    if (now_ns < hub->hurry_until_ns || fullest > 4 * WANTED_FULLNESS)
        interval_ns = MIN_INTERVAL_NS;
    else if (fullest * (double)MAX_INTERVAL_NS > elapsed_ns * WANTED_FULLNESS)
        interval_ns = (uint64_t)(elapsed_ns * WANTED_FULLNESS / fullest);
    hub->source->due_ns = now_ns + max_u64(interval_ns, MIN_INTERVAL_NS);
}

void hub_hurry(struct hub *hub)
{
    hub->hurry_until_ns = hub->clock.latest.time_ns + HURRY_NS;
}

void hub_settle(struct hub *hub)
{
    VECTOR_EACH(member, &hub->members)
        lanes_check_names(hub, *member);
    uint64_t now_ns = clock_now_ns();
    if (now_ns >= hub->next_search_ns) {
        uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        VECTOR_EACH(member, &hub->members)
            lanes_check_threads(*member);
        if (!hub->client->is_optional)
            agent_search(hub, false);
        spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - spent_ns;
        hub->next_search_ns = now_ns + spent_ns * SEARCH_REST_FACTOR;
    }
    expected_review(hub, false);
    tracker_tidy(hub->tracker, hub->time_ns);
}

void hub_checkpoint(struct hub *hub)
{
    tracker_checkpoint(hub->tracker, hub->time_ns);
    VECTOR_EACH(member, &hub->members) {
        VECTOR_EACH(lane, &(*member)->lanes)
            (*lane)->thread.id = 0;
    }
}

static void see_all_out(struct hub *hub)
{
    VECTOR_EACH(family, &hub->families)
        liveness_switch(hub->liveness, &(*family)->segment, false);
    // Forked children join during a delivery, and all their records are read by the next.
    lanes_deliver(hub);
    VECTOR_EACH(each, &hub->members) {
        struct member *member = *each;
        if (!member->has_ended && member->exit_fd >= 0 && proc_is_alive((pid_t)member->process.pid))
            member->end = AGENT_DETACHED;
        member->has_ended = member->may_leave = true;
    }
    lanes_deliver(hub);
    members_see_out(hub);
}

void hub_stop(struct hub *hub)
{
    // Programs that started while the recorder was stopped have yet to be named.
    size_t before;
    do {
        before = hub->pool.unfinished.count;
        hub_drain(hub);
    } while (hub->pool.unfinished.count && hub->pool.unfinished.count != before);
    if (hub->pool.header.control)
        hub->pool.header.control->state = 0;
    agent_socket_cleanup(&hub->agent_socket);
    hub->next_search_ns = UINT64_MAX;
    do {
        see_all_out(hub);
        welcome_arrivals(hub);
    } while (hub->members.count);
    families_close_empty(hub, true);
    expected_review(hub, true);
}

uint32_t hub_stream(const struct hub *hub)
{
    return hub->stream;
}

struct tracker *hub_tracker(const struct hub *hub)
{
    return hub->tracker;
}

uint64_t hub_time_ns(const struct hub *hub)
{
    return hub->time_ns;
}

double hub_stamp_ns(const struct hub *hub)
{
    return stamp_clock_unit_ns(&hub->clock);
}

uint64_t hub_join_count(const struct hub *hub)
{
    return hub->join_count;
}
