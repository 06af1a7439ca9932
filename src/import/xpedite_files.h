// The files of an Xpedite recording: appinfo.txt, and each thread's samples, in binary (versions
// 0x200 and 0x210) or as the CSV of a saved benchmark.
// Limits: 65,536 probes; 16 MiB for a probe table or a segment; 1,023 bytes for a line of CSV; only
// the first MAX_PROBE_COUNTERS counters are kept.
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/map.h"
#include "model/event.h"

struct xpedite_probe {
    const char *name;
    enum probe_role role;
};

// All zeros is empty.
struct xpedite_app {
    uint64_t pid;
    uint64_t tsc_hz;
    const char *binary; // or NULL
    VECTOR(struct xpedite_probe) probes;
    struct map sites; // by return site; index + 1
};

// Cuts up `text`, which must outlive `app`.
MUST_USE struct error *xpedite_app_parse(char *text, struct xpedite_app *app);
// NULL if no probe has that return site.
const struct xpedite_probe *xpedite_app_find(const struct xpedite_app *app, uint64_t site);
void xpedite_app_cleanup(struct xpedite_app *app);

struct xpedite_sample {
    uint64_t tsc;
    uint64_t site;
    bool has_data;
    uint64_t low;
    uint64_t high;
    size_t counter_count;
    uint64_t counters[MAX_PROBE_COUNTERS]; // totals
};

struct xpedite_samples {
    FILE *file;
    bool is_csv;
    bool is_cut;       // it ended inside a segment or a line
    uint64_t tsc_hz;   // 0 for CSV, like the next
    uint64_t start_ns; // on the calendar
    size_t counter_count;
    uint64_t line_number;
    struct buffer segment;
    struct cursor rest;
};

// Takes `file`. Call xpedite_samples_cleanup() even on failure.
MUST_USE struct error *xpedite_samples_open(FILE *file, bool is_csv,
                                            struct xpedite_samples *samples);
// `*found` is false at the end.
MUST_USE struct error *xpedite_samples_next(struct xpedite_samples *samples,
                                            struct xpedite_sample *sample, bool *found);
void xpedite_samples_cleanup(struct xpedite_samples *samples);
