// Empties the rings on a thread that does nothing else, so that opening a large library or a slow
// disk costs memory instead of samples. It merges the rings by time into batches of perf records,
// and leaves out the unused part of each stack copy.
#pragma once

#include "base/buffer.h"
#include "capture/cpu/rings.h"
#include "perf/record.h"
#include "symbols/stack_builder.h"

// The fields that the reader relies on. A call chain may be added to them, or raw data, as for
// uprobes; then the rings are looked at every millisecond, since children wait to be probed.
#define RING_SAMPLE_TYPE                                                             \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | \
     PERF_SAMPLE_PERIOD | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

// It points into what the record points into.
static inline struct stack_capture stack_capture_of_sample(const struct perf_record *record)
{
    const struct perf_sample *sample = &record->sample;
    return (struct stack_capture){
        .time_ns = record->time_ns,
        .kernel_addresses = sample->kernel_addresses,
        .kernel_count = sample->kernel_count,
        .has_user = sample->abi != PERF_SAMPLE_REGS_ABI_NONE,
        .is_foreign_abi = sample->abi == PERF_SAMPLE_REGS_ABI_32,
        .registers = sample->registers,
        .memory = sample->stack,
        .chain = {sample->user_returns, sample->user_return_count},
    };
}

// Set in the `misc` of each record from a ring of samples. The kernel does not use this bit.
enum {
    RECORD_FROM_SAMPLE_RING = 1 << 8
};

struct record_batch {
    struct buffer records;
    uint64_t watermark_ns; // later batches have nothing from before this
};

struct ring_reader;

// `rings` must outlive the reader.
MUST_USE struct error *ring_reader_start(const ring_set *rings, struct perf_layout layout,
                                         struct ring_reader **result);
void ring_reader_destroy(struct ring_reader *reader);

// How soon records are passed on. The reader of a language's runtime looks at the target's memory,
// which moves on. Python's frames are read before that, and only their names have to wait.
enum ring_pace {
    RING_PACE_NATIVE = 40, // in milliseconds
    RING_PACE_PYTHON = 10,
    RING_PACE_PROMPT = 5,
};

void ring_reader_set_pace(struct ring_reader *reader, enum ring_pace pace);

struct sample_watcher {
    void *context;
    void (*notice)(void *context, uint32_t pid, uint32_t tid, uint32_t cpu, uint64_t time_ns);
    void (*rest)(void *context); // no sample has come for a while, or it has been taken off
};

// From now on, or with NULL no longer, the reader's thread tells `watcher` of each sample as soon
// as it is in its ring. The caller must see to it that each sample sends SIGIO to that thread,
// whose id is returned. `watcher` must outlive the reader.
pid_t ring_reader_watch(struct ring_reader *reader, const struct sample_watcher *watcher);

// Readable when there are batches.
int ring_reader_fd(const struct ring_reader *reader);
// The next batch or NULL; it lasts until the next call. After ring_reader_finish(), this waits for
// batches until the rings are empty.
const struct record_batch *ring_reader_next(struct ring_reader *reader);
void ring_reader_finish(struct ring_reader *reader);
