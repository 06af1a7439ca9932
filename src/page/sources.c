#include "page/sources.h"

#include "analysis/source_file.h"
#include "base/text.h"

enum {
    CONTEXT_LINES = 6,
    MAX_LINE_BYTES = 300
};
#define MAX_TEXT_BYTES MIB(8)

// `keys` are a file and a line, in order, and all of one file.
static void write_file(const struct analysis_context *context, const uint64_t *keys, size_t count,
                       struct json *json, size_t *room)
{
    string_id id = (string_id)(keys[0] >> 32);
    SCOPED(memory)
    char *path =
        source_path_map(&context->options->source_maps, catalog_string(context->catalog, id));
    SCOPED(source_file) struct source_file file = {0};
    SCOPED(error) struct error *error = *room ? source_file_read(&file, path) : NULL;
    bool is_read = *room && !error;
    json_begin_object(json, NULL);
    json_number_member(json, "id", id);
    json_text_member(json, "path", path);
    json_text_member(json, "problem", error ? error->message : "");
    json_number_member(json, "changed",
                       is_read && (file.modified_unix_ns >
                                       info_number(context->info, "start_unix_ns", UINT64_MAX) ||
                                   (uint32_t)keys[count - 1] > file.lines.count));
    json_begin_array(json, "lines");
    uint64_t next = 1;
    for (size_t i = 0; i < count && is_read; i++) {
        uint64_t line = (uint32_t)keys[i];
        next = max_u64(next, excess_u64(line, CONTEXT_LINES));
        for (; next <= min_u64(line + CONTEXT_LINES, file.lines.count) && *room; next++) {
            const char *text = source_file_line(&file, next);
            SCOPED(memory) char *kept = string_copy_part(text, strnlen(text, MAX_LINE_BYTES));
            *room = excess_u64(*room, strlen(kept) + 1);
            json_begin_array(json, NULL);
            json_number(json, next);
            json_text(json, kept);
            json_end_array(json);
        }
    }
    json_end_array(json);
    json_number_member(json, "thinned", !*room);
    json_end_object(json);
}

void page_sources_write(const struct page_stacks *stacks, struct document *document)
{
    SCOPED(vector) u64_vector keys = {0};
    for (uint32_t id = 1; id < stacks->sites.count; id++) {
        const struct page_site *site = pool_get(&stacks->sites, id);
        if (site->line)
            vector_push(&keys, key_pair(site->file, (uint32_t)site->line));
    }
    vector_sort(&keys, compare_leading_u64);
    SCOPED(json) struct json json;
    json_init(&json);
    json_begin_array(&json, NULL);
    size_t room = MAX_TEXT_BYTES;
    for (size_t first = 0, end = 0; first < keys.count; first = end) {
        while (end < keys.count && keys.items[end] >> 32 == keys.items[first] >> 32)
            end++;
        write_file(stacks->context, keys.items + first, end - first, &json, &room);
    }
    json_end_array(&json);
    document_add_json(document, "sources", &json);
}
