// Decodes the kernel's perf records (perf_event_open(2), "MMAP layout").
// The fields of a sample that follow its stack are not read.
#pragma once

#include <linux/perf_event.h>

#include "base/cursor.h"
#include "unwind/frame_state.h"

// Newer than the oldest headers that we build with.
#define RECORD_DEFERRED_CHAIN 22

// What the event was opened with.
struct perf_layout {
    uint64_t sample_type;
    uint64_t user_registers;
    uint64_t read_format;
    uint64_t branch_sample_type;
    bool without_trailers; // it lacked sample_id_all
};

// Equal rows of words.
struct perf_rows {
    const uint64_t *words;
    size_t count;
    size_t stride;
};

struct perf_sample {
    uint64_t ip;
    uint64_t period;
    const uint64_t *kernel_addresses; // leaf first
    size_t kernel_count;
    const uint64_t *user_returns; // the user's part of the chain, after its leaf
    size_t user_return_count;
    struct perf_rows chain;  // all of it, with its PERF_CONTEXT_* markers
    struct perf_rows values; // of counters: the value, then the id if the read format has it
    size_t value_id_word;    // 0 if it has none
    struct cursor raw;
    struct cursor branches; // each is a u64 from, to and flags; the latest first
    uint64_t abi;           // PERF_SAMPLE_REGS_ABI_*
    struct registers registers;
    struct stack_memory stack;
};

struct perf_mapping {
    uint64_t start;
    uint64_t size;
    uint64_t file_offset;
    uint64_t device;
    uint64_t inode;
    uint64_t inode_generation;
    const char *path; // for PERF_RECORD_KSYMBOL, the name of the code
    uint32_t protection;
    uint32_t build_id_bytes; // if not 0, it takes the place of the device and the inode
    const uint8_t *build_id;
};

// Pointers go into the input, which must be 8-byte aligned.
struct perf_record {
    uint32_t type; // PERF_RECORD_*
    uint16_t misc;
    uint64_t event_id;
    uint64_t time_ns;
    uint32_t pid; // whom the record is about
    uint32_t tid;
    uint32_t cpu;
    union {
        struct perf_sample sample;
        struct perf_mapping mapping;
        const char *comm;
        struct {
            uint32_t pid;
            uint32_t tid;
        } parent;
        uint64_t lost_count;
        struct {
            uint64_t cookie;            // as in the samples that lack these frames
            struct perf_rows addresses; // the user's, leaf first
        } deferred;
    };
};

// Takes one record from `in`. A type that is of no interest has only the common members set.
MUST_USE struct error *perf_record_decode(struct cursor *in, const struct perf_layout *layout,
                                          struct perf_record *record);

// The id of the event that wrote a record, or 0. All events of one ring or file have it in the same
// place, so any of their layouts will do.
uint64_t perf_record_event_id(struct cursor in, const struct perf_layout *layout);

// The registers that unwinding needs, as a mask for sample_regs_user.
uint64_t perf_unwind_register_mask(void);
// The DWARF number of one of perf's registers, or -1.
int perf_register_to_dwarf(unsigned perf_number);
