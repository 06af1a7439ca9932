// What the files of the hub share: the processes that have joined, and their rings.
#pragma once

#include "capture/agents/hub.h"
#include "capture/agents/keeper.h"
#include "capture/agents/reception.h"
#include "capture/agents/ring_cursor.h"
#include "capture/agents/stamp_clock.h"

struct lane {
    struct agent_thread thread; // its tid is 0 while the slot is free
    struct wire_slot *slot;
    struct ring_cursor cursor;
    uint32_t inner_tid; // as the slot has it
    bool has_ended;
    bool was_active; // since the last settling
};

struct member {
    struct agent_process process;
    struct agent_segment segment;
    int exit_fd;       // a pidfd, or -1
    bool has_own_pids; // it is in another PID namespace
    bool has_ended;
    enum agent_end end;
    VECTOR(struct lane *) lanes; // by slot
    uint32_t checked_claims;
    uint64_t counted_homeless;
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
    struct reception reception;
    struct keeper *keeper;
    struct stamp_clock clock;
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
};

// Takes `segment_fd`. Returns NULL, with a note, if the process cannot join.
struct member *member_join(struct hub *hub, pid_t pid, int segment_fd, bool is_late);
// Call it after the last delivery. Frees the member.
void member_leave(struct hub *hub, struct member *member);
// Marks the members in that process whose segments are not among `inodes` as ended by an exec.
void members_check_exec(struct hub *hub, pid_t pid, const u64_vector *inodes);
// Looks for dormant agents among the target's processes.
void members_search(struct hub *hub, bool is_first);

// For the records about exec.
void expected_take(struct hub *hub, const struct agent_record *record);
void expected_arrive(struct hub *hub, const struct member *member);
// Notes the programs that have not come.
void expected_review(struct hub *hub, bool is_last);

// Marks the threads that are gone. Their lanes are closed after the next delivery.
void lanes_check_threads(struct member *member);
// Follows the renaming of threads.
void lanes_check_names(struct hub *hub, struct member *member);
void lane_close(struct hub *hub, struct lane *lane);
// Advances the clock, and delivers all that was stamped before. Returns the greatest share of a
// ring that was in use.
double lanes_deliver(struct hub *hub);
