// What the file that keeps a breakdown offers the one that walks a thread's time.
#pragma once

#include "analysis/explain/breakdown.h"

// Where a thread was, as far as exact sources say.
struct place {
    string_id from; // probes; 0 outside a transaction
    string_id to;
    frame_id call;
    string_id syscall;
    string_id file;
    thread_id thread;     // only in the breakdown of what others did
    uint32_t state_known; // it was running
    uint32_t padding;
};

struct share {
    struct place place;
    thread_id thread;
    uint64_t duration_ns;
    uint64_t stretch_count;
    uint64_t faults;
    struct ranking samples; // by stack
};

// Both last until the breakdown is next added to.
struct share *breakdown_share(struct breakdown *breakdown, struct place place);
struct cause *breakdown_charge(struct breakdown *breakdown, struct splitter *splitter,
                               struct cause like, thread_id thread, uint64_t duration_ns);

// The result is interned.
const char *splitter_format(struct splitter *splitter, const char *format, ...) PRINTF_LIKE(2, 3);
// "between parsed and queued", or "" outside a transaction.
const char *splitter_name_step(struct splitter *splitter, string_id from, string_id to);
// "in fsync of /var/db", or "in fsync".
const char *splitter_name_syscall(struct splitter *splitter, const char *name, string_id file);
