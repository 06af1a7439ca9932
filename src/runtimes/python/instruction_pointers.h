// Finds, in a sample, the words that may be the interpreter's pointer to its next instruction.
//
// Where the evaluating function keeps that is up to the compiler. Between calls it is mostly in a
// register that calls preserve; at some calls it is in a slot of the C frame, which the code next
// to the call then stores or loads. Other places may hold stale values. But at one call it is
// always in the same place, so the place that points into the running code most often is believed
// first.
#pragma once

#include "runtimes/python/late.h"

enum {
    PYTHON_SLOT_COUNT = 64, // the first words of the frame
    PYTHON_LOCATION_COUNT = REGISTER_COUNT + PYTHON_SLOT_COUNT,
    PYTHON_BYTES_BEFORE_RETURN = 48, // of the code next to a call
    PYTHON_BYTES_AFTER_RETURN = 32,
};

struct python_pointers {
    struct python_call_site *site;
    size_t count;
    size_t trusted_count; // the first ones
    struct python_pointer {
        uint64_t value;
        uint64_t votes;
        unsigned location; // a register's number, or REGISTER_COUNT plus a slot's
    } items[PYTHON_LOCATION_COUNT];
};

// Lists them for the native frame at that index, the likeliest first. `sites` has what was learnt
// so far, and `registers` are that frame's.
void python_list_pointers(struct map *sites, const struct runtime *runtime,
                          const struct runtime_walk *walk, size_t index,
                          const struct registers *registers, struct python_pointers *pointers);
// Tells which code the sample turned out to be in.
void python_vote_for_pointers(const struct python_pointers *pointers,
                              struct python_bytecode bytecode);
// For a walk that did not get as far as the interpreter, as from BLAS: looks in the copy of the
// stack for the call that the evaluation with that entry has made, and gives what it left there.
// `entry` is 0 for the innermost, in 3.9. These are only good enough to confirm a reading.
void python_search_pointers(struct map *sites, const struct runtime *runtime,
                            const struct runtime_walk *walk, uint64_t entry,
                            struct python_bytecode bytecode, struct python_pointers *pointers);
void python_call_sites_cleanup(struct map *sites);

// The part that depends on the CPU: a bit for each slot that the code seems to store or load.
uint64_t python_slots_used(const uint8_t *code, size_t size);

// Before 3.11, a pointer to the very start is kept besides.
static inline bool python_points_into(uint64_t pointer, struct python_bytecode bytecode)
{
    return pointer - bytecode.start - 1 < bytecode.size;
}
