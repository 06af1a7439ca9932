// Programs that recorded processes start, and that never come to the hub. They may be gone before
// any search could find them.
#include "base/clock.h"
#include "base/proc.h"
#include "capture/agents/hub_state.h"

#define GRACE_NS SECONDS(1)

// By the pid that the process has in its own namespace.
struct expectation {
    uint64_t since_ns;
    bool is_open; // if not, the process has come
    char name[WIRE_NAME_WORDS * sizeof(uint64_t) + 1];
};

static struct expectation *expectation_of(struct hub *hub, uint32_t pid)
{
    union map_value *slot = map_put(&hub->expectations, pid);
    struct expectation *expectation = slot->pointer = slot->pointer ?: NEW(struct expectation);
    expectation->since_ns = hub->time_ns;
    return expectation;
}

void expected_take(struct hub *hub, const struct agent_record *record)
{
    uint32_t pid = (uint32_t)record->value;
    if (record->tag == WIRE_UNFOLLOWED) {
        HUB_NOTE(hub,
                 "--%s does not cover what a program with threads ran by system() or popen() "
                 "from an environment that lacks the agent.",
                 hub->client->kind);
        return;
    }
    // A spawned program may come before its parent has told of it.
    if (record->count < WIRE_NAME_WORDS ||
        (record->tag == WIRE_SPAWNED && map_find(&hub->expectations, pid)))
        return;
    struct expectation *expectation = expectation_of(hub, pid);
    expectation->is_open = record->tag != WIRE_EXEC_FAILED;
    memcpy(expectation->name, record->words, sizeof expectation->name - 1);
}

void expected_arrive(struct hub *hub, uint32_t inner_pid)
{
    if (hub->client->preloads)
        expectation_of(hub, inner_pid)->is_open = false;
}

void hub_excuse(struct hub *hub, uint32_t pid)
{
    expected_arrive(hub, (uint32_t)proc_inner_pid((pid_t)pid));
}

void expected_review(struct hub *hub, bool is_last)
{
    struct map kept = {0};
    MAP_EACH(entry, &hub->expectations) {
        struct expectation *expectation = entry->value.pointer;
        uint32_t pid = (uint32_t)map_entry_key(entry);
        bool is_recent = hub->time_ns - expectation->since_ns < GRACE_NS;
        // One that lives is left to the search, which may find a dormant agent in it.
        bool is_unnamed = expectation->is_open && !agent_search_has_named(hub, pid);
        if (!is_last && (is_recent || (is_unnamed && proc_is_alive((pid_t)pid)))) {
            map_put(&kept, pid)->pointer = expectation;
            continue;
        }
        if (is_unnamed)
            HUB_NOTE(hub,
                     "--%s does not cover %s, which ran without the agent. It may be static or "
                     "set-uid, or confined by limits or namespaces.",
                     hub->client->kind, expectation->name);
        free(expectation);
    }
    map_cleanup(&hub->expectations);
    hub->expectations = kept;
}
