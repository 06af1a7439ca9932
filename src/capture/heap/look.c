// Sets what a process holds beside what it has resident. See the kernel's pagemap.rst.
#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/heap/book.h"

#define MIN_LOOK_INTERVAL_NS MILLISECONDS(10)
// A reservation larger than this is taken to be untouched, and what it does hold is unexplained.
#define MAX_EXAMINED_BYTES MIB(4096)
#define PAGE_IS_BACKED (BIT(63) | BIT(62)) // present, or in swap
enum {
    REST_FACTOR = 150,
    SAMPLING_REST_FACTOR = 500,
    GAP_REST_FACTOR = 400,
    PAGEMAP_BATCH = 4096,
};

struct look {
    int pagemap;
    uint64_t page_bytes;
    struct map untouched; // bytes, by stack and thread
};

// Counts only whole pages. An unreadable map gives 0.
static uint64_t untouched_bytes(const struct look *look, uint64_t start, uint64_t size)
{
    if (size > MAX_EXAMINED_BYTES)
        return size;
    uint64_t pages = 0;
    uint64_t end = (start + size) / look->page_bytes;
    for (uint64_t page = (start + look->page_bytes - 1) / look->page_bytes; page < end;) {
        uint64_t entries[PAGEMAP_BATCH];
        ssize_t got =
            pread(look->pagemap, entries, min_u64(end - page, PAGEMAP_BATCH) * sizeof *entries,
                  (off_t)(page * sizeof *entries));
        if (got < (ssize_t)sizeof *entries)
            break;
        for (size_t i = 0; i < (size_t)got / sizeof *entries; i++, page++)
            pages += !(entries[i] & PAGE_IS_BACKED);
    }
    return pages * look->page_bytes;
}

static void emit_untouched(struct book *book, struct look *look, bool is_mapping)
{
    MAP_EACH(entry, &look->untouched) {
        uint64_t key = map_entry_key(entry);
        if (entry->value.number)
            book_emit(book, EVENT_HEAP_UNTOUCHED, (thread_id)key,
                      &(struct heap_untouched_event){key >> 32, entry->value.number, is_mapping});
    }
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

static void look_at(struct book *book, struct holdings *holdings, bool only_if_changed)
{
    SCOPED(memory)
    char *status = holdings->thread ? file_text("/proc/%u/status", holdings->pid) : NULL;
    struct memory_usage_event *last = &holdings->last_look;
    struct memory_usage_event usage = {
        .anonymous_bytes = status_bytes(status ?: "", "RssAnon"),
        .file_bytes = status_bytes(status ?: "", "RssFile"),
        .live_bytes = holdings->live_bytes > 0 ? (uint64_t)holdings->live_bytes : 0,
        .gap_bytes = last->gap_bytes,
    };
    uint64_t now_ns = clock_now_ns();
    bool count_is_due = !only_if_changed || now_ns >= holdings->next_gap_count_ns;
    if (!usage.anonymous_bytes ||
        (only_if_changed && !holdings->must_look && !(holdings->has_stale_gaps && count_is_due) &&
         is_near(usage.anonymous_bytes, last->anonymous_bytes) &&
         is_near(usage.file_bytes, last->file_bytes) &&
         is_near(usage.live_bytes, last->live_bytes)))
        return;

    SCOPED(memory) char *path = string_format("/proc/%u/pagemap", holdings->pid);
    SCOPED(fd) int pagemap = open(path, O_RDONLY | O_CLOEXEC);
    struct look look = {pagemap, (uint64_t)getpagesize()};
    MAP_EACH(entry, &holdings->large_blocks) {
        const struct heap_block *block = block_table_find(&holdings->blocks, map_entry_key(entry));
        uint64_t bytes = untouched_bytes(&look, block->address, block->size_bytes);
        map_put(&look.untouched, key_pair(block->stack, block->thread))->number += bytes;
        usage.untouched_bytes += bytes;
    }
    emit_untouched(book, &look, false);
    map_cleanup(&look.untouched);
    VECTOR_EACH(region, &holdings->regions) {
        if (region->is_file)
            continue;
        uint64_t bytes = untouched_bytes(&look, region->start, region->end - region->start);
        map_put(&look.untouched, key_pair(region->stack, region->thread))->number += bytes;
        usage.mapped_bytes += region->end - region->start - bytes;
    }
    emit_untouched(book, &look, true);
    map_cleanup(&look.untouched);

    if (!book->settings->interval_bytes && count_is_due) {
        uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        usage.gap_bytes = count_gap_bytes(holdings, look.page_bytes);
        spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - spent_ns;
        holdings->next_gap_count_ns = now_ns + spent_ns * GAP_REST_FACTOR;
    }
    holdings->has_stale_gaps = !book->settings->interval_bytes && !count_is_due;
    holdings->must_look = false;
    *last = usage;
    book_emit(book, EVENT_MEMORY_USAGE, holdings->thread, &usage);
}

void book_look(struct book *book, struct holdings *holdings)
{
    look_at(book, holdings, false);
}

void book_look_if_due(struct book *book)
{
    uint64_t now_ns = clock_now_ns();
    if (now_ns < book->next_look_ns)
        return;
    uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    MAP_EACH(entry, &book->holdings)
        look_at(book, entry->value.pointer, true);
    spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - spent_ns;
    uint64_t rest_factor = book->settings->interval_bytes ? SAMPLING_REST_FACTOR : REST_FACTOR;
    book->next_look_ns = now_ns + max_u64(spent_ns * rest_factor, MIN_LOOK_INTERVAL_NS);
}
