// Xpedite's recordings: a folder with appinfo.txt, and a file of samples for each thread.
// Limits: 500 files of samples; 16 MiB of appinfo.txt.
#include <fnmatch.h>
#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "import/import.h"
#include "import/xpedite_files.h"

enum {
    MAX_FILES = 500,
    MAX_LOOKAHEAD = 4096,
    MIN_TSC_HZ = 1000000,
};

struct hit {
    struct xpedite_sample sample;
    const struct xpedite_probe *probe;
};

// One file of one thread.
struct strand {
    char *path;
    uint32_t tid;
    uint64_t tls_base;
    struct xpedite_samples samples;
    VECTOR(struct hit) ahead;
    size_t next;
    bool is_open; // in a transaction
    struct xpedite_sample last;
};

struct xpedite {
    struct import *import;
    struct buffer app_text;
    struct xpedite_app app;
    VECTOR(struct strand) strands;
    uint64_t tsc_hz;
    uint64_t first_tsc;
    uint64_t unknown_count;
    uint64_t backward_count;
};

static void xpedite_cleanup(struct xpedite *xpedite)
{
    VECTOR_EACH(strand, &xpedite->strands) {
        free(strand->path);
        xpedite_samples_cleanup(&strand->samples);
        vector_free(&strand->ahead);
    }
    vector_free(&xpedite->strands);
    xpedite_app_cleanup(&xpedite->app);
    buffer_cleanup(&xpedite->app_text);
}

// Appends the paths of what matches `pattern` in `folder`, sorted.
static void list_folder(const char *folder, const char *pattern, string_list *paths)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (fnmatch(pattern, entries[i]->d_name, FNM_PERIOD) == 0)
            vector_push(paths, string_format("%s/%s", folder, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
}

// A saved benchmark has its files one folder down. The caller frees the result.
static char *find_app(const char *folder)
{
    SCOPED(string_list) string_list paths = {0};
    SCOPED(memory) char *benchmark = string_format("%s/benchmark", folder);
    list_folder(folder, "*appinfo.txt", &paths);
    list_folder(benchmark, "*appinfo.txt", &paths);
    return paths.count ? string_copy(paths.items[0]) : NULL;
}

static bool xpedite_recognise(const struct input_head *head)
{
    SCOPED(string_list) string_list data = {0};
    list_folder(head->path, "xpedite-*.data", &data);
    SCOPED(memory) char *app = find_app(head->path);
    return app || data.count;
}

// A name ends with "TID-TLSBASE", and then perhaps a suffix.
static bool read_thread(const char *name, struct strand *strand)
{
    const char *dash = strrchr(name, '-');
    const char *digits = dash;
    while (digits && digits > name && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    if (digits == dash)
        return false;
    strand->tid = (uint32_t)strtoul(digits, NULL, 10);
    strand->tls_base = strtoull(dash + 1, NULL, 16);
    return true;
}

static struct error *add_strand(struct xpedite *xpedite, const char *path, const char *name,
                                bool is_csv)
{
    if (xpedite->strands.count == MAX_FILES)
        return error_new("there are more than %d files of samples", MAX_FILES);
    vector_push(&xpedite->strands, (struct strand){string_copy(path)});
    struct strand *strand = &xpedite->strands.items[xpedite->strands.count - 1];
    if (!read_thread(name, strand))
        return error_new("%s: its name lacks the thread, as in 1234-00007f0012345600", name);
    int fd = file_open_regular(path);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file)
        return error_from_errno("%s", path);
    TRY_IN(xpedite_samples_open(file, is_csv, &strand->samples), "%s", path_base(path));
    return NULL;
}

// CSV files are in [RUN/]TID-TLSBASE/.
static struct error *find_strands(struct xpedite *xpedite, const char *folder)
{
    SCOPED(string_list) string_list data = {0};
    list_folder(folder, "*.data", &data);
    VECTOR_EACH(path, &data)
        TRY(add_strand(xpedite, *path, path_base(*path), false));
    SCOPED(string_list) string_list folders = {0};
    if (!data.count)
        list_folder(folder, "[0-9]*", &folders);
    for (size_t i = 0, top = folders.count; i < folders.count; i++) {
        if (i < top)
            list_folder(folders.items[i], "[0-9]*", &folders);
        SCOPED(string_list) string_list files = {0};
        list_folder(folders.items[i], "samples*.csv", &files);
        VECTOR_EACH(path, &files)
            TRY(add_strand(xpedite, *path, path_base(folders.items[i]), true));
    }
    return NULL;
}

// `*hit` is NULL at the end. It lasts until the next call.
static struct error *peek(struct xpedite *xpedite, struct strand *strand, size_t distance,
                          const struct hit **hit)
{
    if (strand->next == strand->ahead.count || strand->next >= MAX_LOOKAHEAD) {
        strand->ahead.count -= strand->next;
        if (strand->ahead.count)
            memmove(strand->ahead.items, strand->ahead.items + strand->next,
                    strand->ahead.count * sizeof(struct hit));
        strand->next = 0;
    }
    for (bool found = true; found && strand->next + distance >= strand->ahead.count;) {
        struct hit read;
        TRY_IN(xpedite_samples_next(&strand->samples, &read.sample, &found), "%s",
               path_base(strand->path));
        if (found && (read.probe = xpedite_app_find(&xpedite->app, read.sample.site)))
            vector_push(&strand->ahead, read);
        else
            xpedite->unknown_count += found;
    }
    bool is_there = strand->next + distance < strand->ahead.count;
    *hit = is_there ? &strand->ahead.items[strand->next + distance] : NULL;
    return NULL;
}

// Xpedite's transactions do not nest: a second begin is a point. And they run to their last end or
// suspend before the next begin or resume.
static struct error *settle_role(struct xpedite *xpedite, struct strand *strand,
                                 enum probe_role *role)
{
    if (*role == PROBE_BEGIN && strand->is_open)
        *role = PROBE_POINT;
    for (size_t distance = 1; (*role == PROBE_END || *role == PROBE_SUSPEND) && strand->is_open &&
                              distance < MAX_LOOKAHEAD;
         distance++) {
        const struct hit *later = NULL;
        TRY(peek(xpedite, strand, distance, &later));
        if (!later || later->probe->role == PROBE_BEGIN || later->probe->role == PROBE_RESUME)
            break;
        if (later->probe->role != PROBE_POINT)
            *role = *role == PROBE_END ? PROBE_POINT : PROBE_FORK;
    }
    if (*role != PROBE_POINT && *role != PROBE_FORK)
        strand->is_open = *role == PROBE_BEGIN || *role == PROBE_RESUME;
    return NULL;
}

static uint64_t token_of(uint64_t tsc, uint64_t tls_base)
{
    return (tsc + hash_u64(tls_base)) % INT64_MAX + 1;
}

static struct error *emit_hit(struct xpedite *xpedite, struct strand *strand)
{
    struct import *import = xpedite->import;
    const struct hit hit = strand->ahead.items[strand->next];
    const struct xpedite_sample *sample = &hit.sample;
    enum probe_role role = hit.probe->role;
    TRY(settle_role(xpedite, strand, &role));
    strand->next++;
    import_next_epoch(import);

    unsigned __int128 time_ps = (unsigned __int128)excess_u64(sample->tsc, xpedite->first_tsc) *
                                1000000000000 / xpedite->tsc_hz;
    if (time_ps / 1000 > INT64_MAX)
        return error_new("%s: a sample is centuries after the first", path_base(strand->path));
    struct probe_detail_event detail = {(uint64_t)(time_ps % 1000)};
    for (size_t i = 0; i < min_u64(sample->counter_count, strand->last.counter_count); i++) {
        detail.known |= (uint64_t)(sample->counters[i] >= strand->last.counters[i]) << i;
        detail.counters[i] = excess_u64(sample->counters[i], strand->last.counters[i]);
    }
    xpedite->backward_count += sample->tsc < strand->last.tsc;
    strand->last = *sample;

    struct probe_data_event event = {catalog_intern_string(import->catalog, hit.probe->name), role,
                                     sample->low, sample->high};
    if (role >= PROBE_SUSPEND) {
        event.a = role == PROBE_RESUME ? token_of(sample->high, sample->low)
                                       : token_of(sample->tsc, strand->tls_base);
        event.b = 0;
    }
    thread_id thread = import_thread(import, (uint32_t)xpedite->app.pid, strand->tid,
                                     path_base(xpedite->app.binary ?: ""));
    uint64_t time_ns = (uint64_t)(time_ps / 1000);
    import_emit(import, EVENT_PROBE_DETAIL, time_ns, thread, &detail);
    import_emit(import, sample->has_data || role >= PROBE_SUSPEND ? EVENT_PROBE_DATA : EVENT_PROBE,
                time_ns, thread, &event);
    return NULL;
}

static struct error *merge(struct xpedite *xpedite)
{
    for (bool is_first = true;; is_first = false) {
        struct strand *earliest = NULL;
        uint64_t earliest_tsc = 0;
        VECTOR_EACH(strand, &xpedite->strands) {
            const struct hit *hit = NULL;
            if (strand->samples.file)
                TRY(peek(xpedite, strand, 0, &hit));
            if (!hit) {
                xpedite_samples_cleanup(&strand->samples);
            } else if (!earliest || hit->sample.tsc < earliest_tsc) {
                earliest = strand;
                earliest_tsc = hit->sample.tsc;
            }
        }
        if (!earliest)
            return NULL;
        if (is_first)
            xpedite->first_tsc = earliest_tsc;
        TRY(emit_hit(xpedite, earliest));
    }
}

static struct error *describe(struct xpedite *xpedite)
{
    struct info *facts = &xpedite->import->facts;
    const struct xpedite_samples *first = &xpedite->strands.items->samples;
    xpedite->tsc_hz = first->tsc_hz ?: xpedite->app.tsc_hz;
    if (xpedite->tsc_hz < MIN_TSC_HZ)
        return error_new("the rate of its clock, tscHz, is missing or too low");
    import_begin(xpedite->import, "tsc", 0);
    info_set(facts, "sources", "probes");
    info_set_number(facts, "probes.clock_hz", xpedite->tsc_hz);
    if (xpedite->app.binary)
        info_set(facts, "command", xpedite->app.binary);
    if (first->start_ns)
        info_set_number(facts, "start_unix_ns", first->start_ns);
    size_t counter_count = 0;
    VECTOR_EACH(strand, &xpedite->strands)
        counter_count = max_u64(counter_count, strand->samples.counter_count);
    SCOPED(buffer) struct buffer names = {0};
    for (size_t i = 0; i < counter_count; i++)
        buffer_format(&names, "%spmc-%zu", i ? "," : "", i + 1);
    if (counter_count)
        info_set(facts, "probes.counters", buffer_text(&names));
    return NULL;
}

static void write_notes(const struct xpedite *xpedite)
{
    struct import *import = xpedite->import;
    VECTOR_EACH(strand, &xpedite->strands) {
        SCOPED(memory)
        char *why = string_format("%s ends inside a sample", path_base(strand->path));
        if (strand->samples.is_cut)
            import_cut_short(import, why);
    }
    if (xpedite->unknown_count)
        import_note(import,
                    "%s samples are left out, since appinfo.txt lacks their probes: it may be of "
                    "another run.",
                    count_text(xpedite->unknown_count).text);
    if (xpedite->backward_count)
        import_note(import, "A thread's clock went back %s times, so some segments read as 0.",
                    count_text(xpedite->backward_count).text);
}

static struct error *xpedite_run(struct import *import)
{
    SCOPED(xpedite) struct xpedite xpedite = {import};
    SCOPED(memory) char *app_path = find_app(input_head(import->input)->path);
    if (!app_path)
        return error_new("Xpedite's samples need the appinfo.txt of their run beside them");
    TRY(file_read(app_path, MIB(16), &xpedite.app_text));
    TRY_IN(xpedite_app_parse(buffer_text(&xpedite.app_text), &xpedite.app), "%s",
           path_base(app_path));
    SCOPED(memory) char *folder = path_directory(app_path);
    TRY(find_strands(&xpedite, folder));
    if (!xpedite.strands.count)
        return error_new("there are no xpedite-*.data or TID-TLS/samples-*.csv files beside %s",
                         path_base(app_path));
    TRY(describe(&xpedite));
    TRY(merge(&xpedite));
    write_notes(&xpedite);
    return NULL;
}

const struct importer importer_xpedite = {"xpedite",
                                          "Xpedite's folders, of binary samples or of CSV",
                                          xpedite_recognise, xpedite_run, .folders = true};
