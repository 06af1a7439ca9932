// speedscope's own format (speedscope.app/file-format-schema.json): a profile for each thread, with
// its samples in time order.
#include <inttypes.h>

#include "export/collected.h"

struct thread_part {
    uint64_t lightness; // for sorting: the heaviest comes first
    size_t first;
    size_t end;
};

static void write_frames(struct collected *profile)
{
    SCOPED(memory) uint32_t *files = NEW_ARRAY(uint32_t, profile->functions.count);
    for (uint32_t id = profile->nodes.count; --id;)
        files[collected_node(profile, id)->function] = collected_node(profile, id)->file;
    for (uint32_t id = 1; id < profile->functions.count; id++) {
        const struct collected_function *function = collected_function(profile, id);
        fprintf(profile->out, "%s\n{\"name\":%s", id > 1 ? "," : "",
                collected_json(profile, function->name));
        if (files[id] || function->module)
            fprintf(profile->out, ",\"file\":%s",
                    collected_json(profile, files[id] ?: function->module));
        fputc('}', profile->out);
    }
}

static void write_thread(struct collected *profile, struct thread_part part)
{
    FILE *out = profile->out;
    const struct collected_sample *samples = profile->samples.items;
    fprintf(
        out,
        "\n{\"type\":\"sampled\",\"name\":%s,\"unit\":\"%s\",\"startValue\":0,\"endValue\":%" PRIu64
        ",\"samples\":[",
        collected_json(profile, collected_thread_name(profile, samples[part.first].thread)),
        profile->unit == COLUMN_NS      ? "nanoseconds"
        : profile->unit == COLUMN_BYTES ? "bytes"
                                        : "none",
        ~part.lightness);
    SCOPED(vector) u32_vector path = {0};
    for (size_t i = part.first; i < part.end; i++) {
        collected_path(profile, samples[i].node, &path);
        fputs(i > part.first ? ",\n[" : "\n[", out);
        VECTOR_EACH(node, &path)
            fprintf(out, "%s%u", node > path.items ? "," : "",
                    collected_node(profile, *node)->function - 1);
        fputc(']', out);
    }
    fputs("],\"weights\":[", out);
    for (size_t i = part.first; i < part.end; i++)
        fprintf(out, "%s%" PRIu64, i > part.first ? "," : "", samples[i].weight);
    fputs("]}", out);
}

static struct error *write_speedscope(struct collected *profile)
{
    SCOPED(vector) VECTOR(struct thread_part) parts = {0};
    for (size_t first = 0; first < profile->samples.count;) {
        struct thread_part part = {UINT64_MAX, first, collected_thread_end(profile, first)};
        for (; first < part.end; first++)
            part.lightness -= profile->samples.items[first].weight;
        vector_push(&parts, part);
    }
    vector_sort(&parts, compare_leading_u64);
    fprintf(profile->out,
            "{\"$schema\":\"https://www.speedscope.app/"
            "file-format-schema.json\",\"exporter\":\"sonde " SONDE_VERSION
            "\",\"name\":%s,\"activeProfileIndex\":0,\"shared\":{\"frames\":[",
            collected_json(profile, profile->subject));
    write_frames(profile);
    fputs("]},\"profiles\":[", profile->out);
    VECTOR_EACH(part, &parts) {
        fputs(part > parts.items ? "," : "", profile->out);
        write_thread(profile, *part);
    }
    fputs("]}\n", profile->out);
    return NULL;
}

static struct table_sink *speedscope_create(FILE *out)
{
    return collected_sink(out, write_speedscope);
}

const struct exporter exporter_speedscope = {
    "speedscope", "JSON for speedscope, with each thread's samples in time order", "stacks",
    speedscope_create, .trace_tables = 2};
