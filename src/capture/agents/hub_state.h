// What the files of the hub share: the segments that are open, the processes that use them, and
// their rings.
#pragma once

#include "capture/agents/agent_socket.h"
#include "capture/agents/hub.h"
#include "capture/agents/liveness.h"
#include "capture/agents/ring_cursor.h"
#include "capture/agents/segment_pool.h"
#include "capture/agents/stamp_clock.h"

// A slot, as the recorder reads it.
struct lane {
    struct agent_thread thread; // its tid is 0 until the first record
    struct wire_slot *slot;
    struct member *member; // NULL while the slot is free
    struct ring_cursor cursor;
    const uint64_t *small_ring; // mapped on first use
    const uint64_t *large_ring;
    bool has_ended;
    bool was_active; // since the last settling
};

// A segment, and the processes that share it: a program and all that it has forked.
struct family {
    struct agent_segment segment;
    VECTOR(struct lane *) lanes; // by slot
    struct map members;          // by the number that the agent gave each, once that is known
    size_t recorded_count;       // members that are not ignored
    size_t member_count;
    bool is_on;
    bool has_survivors; // some member ran on after it had left
    uint64_t left_ns;   // when its last recorded member left, or when it was opened
    uint64_t counted_homeless;
    bool has_noted_homeless;
    struct annex annex;
};

// A process that has an agent.
struct member {
    struct agent_process process;
    struct family *family;
    uint32_t inner_pid;    // in its own PID namespace
    uint32_t number;       // in its family; 0 until it has claimed a slot
    uint64_t stamp_offset; // by which its time namespace puts its stamps ahead of ours
    int exit_fd;           // a pidfd; -1 if it was gone when it was found
    bool is_ignored;       // it shares a segment with recorded processes, but is not one itself
    bool is_refused;       // it is ignored because the client will not have it
    bool has_ended;
    bool may_leave; // it has ended, and its children have been found
    uint64_t ended_ns;
    enum agent_end end;
    VECTOR(struct lane *) lanes;
    size_t unchecked_lanes; // claimed since its threads were last listed
    uint64_t next_filter_check_ns;
};

// What is known of a process that is about to join.
struct newcomer {
    uint32_t pid;
    uint32_t inner_pid;
    const struct member *parent; // NULL unless it has just been forked by that
    bool is_late;
    bool is_ignored;
};

struct hub {
    const struct hub_client *client;
    void *context;
    struct source *source;
    const struct capture_settings *settings;
    struct journal *journal;
    struct writer *writer;
    uint32_t stream;
    struct tracker *tracker;

    int poller;
    struct agent_socket agent_socket;
    struct segment_pool pool;
    struct liveness *liveness;
    int arrival_fd; // an eventfd
    arrival_vector arrivals;
    struct stamp_clock clock;
    VECTOR(struct family *) families;
    VECTOR(struct member *) members;
    VECTOR(struct lane *) ready; // a heap, by the stamp of the next record
    struct map strangers;        // by pid: how many searches have found no agent in it
    u64_vector adopted;
    struct map expectations;
    uint64_t join_count;
    uint64_t time_ns;
    uint64_t last_stamp;
    uint64_t hurry_until_ns;
    uint64_t next_search_ns;
    uint64_t searched_ns; // when the last search began
    uint32_t unknown_pid_count;
};

#define HUB_NOTE(hub, ...) \
    ((hub)->client->is_optional ? (void)0 : journal_note((hub)->journal, __VA_ARGS__))

// families.c

// Takes `segment_fd`. Returns NULL, with a note about `pid`, if the segment cannot be used.
struct family *family_open(struct hub *hub, pid_t pid, int segment_fd, uint64_t part);
// NULL if it is not open.
struct family *family_find(const struct hub *hub, segment_id id);
// Closes those that have had no recorded member for a while, or with `is_last`, all.
void families_close_empty(struct hub *hub, bool is_last);

// members.c

struct member *member_join(struct hub *hub, struct family *family, struct newcomer newcomer);
// Starts to record a member that was ignored.
void member_stop_ignoring(struct hub *hub, struct member *member);
// One that has not ended, or NULL. With no `family`, one of any family that is recorded.
struct member *member_find(const struct hub *hub, uint32_t pid, const struct family *family);
// Whether an earlier program or process with that id has yet to leave.
bool members_are_leaving(const struct hub *hub, uint32_t pid);
// Marks the members in that process whose segments are not among `ids` as ended by an exec.
void members_check_exec(struct hub *hub, pid_t pid, const u64_vector *ids);
// Call it before a delivery: decides which of those that have ended leave after it.
void members_prepare_leaving(struct hub *hub);
void members_see_out(struct hub *hub);
void member_note_refusal(struct hub *hub, pid_t pid, const char *reason);
// Tells the agent of a seccomp filter that it cannot have seen.
void member_check_filters(struct hub *hub, struct member *member);
// How many seccomp filters the process is under.
uint32_t process_filter_count(pid_t pid);

// slot_claims.c

// Gives each newly claimed slot to its member. Forked children join here.
void slot_claims_take(struct hub *hub, struct family *family);

// agent_search.c

// Appends the processes of the target that exist now.
void agent_search_list_targets(const struct hub *hub, u64_vector *pids);
// Looks for dormant agents among them. With `is_expected`, it is no fault that they ran unrecorded.
void agent_search(struct hub *hub, bool is_expected);
// Whether the search has named the process as one with no agent.
bool agent_search_has_named(const struct hub *hub, uint32_t pid);
void agent_search_note_late(struct hub *hub, pid_t pid, const char *reason);

// expected_programs.c

// For the records about exec.
void expected_take(struct hub *hub, const struct agent_record *record);
void expected_arrive(struct hub *hub, uint32_t inner_pid);
// Notes the programs that have not come.
void expected_review(struct hub *hub, bool is_last);

// lanes.c

// Marks the threads that are gone. Their lanes are closed after the next delivery.
void lanes_check_threads(struct member *member);
// Follows the renaming of threads.
void lanes_check_names(struct hub *hub, struct member *member);
void lane_close(struct hub *hub, struct lane *lane);
// Advances the clock, and delivers all that was stamped before. Returns the greatest share of a
// ring that was in use.
double lanes_deliver(struct hub *hub);
