// Reads the frames of a thread that is running: see late.h.
#include "base/clock.h"
#include "runtimes/python/late.h"
#include "runtimes/python/read_plan.h"
#include "runtimes/python/tenants.h"

// One of the copies of a plan. What that lacks is read from `fallback`, if there is one.
struct view {
    struct read_plan *plan;
    size_t copy;
    const struct target_memory *fallback;
    bool has_missed;
};

static bool python_read(void *memory, uint64_t address, void *data, uint32_t size)
{
    struct view *view = memory;
    if (read_plan_read(view->plan, view->copy, address, data, size))
        return true;
    view->has_missed = true;
    return view->fallback && target_read(view->fallback, address, data, size);
}

#include "runtimes/python/walk.h"

// A thread without a state is not searched for again until this many times as long has passed.
#define MAX_SEARCH_REST_NS MILLISECONDS(100)
enum {
    SEARCH_REST_FACTOR = 50,
    COPIES = 2,
    MAX_ATTEMPTS = 3,
    KEPT_FETCHES = 24,
    IDENTITY_STEPS = 4, // the pointers that lead from a frame to the end of its file's name
    MAX_LATE_THREADS = 1024,
    MAX_COPIED_CODES = 8, // for one reading
    OLD_BYTECODE = 48,    // where a code object has that bytes object, before 3.11
};

struct late_thread {
    uint64_t state;
    uint32_t inner_tid;
    uint64_t rests_until_ns;
    struct read_plan frames;
    struct read_plan codes;
};

struct late_item {
    struct python_item item;
    struct python_bytecode bytecode;
};

typedef VECTOR(struct late_item) late_items;

struct attempt {
    struct python *python;
    struct late_thread *thread;
    uint32_t flags;
    uint64_t time_ns;
    bool was_moving;
    late_items agreed; // leaf first
    late_items walked;
};

void python_late_threads_cleanup(struct map *threads)
{
    MAP_EACH(entry, threads) {
        struct late_thread *thread = entry->value.pointer;
        read_plan_cleanup(&thread->frames);
        read_plan_cleanup(&thread->codes);
        free(thread);
    }
    map_cleanup(threads);
}

static bool find_state(struct python *python, struct late_thread *thread)
{
    uint64_t start_ns = clock_now_ns();
    if (start_ns < thread->rests_until_ns)
        return false;
    thread->state = python_find_thread(python);
    struct view view = {&thread->frames, .fallback = &python->cache.memory};
    thread->inner_tid =
        python_thread_id(&python->layout, &view, &(struct python_walk){0}, thread->state);
    thread->rests_until_ns =
        start_ns + min_u64(SEARCH_REST_FACTOR * (clock_now_ns() - start_ns), MAX_SEARCH_REST_NS);
    return thread->state != 0;
}

// False if it breaks, which a state that has been freed or is without frames does too.
static bool walk_copy(struct attempt *attempt, struct view *view, late_items *items)
{
    const struct python_layout *layout = &attempt->python->layout;
    uint64_t state = attempt->thread->state;
    struct python_walk walk;
    struct python_item item;
    items->count = 0;
    python_walk_begin(layout, view, state, &walk);
    if (python_thread_id(layout, view, &walk, state) != attempt->thread->inner_tid)
        return false;
    while (python_walk_next(layout, view, &walk, &item)) {
        if (items->count == MAX_PYTHON_ITEMS)
            return false;
        vector_push(items, (struct late_item){item, {walk.bytecode}});
    }
    if (!view->copy)
        attempt->flags |= python_gil_flags(layout, view, &walk, state);
    return !walk.is_broken && items->count > (layout->minor >= 15);
}

// A caller rests at its call. So of the frames that agree, only the innermost may have moved on.
static void keep_agreed(late_items *agreed, const late_items *other)
{
    size_t count = 0;
    for (bool rests = true; rests && count < min_u64(agreed->count, other->count); count++) {
        const struct python_item *left = &agreed->items[agreed->count - 1 - count].item;
        const struct python_item *right = &other->items[other->count - 1 - count].item;
        if (left->address != right->address || left->code != right->code)
            break;
        rests = left->offset == right->offset;
    }
    while (count && !agreed->items[agreed->count - count].item.code)
        count--;
    memmove(agreed->items, agreed->items + agreed->count - count, count * sizeof *agreed->items);
    agreed->count = count;
}

static bool read_frames(struct attempt *attempt)
{
    struct python *python = attempt->python;
    struct view view = {&attempt->thread->frames};
    view.fallback = memory_cache_clear(&python->cache, &python->runtime.memory);
    attempt->flags = PYTHON_READING_IS_LATE;
    attempt->time_ns = clock_now_ns();
    read_plan_fetch(view.plan, &python->runtime.memory, COPIES, KEPT_FETCHES);
    for (; view.copy < COPIES; view.copy++) {
        late_items *items = view.copy ? &attempt->walked : &attempt->agreed;
        bool is_whole = walk_copy(attempt, &view, items);
        attempt->was_moving |= !is_whole && items->count > 1;
        if (!is_whole || view.has_missed)
            return false;
    }
    size_t depth = max_u64(attempt->agreed.count, attempt->walked.count);
    keep_agreed(&attempt->agreed, &attempt->walked);
    if (attempt->agreed.count < depth) {
        attempt->was_moving = true;
        attempt->flags |= PYTHON_READING_LACKS_LEAF;
    }
    return attempt->agreed.count > 0;
}

static bool identify(const struct python_layout *layout, struct view *view, struct late_item *frame)
{
    struct python_walk walk = {0};
    uint64_t object = frame->item.code;
    if (!object)
        return true;
    if (!layout->code.bytecode) {
        object = python_field(view, &walk, object + OLD_BYTECODE, sizeof object);
        frame->bytecode.start = object + layout->header_bytes + PYTHON_BYTES_DATA;
    }
    frame->bytecode.size =
        python_field(view, &walk, object + layout->header_bytes + PYTHON_SIZE, sizeof object) *
        (layout->code.bytecode ? PYTHON_INSTRUCTION_BYTES : 1);
    return python_walk_identify(layout, view, &walk, &frame->item);
}

// Each pass fetches what the one before found to be missing, for all frames at once.
static bool identify_all(struct attempt *attempt)
{
    struct python *python = attempt->python;
    struct view view = {&attempt->thread->codes};
    view.plan->blocks.count = view.plan->wanted.count = 0;
    for (int step = 0;; step++) {
        bool is_known = true;
        VECTOR_EACH(frame, &attempt->agreed)
            is_known &= identify(&python->layout, &view, frame);
        if (is_known || !view.plan->wanted.count || step == IDENTITY_STEPS)
            return is_known;
        read_plan_fetch(view.plan, &python->runtime.memory, 1, IDENTITY_STEPS);
    }
}

// Code is identified after its frames were copied, and brief code may have been replaced in
// between. So the frames that lead to such code must still be there.
static bool confirm_brief_code(const struct attempt *attempt)
{
    size_t depth = 0;
    for (size_t i = 0; i < attempt->agreed.count; i++) {
        const struct python_item *item = &attempt->agreed.items[i].item;
        if (item->code && python_tenant_is_brief(python_tenants_note(&attempt->python->late_codes,
                                                                     item, attempt->time_ns)))
            depth = max_u64(depth, attempt->agreed.count - i);
    }
    struct attempt again = {attempt->python, attempt->thread};
    if (depth && read_frames(&again))
        keep_agreed(&again.agreed, &attempt->agreed);
    else
        again.agreed.count = 0;
    bool is_confirmed = again.agreed.count >= depth;
    vector_free(&again.agreed);
    vector_free(&again.walked);
    return is_confirmed;
}

// The innermost come first, as the likeliest to go.
static void copy_new_codes(const struct attempt *attempt, struct buffer *out)
{
    SCOPED(buffer) struct buffer pieces = {0};
    for (size_t i = 0, count = 0; i < attempt->agreed.count && count < MAX_COPIED_CODES; i++) {
        const struct python_item *item = &attempt->agreed.items[i].item;
        struct python_tenant *tenant = map_pointer(&attempt->python->late_codes, item->code);
        if (!tenant || tenant->is_copied)
            continue;
        count++;
        pieces.count = 0;
        tenant->is_copied = true;
        if (!python_copy_code(attempt->python, item, &pieces))
            continue;
        uint64_t size = pieces.count;
        buffer_append(out, item, sizeof *item);
        buffer_append(out, &size, sizeof size);
        buffer_append(out, pieces.items, size);
        buffer_append(out, &(uint64_t){0}, -size % sizeof size);
    }
}

static bool read_thread(struct attempt *attempt)
{
    for (int count = 0; attempt->thread->state && count < MAX_ATTEMPTS; count++) {
        if (read_frames(attempt) && identify_all(attempt) && confirm_brief_code(attempt))
            return true;
    }
    return false;
}

bool python_read_late(struct python *python, struct buffer *out)
{
    if (python->late_threads.count == MAX_LATE_THREADS)
        python_late_threads_cleanup(&python->late_threads);
    union map_value *slot = map_put(&python->late_threads, (uint32_t)python->runtime.memory.tid);
    struct late_thread *thread = slot->pointer = slot->pointer ?: NEW(struct late_thread);
    struct attempt attempt = {python, thread};
    uint64_t old_state = thread->state;
    if (read_thread(&attempt) ||
        (find_state(python, thread) && thread->state != old_state && read_thread(&attempt))) {
        struct python_reading_head head = {attempt.flags, (uint32_t)attempt.agreed.count};
        buffer_append(out, &head, sizeof head);
        VECTOR_EACH(frame, &attempt.agreed)
            buffer_append(out, &frame->item, sizeof frame->item);
        buffer_append(out, &attempt.time_ns, sizeof attempt.time_ns);
        VECTOR_EACH(frame, &attempt.agreed)
            buffer_append(out, &frame->bytecode, sizeof frame->bytecode);
        copy_new_codes(&attempt, out);
    }
    vector_free(&attempt.agreed);
    vector_free(&attempt.walked);
    return attempt.was_moving;
}
