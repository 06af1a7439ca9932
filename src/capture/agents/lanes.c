// The threads of the processes that have joined, and the merging of their records.
#include "base/proc.h"
#include "capture/agents/members.h"

// A waiting thread gets room back this often during a long run of its records.
enum {
    RUN_WORDS = 16384,
    RUN_RECORDS = 2048
};

// The id that we know a thread by; its own, if it is gone already.
static uint32_t outer_tid(const struct member *member, uint32_t inner_tid)
{
    SCOPED(vector) u64_vector tids = {0};
    if (member->has_own_pids)
        proc_list_threads((pid_t)member->process.pid, &tids);
    for (size_t i = tids.count; i-- > 0;) {
        if ((uint32_t)proc_inner_pid((pid_t)tids.items[i]) == inner_tid)
            return (uint32_t)tids.items[i];
    }
    return inner_tid == member->segment.layout.pid ? member->process.pid : inner_tid;
}

struct task *hub_task(struct hub *hub, const struct agent_thread *thread)
{
    return tracker_task(hub->tracker, thread->process->pid, thread->tid, hub->time_ns);
}

static void lane_open(struct hub *hub, struct member *member, struct lane *lane)
{
    lane->inner_tid = lane->slot->tid;
    uint32_t tid = outer_tid(member, lane->inner_tid & FUTEX_TID_MASK) ?: member->process.pid;
    if (lane->slot->is_borrowed)
        tid = member->process.pid;
    lane->thread = (struct agent_thread){.process = &member->process, .tid = tid};
    char comm[sizeof lane->slot->comm + 1] = {0};
    memcpy(comm, lane->slot->comm, sizeof lane->slot->comm);
    tracker_greet(hub->tracker, member->process.pid, tid, comm, hub->time_ns);
}

static void report_loss(struct hub *hub, struct lane *lane, uint64_t count, uint64_t since_ns)
{
    struct loss_event loss = {
        .span_ns = excess_u64(hub->time_ns, since_ns),
        .count = count,
        .what = catalog_intern_string(writer_catalog(hub->writer), hub->client->loss),
    };
    writer_emit(hub->writer, hub->stream, schema_of(EVENT_LOSS), hub->time_ns,
                lane ? hub_thread_id(hub, &lane->thread) : 0, &loss);
    hub->source->lost_count += count;
    if (lane && hub->client->gap)
        hub->client->gap(hub->context, &lane->thread, hub->time_ns);
}

void lane_close(struct hub *hub, struct lane *lane)
{
    uint64_t lost = atomic_exchange(&lane->slot->lost, 0);
    if (lane->thread.tid && lost)
        report_loss(hub, lane, lost,
                    stamp_clock_past_ns(&hub->clock, lane->slot->first_lost_stamp));
    if (lane->thread.tid && hub->client->thread_gone)
        hub->client->thread_gone(hub->context, &lane->thread, hub->time_ns);
    if (lane->has_ended) {
        struct task *task = tracker_find(hub->tracker, lane->thread.tid);
        if (task && task->tid != task->process->pid)
            tracker_exit(hub->tracker, task, hub->time_ns);
        lane->slot->tail = lane->cursor.tail = lane->slot->head;
        lane->slot->tid = 0;
    }
    lane->thread.tid = 0;
    lane->has_ended = false;
}

void lanes_check_threads(struct member *member)
{
    SCOPED(vector) u64_vector claimed = {0};
    VECTOR_EACH(lane, &member->lanes)
        vector_push(&claimed, (*lane)->slot->tid);
    // A listing can miss a thread while others end, so each that it lacks is looked up as well.
    SCOPED(vector) u64_vector tids = {0};
    proc_list_threads((pid_t)member->process.pid, &tids);
    vector_sort(&tids, compare_leading_u64);
    for (size_t i = 0; tids.count && i < claimed.count; i++) {
        struct lane *lane = member->lanes.items[i];
        uint32_t tid = lane->thread.tid;
        if (!tid && claimed.items[i])
            tid = outer_tid(member, (uint32_t)claimed.items[i]);
        size_t rank = vector_rank(&tids, tid);
        lane->has_ended = tid && !(rank && tids.items[rank - 1] == tid) &&
                          !lane->slot->is_borrowed &&
                          proc_process_of((pid_t)tid) != (pid_t)member->process.pid;
    }
}

void lanes_check_names(struct hub *hub, struct member *member)
{
    VECTOR_EACH(each, &member->lanes) {
        struct lane *lane = *each;
        struct proc_stat stat;
        if (lane->thread.tid && lane->was_active &&
            proc_read_stat((pid_t)member->process.pid, (pid_t)lane->thread.tid, &stat)) {
            task_rename(hub_task(hub, &lane->thread), stat.comm);
            lane->thread.id = 0;
        }
        lane->was_active = false;
    }
}

static void sift_down(struct hub *hub, size_t at)
{
    struct lane **lanes = hub->ready.items;
    for (size_t child; (child = 2 * at + 1) < hub->ready.count; at = child) {
        child += child + 1 < hub->ready.count &&
                 lanes[child + 1]->cursor.stamp < lanes[child]->cursor.stamp;
        struct lane *lane = lanes[at];
        if (lane->cursor.stamp <= lanes[child]->cursor.stamp)
            return;
        lanes[at] = lanes[child];
        lanes[child] = lane;
    }
}

static double gather(struct hub *hub, struct member *member)
{
    const struct agent_segment *segment = &member->segment;
    size_t used = min_u64(segment->control->slots_used, segment->layout.ring_count);
    while (member->lanes.count < used) {
        struct lane *lane = NEW(struct lane);
        lane->slot = &segment->control->slots[member->lanes.count];
        lane->cursor.capacity = segment->layout.ring_bytes / sizeof(uint64_t);
        lane->cursor.tail = lane->slot->tail;
        vector_push(&member->lanes, lane);
    }
    uint64_t fullest = 0;
    for (size_t i = 0; i < member->lanes.count; i++) {
        struct lane *lane = member->lanes.items[i];
        struct ring_cursor *cursor = &lane->cursor;
        cursor->head = atomic_load_explicit(&lane->slot->head, memory_order_acquire);
        if (cursor->head == cursor->tail)
            continue;
        if (!lane->thread.tid)
            lane_open(hub, member, lane);
        lane->was_active = true;
        fullest = max_u64(fullest, cursor->head - cursor->tail);
        cursor->words = cursor->words ?: segment_map_ring(segment, i);
        if (cursor->words ? ring_cursor_peek(cursor) : ring_cursor_skip_damage(cursor))
            vector_push(&hub->ready, lane);
    }
    return (double)fullest * sizeof(uint64_t) / (double)segment->layout.ring_bytes;
}

static inline void deliver(struct hub *hub, struct lane *lane)
{
    const struct ring_cursor *cursor = &lane->cursor;
    if (cursor->stamp != hub->last_stamp)
        hub->time_ns = max_u64(hub->time_ns, stamp_clock_ns(&hub->clock, cursor->stamp));
    hub->last_stamp = cursor->stamp;
    struct agent_record record = {
        .time_ns = hub->time_ns,
        .tag = wire_tag(cursor->record_head),
        .value = wire_value(cursor->record_head),
        .words = cursor->payload,
        .count = wire_payload_words(cursor->record_head),
    };
    if (LIKELY(record.tag >= WIRE_FIRST_FREE_TAG))
        hub->client->record(hub->context, &lane->thread, &record);
    else if (record.tag == WIRE_GAP && record.count)
        report_loss(hub, lane, record.value, stamp_clock_past_ns(&hub->clock, record.words[0]));
    else if (record.tag >= WIRE_EXECING && record.tag <= WIRE_SPAWNED)
        expected_take(hub, &record);
}

static void offer_run(struct hub *hub, struct lane *lane, uint64_t until)
{
    struct ring_cursor *cursor = &lane->cursor;
    for (size_t i = 1; i < min_u64(hub->ready.count, 3); i++)
        until = min_u64(until, hub->ready.items[i]->cursor.stamp);
    uint64_t offset = cursor->tail & (cursor->capacity - 1);
    uint64_t words =
        min_u64(min_u64(cursor->head - cursor->tail, cursor->capacity - offset), RUN_WORDS);
    const uint64_t *start = cursor->words + offset;
    struct agent_run run = {start, start + words, until, hub->time_ns, &hub->clock};
    hub->client->run(hub->context, &lane->thread, &run);
    hub->time_ns = run.time_ns;
    cursor->tail += (uint64_t)(run.at - start);
    if (run.at - start > RUN_WORDS / 2)
        atomic_store_explicit(&lane->slot->tail, cursor->tail, memory_order_release);
}

// A stamp past `possible` is nonsense, and must not hold its ring up for ever.
static void merge(struct hub *hub, uint64_t until, uint64_t possible)
{
    for (size_t i = hub->ready.count / 2; i-- > 0;)
        sift_down(hub, i);
    for (unsigned delivered = 1; hub->ready.count; delivered++) {
        struct lane *lane = hub->ready.items[0];
        struct ring_cursor *cursor = &lane->cursor;
        bool is_due = cursor->stamp < until || cursor->stamp > possible;
        if (is_due) {
            deliver(hub, lane);
            ring_cursor_pass(cursor);
            if (hub->client->run)
                offer_run(hub, lane, until);
        }
        if (!is_due || !ring_cursor_peek(cursor))
            hub->ready.items[0] = hub->ready.items[--hub->ready.count];
        if (hub->ready.count > 1)
            sift_down(hub, 0);
        if (delivered % RUN_RECORDS == 0)
            atomic_store_explicit(&lane->slot->tail, cursor->tail, memory_order_release);
    }
}

static void finish_round(struct hub *hub, struct member *member)
{
    VECTOR_EACH(each, &member->lanes) {
        struct lane *lane = *each;
        if (atomic_load_explicit(&lane->slot->tail, memory_order_relaxed) != lane->cursor.tail)
            lane->slot->tail = lane->cursor.tail;
        if (lane->cursor.is_damaged)
            report_loss(hub, lane, 0, hub->clock.previous.time_ns);
        lane->cursor.is_damaged = false;
        if (lane->has_ended)
            lane_close(hub, lane);
    }
    uint64_t homeless = member->segment.control->homeless;
    if (homeless > member->counted_homeless)
        report_loss(hub, NULL, homeless - member->counted_homeless, hub->clock.previous.time_ns);
    member->counted_homeless = homeless;
}

double lanes_deliver(struct hub *hub)
{
    // The time is read before the heads: whatever a record before it depends on is then visible.
    stamp_clock_advance(&hub->clock);
    stamp_clock_read(&hub->clock);
    double fullest = 0;
    VECTOR_EACH(member, &hub->members) {
        double share = gather(hub, *member);
        fullest = share > fullest ? share : fullest;
    }
    merge(hub, hub->clock.latest.stamp, stamp_clock_read(&hub->clock));
    hub->time_ns = max_u64(hub->time_ns, hub->clock.latest.time_ns);
    VECTOR_EACH(member, &hub->members)
        finish_round(hub, *member);
    writer_advance(hub->writer, hub->stream, hub->time_ns);
    return fullest;
}
