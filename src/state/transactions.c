#include "state/transactions.h"

#include "base/map.h"
#include "base/text.h"

// A transaction so far. With no steps, it only holds the place of one that the program has begun
// and the rules have not.
struct path {
    VECTOR(struct txn_step) steps;
    u64_vector counters; // the first step's row holds the thread's totals at the last step
    uint64_t omitted;
    uint64_t last_thread; // a lane's key
    uint64_t last_serial;
    uint32_t depth;
    bool headless;
};

// One thread, under all its names.
struct lane {
    uint64_t key;
    thread_id thread;          // the one name that leads straight here
    VECTOR(struct path) paths; // those from `depth` on are spare memory
    size_t depth;
    uint16_t late_ps;
    bool has_detail;
    uint64_t totals[MAX_PROBE_COUNTERS];
    uint64_t unknown_serials[MAX_PROBE_COUNTERS]; // of the last hit at which each was not known
};

// Followed by its path's steps and counters.
struct suspension {
    struct suspension *older;
    struct suspension *newer;
    uint64_t token;
    uint32_t bytes;
    bool resumed;
    struct path path;
};

struct suspension_list {
    struct suspension *oldest;
    struct suspension *newest;
    size_t bytes;
};

enum {
    NAME_KNOWN = 1,
    NAME_BEGINS = 2,
    NAME_ENDS = 4,
    MAP_BYTES_PER_ENTRY = 48,
};

struct txn_assembler {
    const struct catalog *catalog;
    struct txn_rules rules;
    struct map lanes; // by key
    VECTOR(struct lane *) lanes_by_thread;
    VECTOR(uint8_t) name_marks;
    struct map suspensions; // by token
    struct suspension_list waiting;
    struct suspension_list resumed;
    uint64_t serial; // of hits
    uint64_t gap_serial;
    enum txn_fate gap_fate;
    uint64_t last_id;
};

struct txn_assembler *txn_assembler_create(const struct catalog *catalog, struct txn_rules rules)
{
    struct txn_assembler *assembler = NEW(struct txn_assembler);
    assembler->catalog = catalog;
    assembler->rules = rules;
    assembler->rules.counter_count = min_u64(rules.counter_count, MAX_PROBE_COUNTERS);
    return assembler;
}

static void lane_destroy(struct lane *lane)
{
    VECTOR_EACH(path, &lane->paths) {
        vector_free(&path->steps);
        vector_free(&path->counters);
    }
    vector_free(&lane->paths);
    free(lane);
}

void txn_assembler_destroy(struct txn_assembler *assembler)
{
    MAP_EACH(entry, &assembler->lanes)
        lane_destroy(entry->value.pointer);
    MAP_EACH(entry, &assembler->suspensions)
        free(entry->value.pointer);
    map_cleanup(&assembler->lanes);
    map_cleanup(&assembler->suspensions);
    vector_free(&assembler->lanes_by_thread);
    vector_free(&assembler->name_marks);
    free(assembler);
}

void txn_assembler_set_catalog(struct txn_assembler *assembler, const struct catalog *catalog)
{
    assembler->catalog = catalog;
    assembler->lanes_by_thread.count = assembler->name_marks.count = 0;
}

static uint64_t lane_key(const struct txn_assembler *assembler, thread_id id)
{
    const struct thread *thread = catalog_thread(assembler->catalog, id);
    return key_pair(thread->tid & INT32_MAX, thread->generation);
}

static void forget_name(struct txn_assembler *assembler, const struct lane *lane)
{
    if (lane->thread < assembler->lanes_by_thread.count &&
        assembler->lanes_by_thread.items[lane->thread] == lane)
        assembler->lanes_by_thread.items[lane->thread] = NULL;
}

static struct lane *find_lane(struct txn_assembler *assembler, thread_id id)
{
    uint64_t key = lane_key(assembler, id);
    union map_value *slot = map_put(&assembler->lanes, key);
    struct lane *lane = slot->pointer = slot->pointer ?: NEW(struct lane);
    forget_name(assembler, lane);
    lane->key = key;
    lane->thread = id;
    vector_extend(&assembler->lanes_by_thread, (size_t)id + 1);
    return assembler->lanes_by_thread.items[id] = lane;
}

static inline struct lane *lane_of(struct txn_assembler *assembler, thread_id id)
{
    if (LIKELY(id < assembler->lanes_by_thread.count && assembler->lanes_by_thread.items[id]))
        return assembler->lanes_by_thread.items[id];
    return find_lane(assembler, id);
}

// Tells of the path, and empties it. One that lacks both its ends is nothing to tell of.
static void conclude(struct txn_assembler *assembler, struct path *path, enum txn_fate fate)
{
    if (path->steps.count && (!path->headless || fate == TXN_WHOLE)) {
        struct transaction transaction = {
            .fate = path->headless ? TXN_HEADLESS : fate,
            .depth = path->depth,
            .steps = path->steps.items,
            .step_count = path->steps.count,
            .omitted = path->omitted,
            .counters = path->counters.items,
        };
        uint64_t end_ns = path->steps.items[path->steps.count - 1].time_ns;
        if (transaction.fate == TXN_WHOLE)
            transaction.id = assembler->last_id =
                max_u64(assembler->last_id + 1, excess_u64(end_ns, assembler->rules.origin_ns));
        assembler->rules.on_transaction(assembler->rules.context, &transaction);
    }
    path->steps.count = path->counters.count = path->omitted = 0;
    path->headless = false;
}

static struct path *push_path(struct txn_assembler *assembler, struct lane *lane)
{
    if (UNLIKELY(lane->depth == MAX_TXN_DEPTH)) {
        conclude(assembler, lane->paths.items, TXN_UNFINISHED);
        struct path spare = lane->paths.items[0];
        memmove(lane->paths.items, lane->paths.items + 1, --lane->depth * sizeof spare);
        lane->paths.items[lane->depth] = spare;
    }
    vector_extend(&lane->paths, lane->depth + 1);
    struct path *path = &lane->paths.items[lane->depth];
    path->depth = (uint32_t)lane->depth++;
    path->steps.count = path->counters.count = path->omitted = 0;
    path->headless = false;
    return path;
}

static void clear_lane(struct txn_assembler *assembler, struct lane *lane, enum txn_fate fate)
{
    while (lane->depth)
        conclude(assembler, &lane->paths.items[--lane->depth], fate);
    for (size_t i = 0; i < MAX_PROBE_COUNTERS; i++)
        lane->unknown_serials[i] = assembler->serial + 1;
    lane->has_detail = false;
    lane->late_ps = 0;
}

// Adds to the last step what the thread has counted since the path's last hit.
static uint16_t count_step(struct txn_assembler *assembler, const struct lane *lane,
                           struct path *path)
{
    size_t count = assembler->rules.counter_count;
    vector_extend(&path->counters, path->steps.count * count);
    uint64_t *before = path->counters.items;
    uint64_t *row = before + (path->steps.count - 1) * count;
    uint16_t known = 0;
    for (size_t i = 0; i < count; i++) {
        if (row != before && path->last_thread == lane->key &&
            lane->unknown_serials[i] <= path->last_serial) {
            row[i] += lane->totals[i] - before[i];
            known |= (uint16_t)BIT(i);
        }
        before[i] = lane->totals[i];
    }
    path->last_thread = lane->key;
    return known;
}

static inline void add_step(struct txn_assembler *assembler, const struct lane *lane,
                            struct path *path, const struct txn_step *step)
{
    uint16_t known = UINT16_MAX;
    if (UNLIKELY(path->steps.count == MAX_TXN_STEPS)) {
        known = path->steps.items[--path->steps.count].known_counters;
        path->omitted++;
    }
    vector_reserve(&path->steps, 1);
    struct txn_step *added = &path->steps.items[path->steps.count++];
    *added = *step;
    if (assembler->rules.counter_count)
        added->known_counters = known & count_step(assembler, lane, path);
    path->last_serial = assembler->serial;
}

static void list_add(struct suspension_list *list, struct suspension *suspension)
{
    suspension->older = list->newest;
    suspension->newer = NULL;
    *(list->newest ? &list->newest->newer : &list->oldest) = suspension;
    list->newest = suspension;
    list->bytes += suspension->bytes;
}

static void list_remove(struct suspension_list *list, const struct suspension *suspension)
{
    *(suspension->older ? &suspension->older->newer : &list->oldest) = suspension->newer;
    *(suspension->newer ? &suspension->newer->older : &list->newest) = suspension->older;
    list->bytes -= suspension->bytes;
}

static void drop_suspension(struct txn_assembler *assembler, struct suspension *suspension)
{
    list_remove(suspension->resumed ? &assembler->resumed : &assembler->waiting, suspension);
    bool before_gap = suspension->path.last_serial <= assembler->gap_serial;
    if (!suspension->resumed)
        conclude(assembler, &suspension->path, before_gap ? assembler->gap_fate : TXN_UNFINISHED);
    map_remove(&assembler->suspensions, suspension->token);
    free(suspension);
}

static void suspend(struct txn_assembler *assembler, struct path *path, uint64_t token)
{
    struct suspension *same = map_pointer(&assembler->suspensions, token);
    if (same)
        drop_suspension(assembler, same);
    size_t step_bytes = path->steps.count * sizeof(struct txn_step);
    size_t counter_bytes = path->counters.count * sizeof(uint64_t);
    size_t bytes = sizeof(struct suspension) + step_bytes + counter_bytes;
    struct suspension *suspension = memory_resize(NULL, 1, bytes);
    *suspension = (struct suspension){
        .token = token, .bytes = (uint32_t)bytes + MAP_BYTES_PER_ENTRY, .path = *path};
    struct path *copy = &suspension->path;
    copy->last_serial = assembler->serial;
    copy->steps.items = (struct txn_step *)(suspension + 1);
    copy->counters.items = (uint64_t *)(copy->steps.items + path->steps.count);
    if (step_bytes)
        memcpy(copy->steps.items, path->steps.items, step_bytes);
    if (counter_bytes)
        memcpy(copy->counters.items, path->counters.items, counter_bytes);
    map_put(&assembler->suspensions, token)->pointer = suspension;
    list_add(&assembler->waiting, suspension);
    if (assembler->waiting.bytes > MAX_WAITING_BYTES)
        drop_suspension(assembler, assembler->waiting.oldest);
}

static void resume(struct txn_assembler *assembler, struct path *path, uint64_t token)
{
    struct suspension *suspension = token ? map_pointer(&assembler->suspensions, token) : NULL;
    if (!suspension) {
        path->headless = true;
        return;
    }
    const struct path *from = &suspension->path;
    struct path own = *path;
    vector_reserve(&own.steps, from->steps.count);
    vector_reserve(&own.counters, from->counters.count);
    memcpy(own.steps.items, from->steps.items, from->steps.count * sizeof(struct txn_step));
    memcpy(own.counters.items, from->counters.items, from->counters.count * sizeof(uint64_t));
    own.steps.count = from->steps.count;
    own.counters.count = from->counters.count;
    *path = *from;
    path->steps = own.steps;
    path->counters = own.counters;

    list_remove(suspension->resumed ? &assembler->resumed : &assembler->waiting, suspension);
    suspension->resumed = true;
    list_add(&assembler->resumed, suspension);
    if (assembler->resumed.bytes > MAX_RESUMED_BYTES)
        drop_suspension(assembler, assembler->resumed.oldest);
}

static unsigned boundaries_of(struct txn_assembler *assembler, const struct txn_step *step)
{
    const struct txn_rules *rules = &assembler->rules;
    unsigned marks = (!rules->begin && step->role == PROBE_BEGIN ? NAME_BEGINS : 0U) |
                     (!rules->end && step->role == PROBE_END ? NAME_ENDS : 0U);
    if (LIKELY(!rules->begin && !rules->end))
        return marks;
    vector_extend(&assembler->name_marks, (size_t)step->name + 1);
    uint8_t *known = &assembler->name_marks.items[step->name];
    if (!*known) {
        const char *name = catalog_string(assembler->catalog, step->name);
        *known = NAME_KNOWN | (rules->begin && text_matches(rules->begin, name) ? NAME_BEGINS : 0) |
                 (rules->end && text_matches(rules->end, name) ? NAME_ENDS : 0);
    }
    return marks | (*known & (NAME_BEGINS | NAME_ENDS));
}

// Gives the hit to the innermost transaction that has begun.
static void continue_path(struct txn_assembler *assembler, struct lane *lane,
                          const struct txn_step *step, unsigned boundaries)
{
    for (size_t depth = lane->depth; depth--;) {
        struct path *path = &lane->paths.items[depth];
        if (!path->steps.count && !path->headless)
            continue;
        add_step(assembler, lane, path, step);
        if (boundaries & NAME_ENDS)
            conclude(assembler, path, TXN_WHOLE);
        return;
    }
    if (boundaries == NAME_ENDS)
        assembler->rules.on_transaction(
            assembler->rules.context,
            &(struct transaction){.fate = TXN_HEADLESS, .steps = step, .step_count = 1});
}

static void take_hit(struct txn_assembler *assembler, const struct event *event)
{
    struct lane *lane = lane_of(assembler, event->thread);
    uint64_t role = event->probe->role < PROBE_ROLE_COUNT ? event->probe->role : PROBE_POINT;
    struct txn_step step = {.time_ns = event->time_ns,
                            .name = (string_id)event->probe->name,
                            .thread = event->thread,
                            .late_ps = lane->late_ps,
                            .role = (uint8_t)role};
    uint64_t token = 0;
    if (event->kind == EVENT_PROBE_DATA && role >= PROBE_SUSPEND) {
        token = event->probe_data->a & INT64_MAX;
    } else if (event->kind == EVENT_PROBE_DATA) {
        step.data[0] = event->probe_data->a;
        step.data[1] = event->probe_data->b;
        step.has_data = true;
    }
    assembler->serial++;
    for (size_t i = 0; !lane->has_detail && i < assembler->rules.counter_count; i++)
        lane->unknown_serials[i] = assembler->serial;
    lane->has_detail = false;
    lane->late_ps = 0;

    unsigned boundaries = boundaries_of(assembler, &step);
    if (role == PROBE_BEGIN)
        push_path(assembler, lane);
    else if (role == PROBE_RESUME)
        resume(assembler, push_path(assembler, lane), token);
    if (boundaries != NAME_BEGINS)
        continue_path(assembler, lane, &step, boundaries);
    if (boundaries & NAME_BEGINS) {
        struct path *path =
            lane->depth ? &lane->paths.items[lane->depth - 1] : push_path(assembler, lane);
        conclude(assembler, path, TXN_UNFINISHED);
        add_step(assembler, lane, path, &step);
    }
    if (!lane->depth)
        return;
    struct path *innermost = &lane->paths.items[lane->depth - 1];
    if (token && role != PROBE_RESUME)
        suspend(assembler, innermost, token);
    else if (role == PROBE_END || role == PROBE_SUSPEND)
        conclude(assembler, innermost, TXN_UNFINISHED);
    lane->depth -= role == PROBE_END || role == PROBE_SUSPEND;
}

static void take_detail(struct txn_assembler *assembler, const struct event *event)
{
    struct lane *lane = lane_of(assembler, event->thread);
    const struct probe_detail_event *detail = event->probe_detail;
    lane->has_detail = true;
    lane->late_ps = (uint16_t)min_u64(detail->late_ps, 999);
    for (size_t i = 0; i < assembler->rules.counter_count; i++) {
        lane->totals[i] += detail->counters[i];
        if (!(detail->known & BIT(i)))
            lane->unknown_serials[i] = assembler->serial + 1;
    }
}

static void take_loss(struct txn_assembler *assembler, const struct event *event)
{
    const char *what = catalog_string(assembler->catalog, (string_id)event->loss->what);
    bool skipped = text_equals(what, LOSS_SKIPPED);
    if (event->thread && text_equals(what, LOSS_PROBES)) {
        clear_lane(assembler, lane_of(assembler, event->thread), TXN_LOST);
    } else if (skipped || text_equals(what, LOSS_DAMAGE) || text_equals(what, LOSS_PROBES)) {
        MAP_EACH(entry, &assembler->lanes)
            clear_lane(assembler, entry->value.pointer, skipped ? TXN_SKIPPED : TXN_LOST);
    } else {
        return;
    }
    // The resume of anything that is suspended may be among what is missing.
    assembler->gap_serial = assembler->serial;
    assembler->gap_fate = skipped ? TXN_SKIPPED : TXN_LOST;
}

static void end_thread(struct txn_assembler *assembler, thread_id thread)
{
    struct lane *lane = map_pointer(&assembler->lanes, lane_key(assembler, thread));
    if (!lane)
        return;
    clear_lane(assembler, lane, TXN_UNFINISHED);
    map_remove(&assembler->lanes, lane->key);
    forget_name(assembler, lane);
    lane_destroy(lane);
}

void txn_assembler_take(struct txn_assembler *assembler, const struct event *event)
{
    if (LIKELY(event->kind == EVENT_PROBE || event->kind == EVENT_PROBE_DATA))
        take_hit(assembler, event);
    else if (event->kind == EVENT_PROBE_DETAIL)
        take_detail(assembler, event);
    else if (event->kind == EVENT_LOSS)
        take_loss(assembler, event);
    else if (event->kind == EVENT_THREAD_END || event->kind == EVENT_EXEC)
        end_thread(assembler, event->thread);
}

void txn_assembler_finish(struct txn_assembler *assembler)
{
    MAP_EACH(entry, &assembler->lanes)
        clear_lane(assembler, entry->value.pointer, TXN_UNFINISHED);
    while (assembler->waiting.oldest)
        drop_suspension(assembler, assembler->waiting.oldest);
}

static uint64_t earlier_beginning(const struct path *path, uint64_t since_ns, uint64_t earliest_ns)
{
    bool counts = path->steps.count && !path->headless && path->steps.items->time_ns >= since_ns;
    return counts ? min_u64(earliest_ns, path->steps.items->time_ns) : earliest_ns;
}

uint64_t txn_assembler_earliest_open(const struct txn_assembler *assembler, uint64_t since_ns)
{
    uint64_t earliest_ns = UINT64_MAX;
    MAP_EACH(entry, &assembler->lanes) {
        const struct lane *lane = entry->value.pointer;
        for (size_t i = 0; i < lane->depth; i++)
            earliest_ns = earlier_beginning(&lane->paths.items[i], since_ns, earliest_ns);
    }
    for (const struct suspension *each = assembler->waiting.oldest; each; each = each->newer)
        earliest_ns = earlier_beginning(&each->path, since_ns, earliest_ns);
    return earliest_ns;
}
