// The recorder's side of the agents' rings (model/wire.h), for one kind of agent. It meets the
// processes that have one, merges their threads' records by stamp, and converts stamps to the
// recording's clock. A source that is fed by an agent passes each of its calls on to a hub.
//
// If a record is committed before something else happens in the target, it is delivered before the
// records stamped after that. Times never go back: a record that was committed late gets a time
// between its stamp and its commit. Records are input, and may change while they are read.
#pragma once

#include "capture/agents/annex.h"
#include "capture/agents/stamp_clock.h"
#include "capture/tracker.h"
#include "model/wire.h"

struct agent_process {
    uint32_t pid;
    uint32_t parent_pid; // 0 unless it is a fork of that process, and has its mappings
    // It, or what forked it, was found running. Otherwise it has been recorded from its start.
    bool is_late;
    bool has_kin; // another of its family has joined before it
    // These are shared by its family: a program, and all that it has forked.
    struct wire_control *control;
    void *mailbox; // NULL if the agent has none
    size_t mailbox_bytes;
    struct annex *annex;
    void *state; // the client's
};

struct agent_thread {
    struct agent_process *process;
    uint32_t tid;
    thread_id id; // 0 until hub_thread_id() is called in this epoch
    void *state;  // the client's
};

struct agent_record {
    uint64_t time_ns;
    unsigned tag;
    uint64_t value;
    const uint64_t *words;
    size_t count;
};

// Records of one thread that lie in a row. Those stamped before `until_stamp` are due.
struct agent_run {
    const uint64_t *at;
    const uint64_t *end; // a record may be cut short here
    uint64_t until_stamp;
    uint64_t time_ns; // of the last record
    const struct stamp_clock *clock;
};

enum agent_end {
    AGENT_EXITED,
    AGENT_EXECED,
    AGENT_DETACHED, // it runs on; the agent has been told that the recorder has gone
};

// All but `record` may be NULL.
struct hub_client {
    const char *kind;     // as in the agent's link_settings
    const char *variable; // likewise
    bool preloads;        // a launched command is given lib/sonde/libsonde-KIND.so
    const char *loss;     // the `what` of the loss events that the hub writes
    bool is_optional;     // the source makes up for what it misses, so no note or loss is written

    // For the first of a family, fills in the settings and the mailbox; the agent is switched on
    // afterwards. A forked child does not wait for this, and may be gone already. On an error the
    // process is not recorded, and the error becomes a note.
    MUST_USE struct error *(*join)(void *context, struct agent_process *process, uint64_t time_ns);
    void (*record)(void *context, struct agent_thread *thread, const struct agent_record *record);
    // May take the next records in a loop of its own, by moving `at` and `time_ns` on.
    void (*run)(void *context, struct agent_thread *thread, struct agent_run *run);
    // Some of the thread's records are missing here.
    void (*gap)(void *context, struct agent_thread *thread, uint64_t time_ns);
    void (*thread_gone)(void *context, struct agent_thread *thread, uint64_t time_ns);
    // After its last record and its threads.
    void (*leave)(void *context, struct agent_process *process, enum agent_end end,
                  uint64_t time_ns);
    // A process of the target has no such agent. Called once for each, and only for those that are
    // there when attaching or that live for a second or two.
    void (*miss)(void *context, uint32_t pid);
};

struct hub;

// Sets the source's `wake_fd` and `environment`, and from then on its `due_ns` and `lost_count`.
// All arguments must outlive the hub.
MUST_USE struct error *hub_open(const struct hub_client *client, void *context,
                                struct source *source, const struct capture_settings *settings,
                                struct journal *journal, struct hub **result);
void hub_destroy(struct hub *hub);

// Joins the dormant agents of a target that is running already.
void hub_start(struct hub *hub, struct writer *writer, struct namer *namer);
// One more running process is a part of the target.
void hub_adopt(struct hub *hub, pid_t pid);
void hub_drain(struct hub *hub);
void hub_settle(struct hub *hub);
void hub_checkpoint(struct hub *hub);
// Switches every agent off, and delivers what is left.
void hub_stop(struct hub *hub);
// The process is watched in another way, so the user is not told that it lacks the agent.
void hub_excuse(struct hub *hub, uint32_t pid);

// The hub's stream, which the client writes its events to as well.
uint32_t hub_stream(const struct hub *hub);
// It knows the mappings that each process had when it joined.
struct tracker *hub_tracker(const struct hub *hub);
// How far records have been delivered.
uint64_t hub_time_ns(const struct hub *hub);
// The length of a stamp's unit, as last measured.
double hub_stamp_ns(const struct hub *hub);
// How many processes have joined so far.
uint64_t hub_join_count(const struct hub *hub);
// A thread has waited for the recorder, and more may soon: look often for a while.
void hub_hurry(struct hub *hub);

// It lasts until hub_settle().
struct task *hub_task(struct hub *hub, const struct agent_thread *thread);

static inline thread_id hub_thread_id(struct hub *hub, struct agent_thread *thread)
{
    if (UNLIKELY(!thread->id))
        thread->id = tracker_thread_id(hub_tracker(hub), hub_task(hub, thread));
    return thread->id;
}
