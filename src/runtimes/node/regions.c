#include "runtimes/node/regions.h"

#include "base/clock.h"
#include "runtimes/node/heaps.h"

enum {
    MAX_KEPT_PAGES = 1 << 16,
    COMPARED_BYTES = 256,
};

#define LOOK_AGAIN_NS SECONDS(1)

struct page {
    struct v8_region region;
    uint64_t looked_ns;
};

void v8_regions_cleanup(struct v8_regions *regions)
{
    MAP_EACH(entry, &regions->pages)
        free(entry->value.pointer);
    map_cleanup(&regions->pages);
}

// A copy of the builtins starts a page.
static struct v8_region look_at_page(const struct v8_objects *objects, uint64_t page)
{
    if (v8_is_code_page(objects, page))
        return (struct v8_region){V8_CODE_PAGE, page, page + V8_PAGE_BYTES};
    const struct buffer *builtins = &objects->file->builtins;
    uint8_t code[COMPARED_BYTES];
    // Padding proves nothing.
    bool has_code = target_read(objects->memory, page, code, sizeof code) &&
                    memcmp(code, code + 1, sizeof code - 1) != 0;
    for (uint64_t at = 0; has_code && at + sizeof code <= builtins->count;
         at += V8_BUILTINS_ALIGNMENT) {
        if (memcmp(code, builtins->items + at, sizeof code) == 0)
            return (struct v8_region){V8_BUILTINS, page - at, page - at + builtins->count};
    }
    return (struct v8_region){V8_ELSEWHERE, page, page + V8_PAGE_BYTES};
}

struct v8_region v8_region_known(const struct v8_regions *regions, uint64_t address)
{
    size_t size = regions->objects->file->builtins.count;
    if (address - regions->builtins < size)
        return (struct v8_region){V8_BUILTINS, regions->builtins, regions->builtins + size};
    const struct page *page = map_pointer(&regions->pages, address / V8_PAGE_BYTES);
    return page && address < page->region.end ? page->region : (struct v8_region){0};
}

struct v8_region v8_region_find(struct v8_regions *regions, uint64_t address, uint64_t time_ns)
{
    const struct v8_objects *objects = regions->objects;
    if (address - regions->builtins < objects->file->builtins.count)
        return v8_region_known(regions, address);
    if (regions->pages.count > MAX_KEPT_PAGES)
        v8_regions_cleanup(regions);
    union map_value *slot = map_put(&regions->pages, address / V8_PAGE_BYTES);
    struct page *page = slot->pointer = slot->pointer ?: NEW(struct page);
    time_ns = time_ns ?: clock_now_ns();
    if (!page->looked_ns || time_ns > page->looked_ns + LOOK_AGAIN_NS) {
        struct v8_region found = look_at_page(objects, address & -V8_PAGE_BYTES);
        // Samples in memory that has gone since are from when it was there.
        if (found.kind || !page->region.kind || target_word(objects->memory, address))
            page->region = found;
        page->looked_ns = time_ns;
    }
    return v8_region_known(regions, address);
}
