#include "page/sources.h"

#include <unistd.h>

#include "analysis/source_file.h"
#include "base/child.h"
#include "base/text.h"
#include "read/source_paths.h"
#include "store/recording.h"

enum {
    CONTEXT_LINES = 6,
    MAX_LINE_BYTES = 300
};
#define MAX_TEXT_BYTES MIB(8)

// Not those of Python or JavaScript, in which settings and their secrets are written too.
#define SOURCE_SUFFIXES                                                                            \
    "c,h,cc,cpp,cxx,C,hh,hpp,hxx,inc,inl,ipp,tcc,cu,s,S,asm,m,mm,rs,go,zig,d,f,f90,F90,adb,ml,hs," \
    "swift,y,l,pyx,java"

static bool is_own_recording(const struct analysis_context *context)
{
    SCOPED(memory) char *key = account_user_key();
    uid_t owner = recording_file_owner(context->reading->recording);
    return (owner == account_user_id() || owner == geteuid() || owner == 0) &&
           text_equals(info_get(context->info, INFO_USER_KEY) ?: "", key);
}

// `path` is `recorded` after --source-map.
static struct error *read_if_allowed(const struct analysis_context *context, const char *recorded,
                                     const char *path, bool is_own, struct source_file *file)
{
    if (context->options->embeds_any_source)
        return source_file_read(file, path);
    bool is_mapped = source_path_is_inside_map(&context->options->source_maps, recorded);
    if (!is_own && !is_mapped)
        return error_new("%s without --embed-source, since you did not record this profile here",
                         path);
    TRY(source_file_read(file, path));
    const char *dot = strrchr(path, '.') ?: ".";
    if (file->is_private &&
        (file->owner != account_user_id() || !text_list_contains(SOURCE_SUFFIXES, dot + 1)))
        return error_new(
            "%s without --embed-source, since it is private and may not be your source code", path);
    return NULL;
}

// "" if there is no error. The caller frees it.
static char *describe_problem(const char *path, const struct error *error)
{
    if (!error)
        return string_copy("");
    return source_path_is_stand_in(path)
               ? string_format("%s is no file, so its lines have no text.", path)
               : string_format("Cannot show %s. %s", error->message, source_path_advice(path));
}

// `keys` are a file and a line, in order, and all of one file.
static void write_file(const struct analysis_context *context, const uint64_t *keys, size_t count,
                       bool is_own, struct json *json, size_t *room)
{
    string_id id = (string_id)(keys[0] >> 32);
    const char *recorded = catalog_string(context->catalog, id);
    SCOPED(memory) char *path = source_path_find(&context->options->source_maps, recorded);
    SCOPED(source_file) struct source_file file = {0};
    SCOPED(error)
    struct error *error = *room ? read_if_allowed(context, recorded, path, is_own, &file) : NULL;
    bool is_read = *room && !error;
    json_begin_object(json, NULL);
    json_number_member(json, "id", id);
    json_text_member(json, "path", path);
    SCOPED(memory) char *problem = describe_problem(path, error);
    json_text_member(json, "problem", problem);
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

void page_sources_write(const struct pool *sites, const struct analysis_context *context,
                        struct document *document)
{
    SCOPED(vector) u64_vector keys = {0};
    for (uint32_t id = 1; id < sites->count; id++) {
        const struct call *site = pool_get(sites, id);
        if (site->line)
            vector_push(&keys, key_pair(site->file, site->line));
    }
    vector_sort(&keys, compare_leading_u64);
    SCOPED(json) struct json json;
    json_init(&json);
    json_begin_array(&json, NULL);
    size_t room = MAX_TEXT_BYTES;
    bool is_own = is_own_recording(context);
    for (size_t first = 0, end = 0; first < keys.count; first = end) {
        while (end < keys.count && keys.items[end] >> 32 == keys.items[first] >> 32)
            end++;
        write_file(context, keys.items + first, end - first, is_own, &json, &room);
    }
    json_end_array(&json);
    document_add_json(document, "sources", &json);
}
