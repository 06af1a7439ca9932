// The formats that pprof reads besides its own: gperftools' binary CPU profile (docs/
// cpuprofile-fileformat.html there), and the text heap profile of gperftools and old Go.
// Limits: those of samples.h, and a file of 256 MiB.
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/proc.h"
#include "base/text.h"
#include "import/samples.h"

#define HEAP_TITLE "heap profile:"
#define MAX_LEGACY_BYTES MIB(256)

enum heap_value {
    IN_USE_OBJECTS,
    IN_USE_BYTES,
    ALLOCATED_OBJECTS,
    ALLOCATED_BYTES,
    HEAP_VALUES
};

struct legacy_sample {
    uint64_t values[HEAP_VALUES]; // a CPU profile has only the first: a count
    size_t first;                 // of its addresses, leaf first
    size_t count;
};

struct legacy {
    struct import *import;
    struct buffer bytes;
    VECTOR(struct legacy_sample) samples;
    u64_vector addresses;
    VECTOR(struct mapping_event) mappings;
    const char *program;
    u32_vector frames;
    double total;
};

static void legacy_cleanup(struct legacy *legacy)
{
    buffer_cleanup(&legacy->bytes);
    vector_free(&legacy->samples);
    vector_free(&legacy->addresses);
    vector_free(&legacy->mappings);
    vector_free(&legacy->frames);
}

// Both formats end with the text of /proc/PID/maps.
static void read_mappings(struct legacy *legacy, char *rest)
{
    for (char *line; (line = text_next_line(&rest));) {
        struct proc_mapping listed;
        if (!proc_parse_mapping(text_trim(line), &listed) || !listed.executable || !*listed.path)
            continue;
        legacy->program = legacy->program ?: listed.path;
        vector_push(&legacy->mappings,
                    (struct mapping_event){
                        listed.start, listed.end - listed.start, listed.file_offset,
                        catalog_intern_module(legacy->import->catalog, listed.path, NULL)});
    }
    vector_sort(&legacy->mappings, compare_leading_u64);
    if (legacy->program)
        info_set(&legacy->import->facts, "command", legacy->program);
    info_set(&legacy->import->facts, "import.naming_remedy",
             "This format has neither names nor build ids: give a copy of the files that ran, at "
             "their paths, with --symfs.");
}

static const struct mapping_event *mapping_at(const struct legacy *legacy, uint64_t address)
{
    size_t rank = vector_rank(&legacy->mappings, address);
    const struct mapping_event *code = rank ? &legacy->mappings.items[rank - 1] : NULL;
    return code && address - code->start < code->size_bytes ? code : NULL;
}

static struct error *find_stack(struct legacy *legacy, const struct legacy_sample *from,
                                bool leaf_is_exact, struct sample_event *sample)
{
    legacy->frames.count = 0;
    for (size_t i = from->count; i-- > 0;) {
        uint64_t address = legacy->addresses.items[from->first + i] - (i || !leaf_is_exact);
        vector_push(&legacy->frames,
                    import_address(legacy->import, mapping_at(legacy, address), address));
    }
    *sample = (struct sample_event){.cpu = UNKNOWN_CPU};
    return import_stack(legacy->import, &legacy->frames, sample);
}

static struct error *emit(struct legacy *legacy, const char *event, struct sample_event sample,
                          double count, double weight)
{
    legacy->total += count + weight;
    if (!(legacy->total <= MAX_IMPORTED_WEIGHT))
        return error_new("the values add up to more than the limit of %g", MAX_IMPORTED_WEIGHT);
    TRY(import_sampled_event(legacy->import, event, &sample.event));
    sample.merged = (uint64_t)count;
    sample.weight = (uint64_t)weight;
    if (sample.weight)
        import_emit(legacy->import, EVENT_SAMPLE, 0,
                    import_thread(legacy->import, 0, 0, path_base(legacy->program ?: "")), &sample);
    return NULL;
}

// The header is the words 0, 3 and 0. Returns their size, or 0.
static size_t word_bytes_of(struct cursor whole)
{
    for (size_t size = 4; size <= 8; size += 4) {
        struct cursor in = whole;
        if (!cursor_fixed(&in, size) && cursor_fixed(&in, size) == 3 && !cursor_fixed(&in, size) &&
            !in.overrun)
            return size;
    }
    return 0;
}

static bool may_be_signal_return(const struct legacy *legacy, uint64_t address)
{
    const struct mapping_event *code = mapping_at(legacy, address);
    const char *name =
        catalog_module_name(legacy->import->catalog, code ? (module_id)code->module : 0);
    return text_starts_with(name, "libpthread") || text_starts_with(name, "libc-") ||
           text_starts_with(name, "libc.") || text_starts_with(name, "libprofiler");
}

// Some versions put their signal handler after each leaf, or repeat the leaf.
static void drop_false_callers(struct legacy *legacy)
{
    uint64_t *addresses = legacy->addresses.items;
    for (int round = 0; round < 2 && legacy->samples.count >= 8; round++) {
        SCOPED(map) struct map counts = {0};
        uint64_t handler = 0;
        size_t nearly_all = legacy->samples.count - legacy->samples.count / 32;
        VECTOR_EACH(sample, &legacy->samples) {
            uint64_t caller = sample->count > 1 ? addresses[sample->first + 1] : 0;
            if (++map_put(&counts, caller >> 1)->number >= nearly_all &&
                may_be_signal_return(legacy, caller))
                handler = caller;
        }
        VECTOR_EACH(sample, &legacy->samples) {
            if (!handler || sample->count < 2 || addresses[sample->first + 1] != handler)
                continue;
            addresses[sample->first + 1] = addresses[sample->first];
            sample->first++;
            sample->count--;
        }
    }
    VECTOR_EACH(sample, &legacy->samples) {
        bool repeats =
            sample->count > 1 && addresses[sample->first] == addresses[sample->first + 1];
        sample->first += repeats;
        sample->count -= repeats;
    }
}

static struct error *read_cpu_profile(struct legacy *legacy, struct cursor in, size_t word)
{
    cursor_bytes(&in, 3 * word);
    double period_ns = (double)MICROSECONDS(1) * (double)cursor_fixed(&in, word);
    cursor_bytes(&in, word);
    for (;;) {
        struct legacy_sample sample = {{cursor_fixed(&in, word)}, legacy->addresses.count};
        sample.count = min_u64(cursor_fixed(&in, word), UINT32_MAX);
        struct cursor addresses = cursor_slice(&in, sample.count * word);
        if (!sample.values[0] || in.overrun)
            break;
        while (cursor_left(&addresses))
            vector_push(&legacy->addresses, cursor_fixed(&addresses, word));
        vector_push(&legacy->samples, sample);
    }
    if (in.overrun)
        import_cut_short(legacy->import, "it lacks its trailer and its list of mappings");
    read_mappings(legacy, (char *)in.at);
    drop_false_callers(legacy);
    VECTOR_EACH(from, &legacy->samples) {
        struct sample_event sample;
        TRY(find_stack(legacy, from, true, &sample));
        double count = (double)from->values[0];
        TRY(emit(legacy, "cpu-clock", sample, count, count * period_ns));
    }
    return NULL;
}

// "1: 4096 [3: 12288] @". Returns what follows, or NULL.
static char *parse_heap_values(char *text, uint64_t values[HEAP_VALUES])
{
    for (size_t i = 0; i < HEAP_VALUES; i++) {
        char *number = text + strspn(text, " \t:[");
        if (*number < '0' || *number > '9')
            return NULL;
        values[i] = strtoull(number, &text, 10);
    }
    text += strspn(text, " \t]");
    return *text == '@' ? text + 1 : NULL;
}

// A block of s bytes was sampled with a chance of 1 - exp(-s / period).
static struct error *emit_heap(struct legacy *legacy, struct sample_event sample, const char *event,
                               const uint64_t *values, double period_bytes)
{
    double objects = (double)values[0];
    double bytes = (double)values[1];
    double scale = period_bytes > 1 && values[0] && values[1]
                       ? 1 / -expm1(-bytes / objects / period_bytes)
                       : 1;
    return emit(legacy, event, sample, objects * scale, bytes * scale);
}

// "heap_v2/N" gives the period, and Go's "heap/N" twice that. Other kinds were not sampled.
static double heap_period_bytes(const char *kind)
{
    const char *slash = strchr(kind, '/');
    double period = slash ? (double)strtoull(slash + 1, NULL, 10) : 0;
    return strstr(kind, "heap/") ? period / 2 : period;
}

static struct error *read_heap_profile(struct legacy *legacy)
{
    char *rest = strstr(buffer_text(&legacy->bytes), HEAP_TITLE) + strlen(HEAP_TITLE);
    uint64_t totals[HEAP_VALUES];
    const char *kind = parse_heap_values(text_next_line(&rest) ?: (char[]){0}, totals);
    if (!kind)
        return error_new("the first line of this heap profile is malformed or ends early");
    for (char *line; (line = text_next_line(&rest)) && !strstr(line, "MAPPED_LIBRARIES") &&
                     !text_starts_with(line, "--- ");) {
        line = text_trim(line);
        struct legacy_sample sample = {.first = legacy->addresses.count};
        char *at = parse_heap_values(line, sample.values);
        if (!at && *line && *line != '#')
            return error_new("expected a heap sample, not '%.40s'", line);
        for (char *end; at && *at; at = end, sample.count++) {
            vector_push(&legacy->addresses, strtoull(at, &end, 16));
            if (end == at)
                return error_new("expected an address, not '%.40s'", at);
        }
        if (at)
            vector_push(&legacy->samples, sample);
    }
    read_mappings(legacy, rest);
    info_set(&legacy->import->facts, "import.draw_weights", "1");
    double period_bytes = heap_period_bytes(kind);
    VECTOR_EACH(from, &legacy->samples) {
        struct sample_event sample;
        TRY(find_stack(legacy, from, false, &sample));
        TRY(emit_heap(legacy, sample, "inuse_space", from->values + IN_USE_OBJECTS, period_bytes));
        TRY(emit_heap(legacy, sample, "alloc_space", from->values + ALLOCATED_OBJECTS,
                      period_bytes));
    }
    return NULL;
}

static struct error *legacy_run(struct import *import)
{
    SCOPED(legacy) struct legacy legacy = {.import = import};
    TRY(input_read_all(import->input, MAX_LEGACY_BYTES, &legacy.bytes));
    import_begin_totals(import);
    struct cursor in = cursor_over(legacy.bytes.items, legacy.bytes.count);
    size_t word = word_bytes_of(in);
    return word ? read_cpu_profile(&legacy, in, word) : read_heap_profile(&legacy);
}

static bool legacy_recognise(const struct input_head *head)
{
    return word_bytes_of(cursor_over(head->bytes, head->size)) ||
           text_starts_with(head->text, HEAP_TITLE);
}

const struct importer importer_pprof_legacy = {"pprof-legacy", "gperftools' CPU and heap profiles",
                                               legacy_recognise, legacy_run};
