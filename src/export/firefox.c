// The Firefox Profiler's "processed" format, version 47, which later profilers upgrade
// (github.com/firefox-devtools/profiler, docs-developer). Each thread has tables of its own, stored
// by column. Spans become markers.
#include <inttypes.h>

#include "export/collected.h"

enum {
    PHASE_INTERVAL = 1,
    RESOURCE_LIBRARY = 1
};

// The things of one kind that a thread uses, in the order of its table.
struct subset {
    struct map places; // index + 1
    u64_vector keys;
};

struct tables {
    struct collected *profile;
    struct subset strings;
    struct subset resources; // by module
    struct subset functions; // by function and file
    struct subset frames;    // by the place of a function, and a line
    struct subset stacks;    // by node
    struct subset *libraries;
    u32_vector path;
};

static size_t subset_add(struct subset *subset, uint64_t key)
{
    uint64_t *place = &map_put(&subset->places, key)->number;
    if (!*place) {
        vector_push(&subset->keys, key);
        *place = subset->keys.count;
    }
    return *place - 1;
}

static void subset_cleanup(struct subset *subset)
{
    map_cleanup(&subset->places);
    vector_free(&subset->keys);
}

static void tables_cleanup(struct tables *tables)
{
    subset_cleanup(&tables->strings);
    subset_cleanup(&tables->resources);
    subset_cleanup(&tables->functions);
    subset_cleanup(&tables->frames);
    subset_cleanup(&tables->stacks);
    vector_free(&tables->path);
}

// Writes `,"name":[...]` with a value for each `i` below `rows`.
#define COLUMN(name, rows, format, value)                   \
    do {                                                    \
        fputs(",\"" name "\":[", out);                      \
        for (size_t i = 0; i < (rows); i++)                 \
            fprintf(out, "%s" format, i ? "," : "", value); \
        fputc(']', out);                                    \
    } while (0)

// An index, or null for SIZE_MAX.
static struct short_text index_text(size_t index)
{
    struct short_text text = {"null"};
    if (index != SIZE_MAX)
        snprintf(text.text, sizeof text.text, "%zu", index);
    return text;
}

static void write_constants(FILE *out, size_t rows, const char *value, const char *const *names)
{
    for (; *names; names++) {
        fprintf(out, ",\"%s\":[", *names);
        for (size_t i = 0; i < rows; i++)
            fprintf(out, "%s%s", i ? "," : "", value);
        fputc(']', out);
    }
}

#define CONSTANTS(rows, value, ...) \
    write_constants(out, rows, value, (const char *const[]){__VA_ARGS__, NULL})

// A caller must come before its callees.
static size_t stack_of(struct tables *tables, uint32_t node)
{
    if (!map_find(&tables->stacks.places, node)) {
        collected_path(tables->profile, node, &tables->path);
        VECTOR_EACH(id, &tables->path)
            subset_add(&tables->stacks, *id);
    }
    return node ? subset_add(&tables->stacks, node) : SIZE_MAX;
}

static void write_samples(struct tables *tables, const struct collected_sample *samples,
                          size_t count)
{
    const struct collected *profile = tables->profile;
    FILE *out = profile->out;
    bool in_ms = profile->draws_weights && profile->unit == COLUMN_NS;
    fprintf(out, ",\n\"samples\":{\"length\":%zu,\"weightType\":\"%s\"", count,
            in_ms                           ? "tracing-ms"
            : profile->unit == COLUMN_BYTES ? "bytes"
                                            : "samples");
    COLUMN("stack", count, "%s", index_text(stack_of(tables, samples[i].node)).text);
    COLUMN("time", count, "%.6f", (double)samples[i].time_ns / 1e6);
    COLUMN("weight", count, "%.15g", (double)samples[i].drawn / (in_ms ? 1e6 : 1));
    fputc('}', out);
}

static void write_markers(struct tables *tables, const struct collected_span *spans, size_t count)
{
    FILE *out = tables->profile->out;
    fprintf(out, ",\n\"markers\":{\"length\":%zu", count);
    COLUMN("name", count, "%zu", subset_add(&tables->strings, spans[i].name));
    COLUMN("startTime", count, "%.6f", (double)spans[i].time_ns / 1e6);
    COLUMN("endTime", count, "%.6f", (double)(spans[i].time_ns + spans[i].duration_ns) / 1e6);
    COLUMN("phase", count, "%d", PHASE_INTERVAL);
    CONSTANTS(count, "0", "category");
    CONSTANTS(count, "null", "data");
    fputc('}', out);
}

static const struct collected_function *function_at(const struct tables *tables, uint64_t place)
{
    return collected_function(tables->profile,
                              (uint32_t)(tables->functions.keys.items[place] >> 32));
}

static size_t frame_of(struct tables *tables, const struct collected_node *node)
{
    size_t function = subset_add(&tables->functions, key_pair(node->function, node->file));
    return subset_add(&tables->frames, key_pair((uint32_t)function, node->line));
}

// Categories are in the order of enum step_kind.
static void write_stacks(struct tables *tables)
{
    const struct collected *profile = tables->profile;
    FILE *out = profile->out;
    const u64_vector *nodes = &tables->stacks.keys;
#define NODE collected_node(profile, (uint32_t)nodes->items[i])
    fprintf(out, ",\n\"stackTable\":{\"length\":%zu", nodes->count);
    COLUMN("frame", nodes->count, "%zu", frame_of(tables, NODE));
    COLUMN("prefix", nodes->count, "%s", index_text(stack_of(tables, NODE->parent)).text);
    COLUMN("category", nodes->count, "%u", collected_function(profile, NODE->function)->kind);
    CONSTANTS(nodes->count, "0", "subcategory");

    const u64_vector *frames = &tables->frames.keys;
    fprintf(out, "},\n\"frameTable\":{\"length\":%zu", frames->count);
    COLUMN("func", frames->count, "%" PRIu64, frames->items[i] >> 32);
    COLUMN("line", frames->count, "%s", index_text((uint32_t)frames->items[i] ?: SIZE_MAX).text);
    COLUMN("category", frames->count, "%u", function_at(tables, frames->items[i] >> 32)->kind);
    CONSTANTS(frames->count, "-1", "address");
    CONSTANTS(frames->count, "0", "inlineDepth", "subcategory", "innerWindowID");
    CONSTANTS(frames->count, "null", "nativeSymbol", "implementation", "column");
    fputc('}', out);
}

static size_t string_or_none(struct tables *tables, uint32_t string)
{
    return string ? subset_add(&tables->strings, string) : SIZE_MAX;
}

static long resource_of(struct tables *tables, uint32_t module)
{
    return module ? (long)subset_add(&tables->resources, module) : -1;
}

static void write_functions(struct tables *tables)
{
    FILE *out = tables->profile->out;
    const u64_vector *functions = &tables->functions.keys;
    fprintf(out, ",\n\"funcTable\":{\"length\":%zu", functions->count);
    COLUMN("name", functions->count, "%zu",
           subset_add(&tables->strings, function_at(tables, i)->name));
    COLUMN("fileName", functions->count, "%s",
           index_text(string_or_none(tables, (uint32_t)functions->items[i])).text);
    COLUMN("resource", functions->count, "%ld",
           resource_of(tables, function_at(tables, i)->module));
    // The Profiler can show these alone, whatever their language.
    COLUMN("isJS", functions->count, "%s",
           step_kind_is_source(function_at(tables, i)->kind) ? "true" : "false");
    CONSTANTS(functions->count, "false", "relevantForJS");
    CONSTANTS(functions->count, "null", "lineNumber", "columnNumber");

    const u64_vector *modules = &tables->resources.keys;
    fprintf(out, "},\n\"resourceTable\":{\"length\":%zu", modules->count);
    COLUMN("name", modules->count, "%zu", subset_add(&tables->strings, modules->items[i]));
    COLUMN("lib", modules->count, "%zu", subset_add(tables->libraries, modules->items[i]));
    COLUMN("type", modules->count, "%d", RESOURCE_LIBRARY);
    CONSTANTS(modules->count, "null", "host");
    fputs("},\n\"nativeSymbols\":{\"length\":0", out);
    CONSTANTS(0, "", "libIndex", "address", "name", "functionSize");
    fputc('}', out);
}

struct thread_rows {
    size_t first_sample;
    size_t samples;
    size_t first_span;
    size_t spans;
};

static void write_thread(struct collected *profile, struct subset *libraries, uint32_t id,
                         struct thread_rows rows)
{
    FILE *out = profile->out;
    const struct collected_thread *thread = collected_thread(profile, id);
    const char *name = collected_json(profile, thread->comm ?: collected_thread_name(profile, id));
    uint32_t leader = thread->pid ? collected_last_named(profile, thread->pid, thread->pid) : 0;
    uint32_t process_comm = leader ? collected_thread(profile, leader)->comm : 0;
    const char *process_name = process_comm ? collected_json(profile, process_comm) : name;
    // A thread that had several names is several tracks, and each needs a tid of its own.
    fprintf(
        out,
        "\n{\"name\":%s,\"processName\":%s,\"pid\":\"%u\",\"tid\":\"%u.%u\",\"isMainThread\":%s,"
        "\"processType\":\"default\",\"processStartupTime\":0,\"processShutdownTime\":null,"
        "\"registerTime\":0,\"unregisterTime\":null,\"pausedRanges\":[]",
        name, process_name, thread->pid, thread->tid, id,
        thread->pid == thread->tid ? "true" : "false");
    SCOPED(tables) struct tables tables = {.profile = profile, .libraries = libraries};
    write_samples(&tables, rows.samples ? profile->samples.items + rows.first_sample : NULL,
                  rows.samples);
    write_markers(&tables, rows.spans ? profile->spans.items + rows.first_span : NULL, rows.spans);
    write_stacks(&tables);
    write_functions(&tables);
    COLUMN("stringArray", tables.strings.keys.count, "%s",
           collected_json(profile, (uint32_t)tables.strings.keys.items[i]));
    fputc('}', out);
}

static int compare_spans(const void *left, const void *right)
{
    const struct collected_span *a = left;
    const struct collected_span *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->time_ns, b->time_ns);
}

static bool has_source_functions(const struct collected *profile)
{
    uint32_t id = 1;
    while (id < profile->functions.count &&
           !step_kind_is_source(collected_function(profile, id)->kind))
        id++;
    return id < profile->functions.count;
}

static void write_meta(struct collected *profile, uint64_t interval_ns)
{
    fprintf(profile->out,
            "{\"meta\":{\"version\":27,\"preprocessedProfileVersion\":47,\"product\":%s,"
            "\"importedFrom\":\"sonde " SONDE_VERSION "\",\"interval\":%.6f,\"startTime\":0,"
            "\"processType\":0,\"stackwalk\":1,\"symbolicated\":true,\"symbolicationNotSupported\":"
            "true,"
            "\"usesOnlyOneStackType\":%s,\"sourceCodeIsNotOnSearchfox\":true,"
            "\"markerSchema\":[],\"categories\":[",
            collected_json(profile, profile->subject), (double)interval_ns / 1e6,
            has_source_functions(profile) ? "false" : "true");
    for (size_t i = 0; i < STEP_KIND_COUNT; i++)
        fprintf(profile->out, "%s{\"name\":\"%s\",\"color\":\"%s\",\"subcategories\":[\"Other\"]}",
                i ? "," : "", step_styles[i].title, step_styles[i].colour);
    fputs("]}", profile->out);
}

static struct error *write_firefox(struct collected *profile)
{
    FILE *out = profile->out;
    write_meta(profile, collected_lay_out(profile));
    vector_sort(&profile->spans, compare_spans);
    SCOPED(subset) struct subset libraries = {0};
    struct thread_rows rows = {0};
    fputs(",\"threads\":[", out);
    for (uint32_t id = 0, written = 0; id < profile->threads.count; id++) {
        rows =
            (struct thread_rows){rows.first_sample + rows.samples, 0, rows.first_span + rows.spans};
        while (rows.first_sample + rows.samples < profile->samples.count &&
               profile->samples.items[rows.first_sample + rows.samples].thread == id)
            rows.samples++;
        while (rows.first_span + rows.spans < profile->spans.count &&
               profile->spans.items[rows.first_span + rows.spans].thread == id)
            rows.spans++;
        if (!rows.samples && !rows.spans)
            continue;
        fputs(written++ ? "," : "", out);
        write_thread(profile, &libraries, id, rows);
    }
    fputs("],\"libs\":[", out);
    VECTOR_EACH(module, &libraries.keys) {
        const char *name = collected_json(profile, (uint32_t)*module);
        fprintf(
            out,
            "%s\n{\"name\":%s,\"path\":%s,\"debugName\":%s,\"debugPath\":%s,\"breakpadId\":\"\","
            "\"codeId\":null,\"arch\":\"\"}",
            module > libraries.keys.items ? "," : "", name, name, name, name);
    }
    fputs("]}\n", out);
    return NULL;
}

static struct table_sink *firefox_create(FILE *out)
{
    return collected_sink(out, write_firefox);
}

const struct exporter exporter_firefox = {"firefox", "JSON for the Firefox Profiler", "stacks",
                                          firefox_create, .trace_tables = 3};
