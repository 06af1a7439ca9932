#include "capture/heap/python_feed.h"

#include "capture/agents/python_agents.h"
#include "model/heap_wire.h"

void python_feed_offer(struct tracker *tracker, const struct agent_process *process,
                       const struct task *task, uint64_t time_ns)
{
    struct heap_filter *mailbox = process->mailbox;
    _Static_assert(sizeof(struct python_offer) <= sizeof mailbox->python_offer, "room for it");
    python_agent_offer((struct python_offer *)mailbox->python_offer, tracker, task, time_ns);
}

static bool has_runtime(const address_space *space, uint64_t start, uint64_t end)
{
    VECTOR_EACH(mapping, space) {
        if (mapping->start < end && mapping->end > start && mapping->image->runtime)
            return true;
    }
    return false;
}

// Nothing tells of a library that is unloaded, so an earlier libpython may still be listed.
void python_feed_take_library(struct tracker *tracker, const struct agent_process *process,
                              struct task *task, const struct agent_record *record)
{
    if (!has_runtime(&task->process->space, record->words[0], record->words[1]))
        return;
    tracker_reread_mappings(tracker, task, record->time_ns);
    python_feed_offer(tracker, process, task, record->time_ns);
}

stack_id python_feed_stack(struct tracker *tracker, struct task *task,
                           const struct stack_capture *capture)
{
    live_code_spare_interpreter_lines(tracker_code(tracker), true);
    stack_id stack = tracker_stack(tracker, task, capture).stack;
    live_code_spare_interpreter_lines(tracker_code(tracker), false);
    return stack;
}

void python_feed_note_recycling(struct journal *journal, const struct task *task)
{
    journal_note(journal,
                 "%s has a Python whose free lists sonde cannot turn off, as in a debug build. Its "
                 "tuples, lists, dicts and numbers may be charged to the wrong lines: those that "
                 "first allocated their blocks.",
                 task->comm);
}
