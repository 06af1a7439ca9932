// Interrupts, disks, packets and pages.
#include "state/system_parts.h"

enum {
    // More than this are requests whose ends were not recorded.
    MAX_PENDING_REQUESTS = 1 << 17
};

void devices_forget(struct system *system)
{
    MAP_EACH(entry, &system->requests)
        free(entry->value.pointer);
    map_cleanup(&system->requests);
}

static void issue_request(struct system *system, const struct event *event)
{
    const struct block_issue_event *issue = event->block_issue;
    if (!issue->size_bytes)
        return;
    if (system->requests.count == MAX_PENDING_REQUESTS)
        devices_forget(system);
    const struct system_thread *owner = system_find_thread(system, issue->owner);
    struct activity request = {
        .kind = ACTIVITY_DISK,
        .begin_ns = event->time_ns,
        .cpu = issue->cpu,
        .thread = owner->id,
        .subject = owner->subject,
        .disk = {issue->partition, issue->sector, issue->size_bytes,
                 (enum block_operation)min_u64(issue->operation, BLOCK_OTHER)},
    };
    union map_value *place = map_put(&system->requests, request_key(issue->device, issue->sector));
    free(place->pointer);
    place->pointer = memory_copy(&request, sizeof request);
}

static void complete_request(struct system *system, const struct event *event)
{
    uint64_t key = request_key(event->block_complete->device, event->block_complete->sector);
    SCOPED(memory) struct activity *request = map_pointer(&system->requests, key);
    if (!request)
        return;
    map_remove(&system->requests, key);
    request->end_ns = event->time_ns;
    request->disk.failed = event->block_complete->failed != 0;
    system->observe(system->context, request);
}

static void report(struct system *system, const struct event *event, struct activity activity)
{
    activity.end_ns = event->time_ns;
    activity.cpu = event->values[0];
    system_report(system, system_find_thread(system, event->thread), &activity);
}

static void end_interrupt(struct system *system, struct pending_interrupt *pending,
                          enum activity_kind kind, int64_t number, const struct event *event)
{
    if (pending->active && pending->details.number == number)
        report(system, event,
               (struct activity){kind, pending->begin_ns, .interrupt = pending->details});
    pending->active = false;
}

static void follow_softirq(struct system *system, struct system_cpu *cpu, const struct event *event)
{
    uint64_t vec = event->softirq_raise->vec;
    if (vec >= MAX_SOFTIRQS)
        return;
    struct pending_interrupt *raised = &cpu->raised[vec];
    if (event->kind == EVENT_SOFTIRQ_EXIT) {
        end_interrupt(system, &cpu->softirqs[vec], ACTIVITY_SOFTIRQ, (int64_t)vec, event);
    } else if (event->kind == EVENT_SOFTIRQ_ENTRY) {
        cpu->softirqs[vec] = (struct pending_interrupt){
            true, event->time_ns, {(int64_t)vec, 0, raised->active, raised->begin_ns}};
        raised->active = false;
    } else if (!raised->active) {
        *raised = (struct pending_interrupt){true, event->time_ns};
    }
}

void devices_apply(struct system *system, struct system_cpu *cpu, const struct event *event)
{
    switch (event->kind) {
    case EVENT_BLOCK_ISSUE:
        issue_request(system, event);
        break;
    case EVENT_BLOCK_COMPLETE:
        complete_request(system, event);
        break;
    case EVENT_NET_PACKET:
        report(system, event,
               (struct activity){ACTIVITY_PACKET, event->time_ns, .packet = *event->net_packet});
        break;
    case EVENT_PAGE_ALLOC:
    case EVENT_PAGE_FREE:
        report(system, event,
               (struct activity){ACTIVITY_PAGES, event->time_ns,
                                 .pages = {min_u64(event->page_alloc->order, 31),
                                           event->kind == EVENT_PAGE_FREE}});
        break;
    case EVENT_IRQ_ENTRY:
        cpu->irq = (struct pending_interrupt){
            true, event->time_ns, {event->irq_entry->irq, (string_id)event->irq_entry->name}};
        break;
    case EVENT_IRQ_EXIT:
        end_interrupt(system, &cpu->irq, ACTIVITY_IRQ, event->irq_exit->irq, event);
        break;
    default:
        follow_softirq(system, cpu, event);
        break;
    }
}
