// What the recorder and the BPF program (sampler.bpf.c) tell each other.
#pragma once

#include "runtimes/python/reading.h"

enum {
    // With these, a record fits in the 32 KiB that the kernel gives each CPU for one value.
    MAX_INSTANT_ITEMS = 940,
    MAX_SENT_STRING_BYTES = 4224,
    MAX_SENT_TABLE_BYTES = 22 << 10,
    RECENT_INTERPRETERS = 4,
};

// As bpf_get_ns_current_pid_tgid() takes it.
struct pid_namespace_id {
    uint64_t device;
    uint64_t inode;
};

struct sampler_constants {
    struct pid_namespace_id namespace; // the recorder's; zeros for the machine's first
};

struct sampled_interpreter {
    struct python_layout layout;
    struct pid_namespace_id namespace;
    uint64_t serial;    // changes when the recorder's reader of the process does
    uint64_t signature; // the word at python_signature_address(), which a fork has too
};

// Where the type of code objects has the address of its name.
static inline uint64_t python_signature_address(const struct python_layout *layout)
{
    return layout->code_type_address + layout->header_bytes + sizeof(uint64_t);
}

enum python_record_type {
    PYTHON_RECORD_READING, // a reading follows, without items if the thread has no frames
    PYTHON_RECORD_CODE,    // a struct python_item follows, and pieces: see python_learn_pieces()
};

struct python_record {
    uint32_t size; // with what follows; a multiple of 8
    uint32_t type;
    uint32_t tid;
    uint32_t cpu;
    uint64_t start_ns;
    uint64_t end_ns;
    uint64_t fingerprint; // of the thread's registers
};

// The sum of these over all registers is the fingerprint, so their order does not matter.
static inline uint64_t register_fingerprint(uint64_t value)
{
    value *= UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 29;
}
