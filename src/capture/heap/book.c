#include "capture/heap/book.h"

#include "base/clock.h"

#define TICK_NS MILLISECONDS(1)

void book_start(struct book *book, struct writer *writer)
{
    book->writer = writer;
    book->stream = writer_add_stream(writer);
    book->repeats = writer_allow_repeats(writer, book->stream);
    book->written = NEW_ARRAY(struct written_event, BIT(WRITTEN_EVENT_BITS));
    book->time_ns = clock_now_ns();
    book->tick_ns = book->settings->has_precise_times ? 1 : TICK_NS;
}

void book_cleanup(struct book *book)
{
    map_cleanup(&book->holdings);
    free(book->written);
}

void book_emit(struct book *book, enum event_kind kind, thread_id thread, const void *values)
{
    writer_emit(book->writer, book->stream, schema_of(kind), book->time_ns, thread, values);
}

struct holdings *book_open(struct book *book, uint32_t pid, struct tracker *tracker)
{
    union map_value *slot = map_put(&book->holdings, pid);
    struct holdings *holdings = slot->pointer = slot->pointer ?: NEW(struct holdings);
    holdings->pid = pid;
    holdings->tracker = tracker;
    holdings->feed_count++;
    return holdings;
}

static inline double bytes_of(const struct book *book, const struct heap_block *block)
{
    uint64_t interval_bytes = book->settings->interval_bytes;
    double bytes = (double)(int64_t)block->size_bytes;
    return interval_bytes ? bytes * heap_sample_weight(block->size_bytes, interval_bytes) : bytes;
}

static void emit_alike(struct book *book, const struct heap_block *like, uint64_t count,
                       uint64_t age_ns, enum heap_fate fate)
{
    book_emit(book, EVENT_HEAP_BLOCKS, like->thread,
              &(struct heap_blocks_event){like->stack, like->size_bytes, age_ns, count, fate});
}

static void emit_region(struct book *book, const struct region *region, enum heap_fate fate)
{
    book_emit(book, EVENT_HEAP_MAPPING, region->thread,
              &(struct heap_mapping_event){region->stack, region->end - region->start,
                                           region->is_file, fate});
}

static void emit_all(struct book *book, const struct holdings *holdings, enum heap_fate fate)
{
    SCOPED(pool) struct pool kinds;
    pool_init(&kinds, sizeof(struct heap_block));
    SCOPED(vector)
    VECTOR(struct {
        uint64_t count;
        double age_ns;
    }) sums = {0};
    BLOCK_EACH(block, &holdings->blocks) {
        struct heap_block kind = {1, block->size_bytes, 0, block->stack, block->thread};
        uint32_t id = pool_intern(&kinds, &kind);
        vector_extend(&sums, (size_t)id + 1);
        sums.items[id].count++;
        sums.items[id].age_ns += (double)(book->time_ns - block->born_ns);
    }
    for (uint32_t id = 1; id < sums.count; id++)
        emit_alike(book, pool_get(&kinds, id), sums.items[id].count,
                   (uint64_t)(sums.items[id].age_ns / (double)sums.items[id].count), fate);
    VECTOR_EACH(region, &holdings->regions)
        emit_region(book, region, fate);
}

void book_close(struct book *book, struct holdings *holdings, enum heap_fate fate)
{
    if (--holdings->feed_count)
        return;
    if (fate == HEAP_RESTATED) {

        book_look(book, holdings);
    } else {
        emit_all(book, holdings, fate);
        if (holdings->last_look.anonymous_bytes)
            book_emit(book, EVENT_MEMORY_USAGE, holdings->thread, &(struct memory_usage_event){0});
    }
    map_remove(&book->holdings, holdings->pid);
    block_table_cleanup(&holdings->blocks);
    map_cleanup(&holdings->large_blocks);
    vector_free(&holdings->regions);
    free(holdings);
}

static inline void forget(struct book *book, struct holdings *holdings,
                          const struct heap_block *block)
{
    holdings->live_bytes -= bytes_of(book, block);
    if (UNLIKELY(block->size_bytes >= LARGE_BLOCK_BYTES))
        map_remove(&holdings->large_blocks, block->address);
}

// Inlined, a new block is never built on the stack, and copying it from there stalls.
__attribute__((always_inline)) static inline void
insert(struct book *book, struct holdings *holdings, const struct heap_block *block)
{
    struct heap_block *slot = block_table_put(&holdings->blocks, block->address);
    if (UNLIKELY(slot->address)) {
        emit_alike(book, slot, 1, book->time_ns - slot->born_ns, HEAP_DROPPED);
        forget(book, holdings, slot);
    }
    *slot = *block;
    holdings->live_bytes += bytes_of(book, block);
    if (UNLIKELY(block->size_bytes >= LARGE_BLOCK_BYTES))
        map_put(&holdings->large_blocks, block->address)->number = block->size_bytes;
}

// False if the event has to be emitted.
static inline bool repeat(struct book *book, const struct heap_block *block, uint64_t ending)
{
    uint64_t owner = key_pair(block->thread, block->stack);
    uint64_t hash = owner * UINT64_C(0x9e3779b97f4a7c15) +
                    block->size_bytes * UINT64_C(0xbf58476d1ce4e5b9) +
                    ending * UINT64_C(0x94d049bb133111eb);
    struct written_event *known = &book->written[hash >> (64 - WRITTEN_EVENT_BITS)];
    bool is_same = !((known->owner ^ owner) | (known->size_bytes ^ block->size_bytes) |
                     (known->ending ^ ending));
    if (LIKELY(is_same && repeats_add(book->repeats, known->mark, book->time_ns)))
        return true;
    *known = (struct written_event){owner, block->size_bytes, ending,
                                    repeats_renew(book->repeats, is_same ? known->mark : 0)};
    return false;
}

void book_allocate(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
                   uint64_t address, uint64_t size_bytes, struct block_owner owner)
{
    if (UNLIKELY(address - 1 >= UINT64_MAX - 1 || size_bytes > INT64_MAX))
        return;
    const struct heap_block block = {address, size_bytes, book->time_ns, owner.stack, owner.thread};
    insert(book, holdings, &block);
    holdings->thread = block.thread;
    thread->last_address = block.address;
    book->source->event_count++;
    if (!repeat(book, &block, 0))
        book_emit(book, EVENT_HEAP_ALLOC, block.thread,
                  &(struct heap_alloc_event){block.stack, block.size_bytes});
}

static inline void emit_free(struct book *book, const struct heap_block *block, uint64_t traits)
{
    uint64_t age_ns = book->time_ns - block->born_ns;
    if (!repeat(book, block, age_ns << 3 | traits << 1 | 1))
        book_emit(book, EVENT_HEAP_FREE, block->thread,
                  &(struct heap_free_event){block->stack, block->size_bytes, age_ns, traits});
}

static bool is_same_thread(const struct book *book, thread_id left, thread_id right)
{
    const struct catalog *catalog = writer_catalog(book->writer);
    return catalog_thread(catalog, left)->tid == catalog_thread(catalog, right)->tid;
}

bool book_free(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
               thread_id id, uint64_t address, bool may_be_temporary, bool is_tentative)
{
    struct heap_block *block = block_table_find(&holdings->blocks, address);
    if (!block)
        return false;
    uint64_t traits = 0;
    if (UNLIKELY(block->thread != id) && !is_same_thread(book, block->thread, id))
        traits = FREED_BY_OTHER_THREAD;
    else if (may_be_temporary && thread->last_address == address)
        traits = FREED_AS_TEMPORARY;
    if (is_tentative) {
        book_settle(book, holdings, thread, true);
        thread->moving = *block;
        thread->moving_traits = traits;
    } else {
        emit_free(book, block, traits);
    }
    forget(book, holdings, block);
    block_table_remove(&holdings->blocks, block);
    return true;
}

static void add_region(struct holdings *holdings, struct region region)
{
    region_vector *regions = &holdings->regions;
    size_t at = vector_rank(regions, region.start);
    vector_reserve(regions, 1);
    memmove(regions->items + at + 1, regions->items + at, (regions->count++ - at) * sizeof region);
    regions->items[at] = region;
}

void book_unmap(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
                uint64_t start, uint64_t end)
{
    region_vector *regions = &holdings->regions;
    for (size_t after; end > start && (after = vector_rank(regions, end - 1)) &&
                       regions->items[after - 1].end > start;) {
        struct region whole = regions->items[after - 1];
        memmove(regions->items + after - 1, regions->items + after,
                (regions->count-- - after) * sizeof whole);
        struct region cut = whole;
        cut.start = max_u64(whole.start, start);
        cut.end = min_u64(whole.end, end);
        if (thread)
            vector_push(&thread->moving_regions, cut);
        else
            emit_region(book, &cut, HEAP_DROPPED);
        if (whole.start < start)
            add_region(holdings, (struct region){whole.start, start, whole.stack, whole.thread,
                                                 whole.is_file});
        if (whole.end > end)
            add_region(holdings,
                       (struct region){end, whole.end, whole.stack, whole.thread, whole.is_file});
    }
}

void book_map(struct book *book, struct holdings *holdings, struct region region)
{
    if (region.end <= region.start)
        return;
    book_unmap(book, holdings, NULL, region.start, region.end);
    add_region(holdings, region);
    holdings->thread = region.thread;
    emit_region(book, &region, HEAP_NEW_MAPPING);
}

void book_settle(struct book *book, struct holdings *holdings, struct allocating_thread *thread,
                 bool took_place)
{
    if (thread->moving.address && took_place)
        emit_free(book, &thread->moving, thread->moving_traits);
    else if (thread->moving.address)
        insert(book, holdings, &thread->moving);
    thread->moving.address = 0;
    VECTOR_EACH(region, &thread->moving_regions) {
        if (took_place) {
            emit_region(book, region, HEAP_DROPPED);
        } else {
            book_unmap(book, holdings, NULL, region->start, region->end);
            add_region(holdings, *region);
        }
    }
    if (thread->moving_regions.items)
        vector_free(&thread->moving_regions);
}

void book_checkpoint(struct book *book, struct carrier *carrier)
{
    MAP_EACH(entry, &book->holdings) {
        struct holdings *holdings = entry->value.pointer;
        carrier_move(carrier, holdings->tracker, &(stack_id){0}, &holdings->thread);
        BLOCK_EACH(block, &holdings->blocks)
            carrier_move(carrier, holdings->tracker, &block->stack, &block->thread);
        VECTOR_EACH(region, &holdings->regions)
            carrier_move(carrier, holdings->tracker, &region->stack, &region->thread);
        emit_all(book, holdings, HEAP_RESTATED);
        holdings->must_look = true;
    }
}

void book_carry_thread(struct book *book, struct carrier *carrier, const struct holdings *holdings,
                       struct allocating_thread *thread)
{
    struct heap_block *block = &thread->moving;
    if (block->address) {
        carrier_move(carrier, holdings->tracker, &block->stack, &block->thread);
        emit_alike(book, block, 1, book->time_ns - block->born_ns, HEAP_RESTATED);
    }
    VECTOR_EACH(region, &thread->moving_regions) {
        carrier_move(carrier, holdings->tracker, &region->stack, &region->thread);
        emit_region(book, region, HEAP_RESTATED);
    }
}
