#include <sys/epoll.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "capture/agents/members.h"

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

static struct error *prepare(struct hub *hub)
{
    hub->source->wake_fd = hub->poller;
    if (hub->poller < 0)
        return error_from_errno("epoll_create");
    TRY(reception_open(&hub->reception, hub->poller));
    TRY(keeper_create(&hub->keeper));
    stamp_clock_init(&hub->clock);
    const struct hub_client *client = hub->client;
    if (hub->settings->scope != SCOPE_LAUNCHED)
        return NULL;
    return reception_invite(&hub->reception, client->variable,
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
                        .reception.listener = -1};
    struct error *error = prepare(hub);
    if (error) {
        string_list_cleanup(&source->environment);
        hub_destroy(hub);
    } else {
        *result = hub;
    }
    return error;
}

static void see_ended_out(struct hub *hub)
{
    size_t kept = 0;
    VECTOR_EACH(member, &hub->members) {
        if ((*member)->has_ended)
            member_leave(hub, *member);
        else
            hub->members.items[kept++] = *member;
    }
    hub->members.count = kept;
}

void hub_destroy(struct hub *hub)
{
    if (hub->members.count || hub->expectations.count)
        hub_stop(hub);
    if (hub->tracker)
        tracker_destroy(hub->tracker);
    if (hub->keeper)
        keeper_destroy(hub->keeper);
    reception_cleanup(&hub->reception);
    fd_cleanup(&hub->poller);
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
        members_search(hub, true);
    hub->source->due_ns = clock_now_ns() + MIN_INTERVAL_NS;
}

void hub_adopt(struct hub *hub, pid_t pid)
{
    vector_push(&hub->adopted, (uint64_t)pid);
    members_search(hub, false);
}

// What has ended is found out first, so that all its records are from before the delivery.
static void take_news(struct hub *hub, arrival_vector *arrivals)
{
    struct epoll_event events[MAX_POLLED];
    int count = epoll_wait(hub->poller, events, MAX_POLLED, 0);
    bool has_callers = false;
    for (int i = 0; i < count; i++) {
        struct member *member = events[i].data.ptr;
        has_callers |= !member;
        if (member)
            member->has_ended = true;
    }
    if (has_callers)
        reception_take(&hub->reception, arrivals);
    VECTOR_EACH(arrival, arrivals) {
        if (!tracker_find(hub->tracker, (uint32_t)arrival->pid))
            continue;
        SCOPED(vector) u64_vector inodes = {0};
        segment_list(arrival->pid, hub->client->kind, &inodes);
        members_check_exec(hub, arrival->pid, &inodes);
    }
    VECTOR_EACH(each, &hub->members) {
        struct member *member = *each;
        uint32_t claims = member->segment.control->claims;
        if (claims - member->checked_claims >= CLAIMS_PER_CHECK) {
            member->checked_claims = claims;
            lanes_check_threads(member);
        }
    }
}

static void welcome(struct hub *hub, struct arrival *arrival)
{
    struct member *member = member_join(hub, arrival->pid, arrival->segment_fd, false);
    if (member && !reception_accept(&hub->reception, arrival) && proc_is_alive(arrival->pid))
        journal_note(hub->journal,
                     "--%s does not cover pid %d: sonde was too slow to answer, so it went on.",
                     hub->client->kind, arrival->pid);
    close(arrival->connection);
    hub_hurry(hub);
}

void hub_drain(struct hub *hub)
{
    SCOPED(vector) arrival_vector arrivals = {0};
    take_news(hub, &arrivals);
    double fullest = lanes_deliver(hub);
    see_ended_out(hub);
    VECTOR_EACH(arrival, &arrivals)
        welcome(hub, arrival);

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

// Kernels before 5.3 have no pidfds.
static void check_unwatched(struct member *member)
{
    if (member->exit_fd < 0 && !proc_is_alive((pid_t)member->process.pid))
        member->has_ended = true;
}

void hub_settle(struct hub *hub)
{
    VECTOR_EACH(member, &hub->members) {
        check_unwatched(*member);
        lanes_check_names(hub, *member);
    }
    uint64_t now_ns = clock_now_ns();
    if (now_ns >= hub->next_search_ns) {
        uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        VECTOR_EACH(member, &hub->members)
            lanes_check_threads(*member);
        members_search(hub, false);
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

void hub_stop(struct hub *hub)
{
    reception_cleanup(&hub->reception);
    hub->next_search_ns = UINT64_MAX;
    VECTOR_EACH(each, &hub->members) {
        struct member *member = *each;
        keeper_switch(hub->keeper, &member->segment, false);
        if (!member->has_ended && proc_is_alive((pid_t)member->process.pid))
            member->end = AGENT_DETACHED;
        member->has_ended = true;
    }
    lanes_deliver(hub);
    see_ended_out(hub);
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
