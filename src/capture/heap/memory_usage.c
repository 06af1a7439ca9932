// Measures a process's resident memory, and says how much of it the live blocks and mappings
// explain.
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/heap/live_blocks.h"
#include "capture/heap/residence.h"

#define MIN_MEASURE_INTERVAL_NS MILLISECONDS(10)
enum {
    REST_FACTOR = 150,
    SAMPLING_REST_FACTOR = 500,
    GAP_REST_FACTOR = 400,
};

// `untouched` has bytes by stack and thread.
static void emit_untouched(struct live_blocks *live, const struct map *untouched, bool is_mapping)
{
    MAP_EACH(entry, untouched) {
        uint64_t key = map_entry_key(entry);
        if (entry->value.number)
            live_blocks_emit(
                live, EVENT_HEAP_UNTOUCHED, (thread_id)key,
                &(struct heap_untouched_event){key >> 32, entry->value.number, is_mapping});
    }
}

static void look_at_blocks(struct live_blocks *live, const struct holdings *holdings,
                           struct residence_reader *reader, struct memory_usage_event *usage)
{
    SCOPED(map) struct map untouched = {0};
    MAP_EACH(entry, &holdings->large_blocks) {
        const struct heap_block *block = block_table_find(&holdings->blocks, map_entry_key(entry));
        uint64_t bytes = residence_read(reader, block->address, block->size_bytes).untouched_bytes;
        map_put(&untouched, key_pair(block->stack, block->thread))->number += bytes;
        usage->untouched_bytes += bytes;
    }
    emit_untouched(live, &untouched, false);
}

// Call it after look_at_blocks(). `huge_bytes` are those of hugetlbfs, which RssAnon leaves out.
static void look_at_mappings(struct live_blocks *live, const struct holdings *holdings,
                             struct residence_reader *reader, uint64_t huge_bytes,
                             struct memory_usage_event *usage)
{
    SCOPED(map) struct map untouched = {0};
    uint64_t own_bytes = 0;
    uint64_t other_bytes = 0;
    VECTOR_EACH(region, &holdings->regions) {
        if (region->is_file)
            continue;
        struct residence found = residence_read(reader, region->start, region->end - region->start);
        map_put(&untouched, key_pair(region->stack, region->thread))->number +=
            found.untouched_bytes;
        own_bytes += found.own_bytes;
        other_bytes += found.other_bytes;
        usage->shared_bytes += found.shared_bytes;
    }
    emit_untouched(live, &untouched, true);
    // The other pages may not be resident, so they get only what the blocks leave over.
    own_bytes = excess_u64(own_bytes, huge_bytes);
    uint64_t sure_bytes = own_bytes + excess_u64(usage->live_bytes, usage->untouched_bytes);
    usage->mapped_bytes =
        own_bytes + min_u64(other_bytes, excess_u64(usage->anonymous_bytes, sure_bytes));
}

// The map has a bit for each page. Returns whether it was clear.
static bool mark_page(struct map *pages, uint64_t page)
{
    uint64_t *bits = &map_put(pages, page / 64)->number;
    bool is_new = !(*bits & BIT(page % 64));
    *bits |= BIT(page % 64);
    return is_new;
}

// A page with one live block on it cannot be given back.
static uint64_t count_gap_bytes(const struct holdings *holdings, uint64_t page_bytes)
{
    SCOPED(map) struct map pages = {0};
    uint64_t held_bytes = 0;
    uint64_t page_count = 0;
    int page_bits = __builtin_ctzll(page_bytes);
    BLOCK_EACH(block, &holdings->blocks) {
        if (block->size_bytes >= LARGE_BLOCK_BYTES || !block->size_bytes)
            continue;
        uint64_t first = block->address >> page_bits;
        uint64_t last = (block->address + block->size_bytes - 1) >> page_bits;
        page_count += mark_page(&pages, first);
        if (last > first)
            page_count += mark_page(&pages, last) + (last - first - 1);
        held_bytes += block->size_bytes;
    }
    return excess_u64(page_count * page_bytes, held_bytes);
}

static uint64_t status_bytes(const char *status, const char *key)
{
    SCOPED(memory) char *kib = text_field(status, key);
    return KIB(strtoull(kib ?: "0", NULL, 10));
}

static bool is_near(uint64_t left, uint64_t right)
{
    return max_u64(left, right) - min_u64(left, right) <= left / 256;
}

static void measure(struct live_blocks *live, struct holdings *holdings, bool only_if_changed)
{
    SCOPED(memory)
    char *status = holdings->thread && !holdings->is_shutting_down
                       ? file_text("/proc/%u/status", holdings->pid)
                       : NULL;
    struct memory_usage_event *last = &holdings->last_usage;
    struct memory_usage_event usage = {
        .anonymous_bytes = status_bytes(status ?: "", "RssAnon"),
        .file_bytes = status_bytes(status ?: "", "RssFile"),
        .live_bytes = holdings->live_bytes > 0 ? (uint64_t)holdings->live_bytes : 0,
        .gap_bytes = last->gap_bytes,
    };
    uint64_t shared_memory_bytes = status_bytes(status ?: "", "RssShmem");
    uint64_t now_ns = clock_now_ns();
    bool count_is_due = !only_if_changed || now_ns >= holdings->next_gap_count_ns;
    if (!usage.anonymous_bytes ||
        (only_if_changed && !holdings->must_measure &&
         !(holdings->has_stale_gaps && count_is_due) &&
         is_near(usage.anonymous_bytes, last->anonymous_bytes) &&
         is_near(usage.file_bytes, last->file_bytes) &&
         is_near(shared_memory_bytes, holdings->last_shared_memory_bytes) &&
         is_near(usage.live_bytes, last->live_bytes)))
        return;

    SCOPED(residence_reader) struct residence_reader reader = residence_reader_open(holdings->pid);
    look_at_blocks(live, holdings, &reader, &usage);
    look_at_mappings(live, holdings, &reader, status_bytes(status ?: "", "HugetlbPages"), &usage);
    holdings->last_shared_memory_bytes = shared_memory_bytes;

    if (!live->settings->interval_bytes && count_is_due) {
        uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        usage.gap_bytes = count_gap_bytes(holdings, (uint64_t)getpagesize());
        spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - spent_ns;
        holdings->next_gap_count_ns = now_ns + spent_ns * GAP_REST_FACTOR;
    }
    holdings->has_stale_gaps = !live->settings->interval_bytes && !count_is_due;
    holdings->must_measure = false;
    *last = usage;
    live_blocks_emit(live, EVENT_MEMORY_USAGE, holdings->thread, &usage);
}

void live_blocks_measure(struct live_blocks *live, struct holdings *holdings)
{
    measure(live, holdings, false);
}

void live_blocks_measure_if_due(struct live_blocks *live)
{
    uint64_t now_ns = clock_now_ns();
    if (now_ns < live->next_measure_ns)
        return;
    uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    MAP_EACH(entry, &live->holdings)
        measure(live, entry->value.pointer, true);
    spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - spent_ns;
    uint64_t rest_factor = live->settings->interval_bytes ? SAMPLING_REST_FACTOR : REST_FACTOR;
    live->next_measure_ns = now_ns + max_u64(spent_ns * rest_factor, MIN_MEASURE_INTERVAL_NS);
}
