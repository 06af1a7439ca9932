// A recording's CPU samples, added up by stack, with frames and stacks known by hashes of their
// names. The hashes are the same for every build and machine, and stored ones depend on that.
#pragma once

#include "base/map.h"
#include "store/recording.h"

// An `ending` and a count of 0 stand for CPU time that has no samples.
struct digest_row {
    string_id comm;
    string_id event;
    stack_id stack;
    uint32_t ending;
};

struct digest_sum {
    uint64_t samples;
    uint64_t weight;
};

// Times are on the recording's clock.
struct time_range {
    uint64_t begin_ns;
    uint64_t end_ns; // exclusive
};

#define ALL_TIME ((struct time_range){0, UINT64_MAX})

struct digest {
    struct recording *recording; // its catalog has the ids
    struct pool rows;
    VECTOR(struct digest_sum) sums; // by row
    uint64_t samples;
    uint64_t lost;
    uint64_t begin_unix_ns;
    uint64_t duration_ns;
    uint64_t identity; // the same for the same samples of the same recording

    u64_vector frame_hashes; // by id
    u64_vector stack_hashes;
};

// `digest` needs cleaning up even after a failure.
MUST_USE struct error *digest_make(struct digest *digest, struct recording *recording,
                                   struct time_range range);
void digest_cleanup(struct digest *digest);

// Append a row of the table `frames` or `stacks`.
void digest_write_frame(const struct digest *digest, uint32_t frame, struct buffer *rows);
void digest_write_stack(const struct digest *digest, uint32_t stack, struct buffer *rows);
