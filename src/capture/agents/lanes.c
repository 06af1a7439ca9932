// The threads of the processes that have joined, and the merging of their records.
#include "base/binary_heap.h"
#include "base/proc.h"
#include "capture/agents/hub_state.h"

// A waiting thread gets room back this often during a long run of its records.
enum {
    RUN_WORDS = 16384,
    RUN_RECORDS = 2048
};

// The id that we know a thread by; its own, if it is gone already.
static uint32_t outer_tid(const struct member *member, uint32_t inner_tid)
{
    SCOPED(vector) u64_vector tids = {0};
    if (member->inner_pid != member->process.pid)
        proc_list_threads((pid_t)member->process.pid, &tids);
    for (size_t i = tids.count; i-- > 0;) {
        if ((uint32_t)proc_inner_pid((pid_t)tids.items[i]) == inner_tid)
            return (uint32_t)tids.items[i];
    }
    return inner_tid == member->inner_pid ? member->process.pid : inner_tid;
}

struct task *hub_task(struct hub *hub, const struct agent_thread *thread)
{
    return tracker_task(hub->tracker, thread->process->pid, thread->tid, hub->time_ns);
}

static bool is_borrowed(const struct lane *lane)
{
    return lane->member->family->segment.layout.version == 1 && lane->slot->is_borrowed;
}

static void lane_open(struct hub *hub, struct lane *lane)
{
    struct member *member = lane->member;
    uint32_t tid = outer_tid(member, lane->slot->tid & FUTEX_TID_MASK) ?: member->process.pid;
    if (is_borrowed(lane))
        tid = member->process.pid;
    lane->thread = (struct agent_thread){.process = &member->process, .tid = tid};
    char comm[sizeof lane->slot->comm + 1] = {0};
    memcpy(comm, lane->slot->comm, sizeof lane->slot->comm);
    const struct task *first = tracker_find(hub->tracker, member->process.pid);
    tracker_greet(hub->tracker, member->process.pid, tid, *comm || !first ? comm : first->comm,
                  hub->time_ns);
}

static void report_loss(struct hub *hub, struct lane *lane, uint64_t count, uint64_t since_ns)
{
    if (lane && hub->client->gap)
        hub->client->gap(hub->context, &lane->thread, hub->time_ns);
    if (hub->client->is_optional)
        return;
    struct loss_event loss = {
        .span_ns = excess_u64(hub->time_ns, since_ns),
        .count = count,
        .what = catalog_intern_string(writer_catalog(hub->writer), hub->client->loss),
    };
    writer_emit(hub->writer, hub->stream, schema_of(EVENT_LOSS), hub->time_ns,
                lane ? hub_thread_id(hub, &lane->thread) : 0, &loss);
    hub->source->lost_count += count;
}

static void free_slot(struct lane *lane)
{
    struct wire_slot *slot = lane->slot;
    // In version 1, the slot's next thread goes on from the same position.
    if (lane->member->family->segment.layout.version > 1) {
        slot->head = slot->grown_at = slot->ignored_state = 0;
        slot->pending_forks = 0;
        slot->process = 0;
        memset(slot->comm, 0, sizeof slot->comm);
    }
    slot->tail = lane->cursor.tail = slot->head;
    slot->tid = 0;
}

static uint64_t past_ns(const struct hub *hub, const struct lane *lane, uint64_t stamp)
{
    return stamp_clock_past_ns(&hub->clock, stamp - lane->member->stamp_offset);
}

void lane_close(struct hub *hub, struct lane *lane)
{
    uint64_t lost = atomic_exchange(&lane->slot->lost, 0);
    if (lane->thread.tid && lost)
        report_loss(hub, lane, lost, past_ns(hub, lane, lane->slot->first_lost_stamp));
    if (lane->thread.tid && hub->client->thread_gone)
        hub->client->thread_gone(hub->context, &lane->thread, hub->time_ns);
    if (lane->has_ended) {
        struct task *task = tracker_find(hub->tracker, lane->thread.tid);
        if (lane->thread.tid && task && task->tid != task->process->pid)
            tracker_exit(hub->tracker, task, hub->time_ns);
        free_slot(lane);
    }
    lane->member = NULL;
    lane->thread.tid = 0;
    lane->has_ended = false;
}

void lanes_check_threads(struct member *member)
{
    member->unchecked_lanes = 0;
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
        lane->has_ended = tid && !(rank && tids.items[rank - 1] == tid) && !is_borrowed(lane) &&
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
            task_follow_comm(hub_task(hub, &lane->thread), stat.comm);
            lane->thread.id = 0;
        }
        lane->was_active = false;
    }
}

static bool is_earlier(struct lane *const *lane, struct lane *const *other)
{
    return (*lane)->cursor.stamp < (*other)->cursor.stamp;
}

// Points the cursor at what is new in the slot's rings. False if a ring cannot be mapped.
static bool aim_cursor(const struct agent_segment *segment, struct lane *lane, uint64_t head)
{
    struct ring_cursor *cursor = &lane->cursor;
    size_t index = (size_t)(lane->slot - segment->control->slots);
    // Positions from here on are in the large ring.
    uint64_t large_start = segment->layout.version == 1 ? 0 : lane->slot->grown_at - 1;
    bool reads_small = cursor->tail < large_start;
    bool reads_large = !reads_small || head > large_start;
    if (reads_small && !lane->small_ring)
        lane->small_ring = segment_map_ring(segment, index, false);
    if (reads_large && !lane->large_ring)
        lane->large_ring = segment_map_ring(segment, index, true);
    *cursor = (struct ring_cursor){
        .tail = cursor->tail, .head = head, .stamp_offset = lane->member->stamp_offset};
    if ((reads_small && !lane->small_ring) || (reads_large && !lane->large_ring))
        return false;
    cursor->words = lane->small_ring;
    cursor->capacity = segment->layout.small_ring_bytes / sizeof(uint64_t);
    if (reads_large) {
        cursor->head = reads_small ? large_start : cursor->tail;
        cursor->large_words = lane->large_ring;
        cursor->large_capacity = segment->layout.ring_bytes / sizeof(uint64_t);
        cursor->large_head = head;
    }
    return true;
}

static double gather(struct hub *hub, struct member *member)
{
    const struct agent_segment *segment = &member->family->segment;
    double fullest = 0;
    VECTOR_EACH(each, &member->lanes) {
        struct lane *lane = *each;
        struct ring_cursor *cursor = &lane->cursor;
        uint64_t head = atomic_load_explicit(&lane->slot->head, memory_order_acquire);
        if (member->is_ignored) {
            lane->slot->ignored_state = segment->control->state;
            cursor->tail = head;
        }
        if (head == cursor->tail)
            continue;
        if (!lane->thread.tid)
            lane_open(hub, lane);
        lane->was_active = true;
        member_check_filters(hub, member);
        if (!aim_cursor(segment, lane, head)) {
            ring_cursor_skip_damage(cursor);
            continue;
        }
        double share = (double)(head - cursor->tail) /
                       (double)(cursor->large_words ? cursor->large_capacity : cursor->capacity);
        fullest = share > fullest ? share : fullest;
        if (ring_cursor_peek(cursor))
            vector_push(&hub->ready, lane);
    }
    return fullest;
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
        report_loss(hub, lane, record.value, past_ns(hub, lane, record.words[0]));
    else if (record.tag >= WIRE_EXECING && record.tag <= WIRE_UNFOLLOWED)
        expected_take(hub, &record);
    else if (record.tag == WIRE_NO_CLOCK)
        HUB_NOTE(hub,
                 "--%s misses the rest of %s, which forbade itself to read the clock, as "
                 "seccomp's strict mode does.",
                 hub->client->kind, hub_task(hub, &lane->thread)->comm);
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
    binary_heap_make(hub->ready.items, hub->ready.count, is_earlier);
    for (unsigned delivered = 1; hub->ready.count; delivered++) {
        struct lane *lane = hub->ready.items[0];
        struct ring_cursor *cursor = &lane->cursor;
        bool is_due = cursor->stamp < until || cursor->stamp > possible;
        if (is_due) {
            deliver(hub, lane);
            ring_cursor_pass(cursor);
            // A client reads the stamps of a run as they are.
            if (hub->client->run && !cursor->stamp_offset)
                offer_run(hub, lane, until);
        }
        if (!is_due || !ring_cursor_peek(cursor))
            hub->ready.items[0] = hub->ready.items[--hub->ready.count];
        binary_heap_sink(hub->ready.items, hub->ready.count, 0, is_earlier);
        if (delivered % RUN_RECORDS == 0)
            atomic_store_explicit(&lane->slot->tail, cursor->tail, memory_order_release);
    }
}

static void finish_round(struct hub *hub, struct member *member)
{
    size_t kept = 0;
    VECTOR_EACH(each, &member->lanes) {
        struct lane *lane = *each;
        if (atomic_load_explicit(&lane->slot->tail, memory_order_relaxed) != lane->cursor.tail)
            lane->slot->tail = lane->cursor.tail;
        if (lane->cursor.is_damaged)
            report_loss(hub, lane, 0, hub->clock.previous.time_ns);
        lane->cursor.is_damaged = false;
        if (lane->has_ended)
            lane_close(hub, lane);
        else
            member->lanes.items[kept++] = lane;
    }
    member->lanes.count = kept;
}

// These are the records of threads that could get no slot.
static void count_homeless(struct hub *hub, struct family *family)
{
    const struct wire_control *control = family->segment.control;
    uint64_t homeless = control->homeless;
    if (homeless <= family->counted_homeless)
        return;
    report_loss(hub, NULL, homeless - family->counted_homeless, hub->clock.previous.time_ns);
    family->counted_homeless = homeless;
    if (control->homeless_pid && !family->has_noted_homeless)
        HUB_NOTE(hub,
                 "--%s misses threads of pid %u, and perhaps of other forks of its program. "
                 "They are over %u at once, or a limit on address space or a seccomp filter "
                 "leaves the agent no memory for them.",
                 hub->client->kind, control->homeless_pid,
                 (unsigned)family->segment.layout.ring_count);
    family->has_noted_homeless |= control->homeless_pid;
}

double lanes_deliver(struct hub *hub)
{
    // The time is read before the heads: whatever a record before it depends on is then visible.
    stamp_clock_advance(&hub->clock);
    stamp_clock_read(&hub->clock);
    VECTOR_EACH(family, &hub->families)
        slot_claims_take(hub, *family);
    double fullest = 0;
    VECTOR_EACH(member, &hub->members) {
        double share = gather(hub, *member);
        fullest = share > fullest ? share : fullest;
    }
    merge(hub, hub->clock.latest.stamp, stamp_clock_read(&hub->clock));
    hub->time_ns = max_u64(hub->time_ns, hub->clock.latest.time_ns);
    VECTOR_EACH(member, &hub->members)
        finish_round(hub, *member);
    VECTOR_EACH(family, &hub->families) {
        count_homeless(hub, *family);
        (*family)->segment.control->pulse.rounds++;
    }
    writer_advance(hub->writer, hub->stream, hub->time_ns);
    return fullest;
}
