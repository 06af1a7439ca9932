#include "capture/calls/plain_calls.h"

enum {
    PREFETCH_WORDS = 128,
    HEAD_MASK = (1 << (64 - WIRE_VALUE_BITS)) - 1,
    MAX_TAIL_CHAIN = 8,
};

// The loop's own copies of what it changes, which the compiler can keep in registers.
struct frames {
    struct open_frame *first;
    struct open_frame *next;
    struct open_frame *limit;
    const struct known_call *known_calls;
    uint64_t signal_stack;
    uint64_t signal_stack_bytes;
};

struct rows {
    uint8_t *times;
    uint8_t *spans;
    uint8_t *stacks;
    uint64_t last_ns;
    size_t room;
};

static inline uint8_t *end_of(struct number_column *column)
{
    return column->bytes + column->size;
}

static inline struct rows rows_open(struct call_batch *batch)
{
    return (struct rows){end_of(&batch->events.time_steps), end_of(&batch->fields[CALL_SPANS]),
                         end_of(&batch->fields[CALL_STACKS]), batch->events.last_ns,
                         MAX_COLUMN_ROWS - 1 - batch->events.count};
}

static inline void rows_add(struct rows *rows, const struct open_frame *frame, uint64_t time_ns)
{
    rows->times = number_write(rows->times, time_step(rows->last_ns, time_ns));
    rows->spans = number_write(rows->spans, time_ns - frame->begin_ns);
    rows->stacks = number_write(rows->stacks, frame->stack);
    rows->last_ns = time_ns;
    rows->room--;
}

// Returns how many were added.
static inline size_t rows_close(struct rows rows, struct call_batch *batch, thread_id thread)
{
    struct event_columns *events = &batch->events;
    size_t added = MAX_COLUMN_ROWS - 1 - rows.room - events->count;
    events->time_steps.size = (size_t)(rows.times - events->time_steps.bytes);
    batch->fields[CALL_SPANS].size = (size_t)(rows.spans - batch->fields[CALL_SPANS].bytes);
    batch->fields[CALL_STACKS].size = (size_t)(rows.stacks - batch->fields[CALL_STACKS].bytes);
    number_column_add(&events->threads, thread, added);
    number_column_add(&batch->fields[CALL_SIZES], 0, added);
    number_column_add(&batch->fields[CALL_FLAGS], 0, added);
    events->last_ns = rows.last_ns;
    events->count += added;
    return added;
}

static inline bool top_is_at(const struct frames *frames, uint64_t slot)
{
    return frames->next > frames->first && frames->next[-1].slot == slot;
}

// Whether a tail call goes on from the top frame, and does not close a loop.
static inline bool extends_chain(const struct frames *frames, uint64_t slot, uint32_t site)
{
    const struct open_frame *frame = frames->next;
    for (; frame > frames->first && frame[-1].slot == slot; frame--) {
        if (frame[-1].site == site || frames->next - frame == MAX_TAIL_CHAIN)
            return false;
    }
    return frame < frames->next;
}

// False if the record is not a plain entry.
static inline bool enter(struct frames *frames, uint64_t head, uint32_t site, uint64_t time_ns)
{
    uint64_t slot = 8 * wire_value(head);
    bool is_outermost = frames->next == frames->first;
    stack_id caller = is_outermost ? 0 : frames->next[-1].stack;
    const struct known_call *known = &frames->known_calls[known_call_index(caller, site)];
    bool is_inside =
        LIKELY((head & HEAD_MASK) == wire_head(TAG_ENTER, 1, 0))
            ? is_outermost || frames->next[-1].slot > slot
            : (head & HEAD_MASK) == wire_head(TAG_TAIL, 1, 0) && extends_chain(frames, slot, site);
    if (UNLIKELY(!is_inside || known->caller != caller || known->site != site || !site ||
                 frames->next == frames->limit || (!is_outermost && !caller) ||
                 slot - frames->signal_stack < frames->signal_stack_bytes))
        return false;
    *frames->next++ =
        (struct open_frame){slot, time_ns, .site = site, .stack = known->stack, .is_plain = true};
    return true;
}

void plain_calls_take(struct call_log *log, struct nest *nest, struct agent_run *run)
{
    // As stamp_clock_ns(), in fixed point. A stamp from before the base is left to that.
    const struct stamp_point base = run->clock->previous;
    const uint64_t scale = (uint64_t)(run->clock->recent_ns * (double)BIT(32));
    const uint64_t until =
        min_u64(excess_u64(run->until_stamp, base.stamp), UINT64_MAX / (scale + 1));
    const uint64_t min_ns = log->settings->min_ns;
    const volatile uint64_t *at = run->at;
    const uint64_t *last = run->end - WIRE_RECORD_WORDS;
    struct rows rows = rows_open(log->batch);
    uint64_t time_ns = max_u64(run->time_ns, rows.last_ns);
    struct open_frame *first = nest->open.items;
    struct frames frames = {first,
                            first + nest->open.count,
                            first + nest->open.capacity,
                            log->known_calls,
                            nest->signal_stack,
                            nest->signal_stack_bytes};

    for (uint64_t units; at < last && (units = at[1] - base.stamp) < until;) {
        uint64_t head = at[0];
        uint64_t now_ns = max_u64(time_ns, base.time_ns + (units * scale >> 32));
        if ((head & HEAD_MASK) == wire_head(TAG_LEAVE, 0, 0)) {
            uint64_t slot = 8 * wire_value(head);
            if (UNLIKELY(!top_is_at(&frames, slot) || !frames.next[-1].is_plain || !rows.room))
                break;
            const struct open_frame *frame = --frames.next;
            if (LIKELY(now_ns - frame->begin_ns >= min_ns))
                rows_add(&rows, frame, now_ns);
            // The same record also ends the call that went on as this one.
            if (LIKELY(!top_is_at(&frames, slot)))
                at += WIRE_RECORD_WORDS;
        } else if (LIKELY(enter(&frames, head, (uint32_t)at[2], now_ns))) {
            __builtin_prefetch((const uint64_t *)at + PREFETCH_WORDS);
            at += WIRE_RECORD_WORDS + 1;
        } else {
            break;
        }
        time_ns = now_ns;
    }
    log->source->event_count += rows_close(rows, log->batch, nest->thread);
    nest->open.count = (size_t)(frames.next - first);
    run->at = (const uint64_t *)at;
    run->time_ns = time_ns;
}
