#include "analysis/heap/collected.h"

void collected_history_add(struct collected_history *history, const struct catalog *catalog,
                           const struct event *event, bool has_begun)
{
    const struct collected_heap_event *look = event->collected_heap;
    uint64_t *size = &map_put(&history->sizes, catalog_thread(catalog, event->thread)->pid)->number;
    history->now_bytes += look->size_bytes - *size;
    *size = look->size_bytes;
    history->greatest_bytes = max_u64(has_begun ? history->greatest_bytes : 0, history->now_bytes);
    if (look->size_bytes || !has_begun)
        history->last_bytes = history->now_bytes;
    if (look->runtime && !u64_vector_contains(&history->runtimes, look->runtime))
        vector_push(&history->runtimes, look->runtime);
}

void collected_history_warn(const struct collected_history *history,
                            const struct analysis_context *context)
{
    size_t count = history->runtimes.count;
    if (!count)
        return;
    SCOPED(buffer) struct buffer text = {0};
    buffer_format(&text, "The collected heap%s of ", count > 1 ? "s" : "");
    for (size_t i = 0; i < count; i++) {
        const char *separator = i + 1 == count ? " and " : ", ";
        buffer_format(&text, "%s%s", i ? separator : "",
                      catalog_string(context->catalog, (string_id)history->runtimes.items[i]));
    }
    if (history->greatest_bytes)
        buffer_format(&text, " had up to %s in use, and %s when last seen.",
                      size_text(history->greatest_bytes).text, size_text(history->last_bytes).text);
    else
        buffer_append_text(&text, " had a size that sonde could not read.");
    quality_warn(context->quality,
                 "%s --heap does not see the objects in a collected heap, so the figures below are "
                 "only of native allocations and mappings.",
                 buffer_text(&text));
}

void collected_history_cleanup(struct collected_history *history)
{
    map_cleanup(&history->sizes);
    vector_free(&history->runtimes);
}
