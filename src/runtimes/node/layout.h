// Where a build of V8 keeps things. Its `v8dbg_*` symbols give the numbers of types, which vary
// with the build's options, but only some of the offsets. The rest come from a table for each
// version, which is used only if it agrees with the offsets that the symbols do give.
//
// Only builds without pointer compression are known, which is how Node is built.
#pragma once

#include "elf/binary.h"

#define V8_BUILTINS_ALIGNMENT KIB(4)

// Offsets are in bytes. Those that no version has changed are in the files that use them.
struct v8_layout {
    uint32_t major;
    uint32_t minor;
    uint32_t closure_function; // JSFunction to SharedFunctionInfo
    uint32_t function_scope;   // SharedFunctionInfo to ScopeInfo
    uint32_t function_script;
    bool scope_starts_with_position;
    uint32_t bytecode_positions;
    uint32_t bytecode_header;
    uint32_t code_data; // deoptimization data, or baseline code's bytecode
    uint32_t code_positions;
    uint32_t code_flags;
    uint32_t code_size;
    uint32_t stream_header;      // of an InstructionStream
    uint32_t literals_index;     // in deoptimization data
    uint32_t function_index;     // the same; the inlining positions follow it
    bool has_maglev_calls;       // as maglev_calls.h knows them
    uint32_t position_flag_bits; // below each step in a table of source positions
    uint32_t feedback_slot;      // below the frame pointer of a baseline frame
    bool page_has_metadata;      // its second word points to the rest of its header
    uint32_t page_heap;          // in that header; the start of the page's objects follows it
    uint32_t page_space;         // in the same
    uint32_t large_code_space;   // its number
    uint32_t heap_spaces;        // an array, by their numbers
    uint32_t heap_state;
    uint32_t paged_spaces; // a bit for each number
    uint32_t paged_space_bytes;
    uint32_t large_spaces;
    uint32_t large_space_bytes;
};

struct v8_types {
    uint32_t bytecode;
    uint32_t code;
    uint32_t debug_info;
    uint32_t function;         // SharedFunctionInfo
    uint32_t function_wrapper; // 0 if the version has none
    uint32_t interpreter_data;
    uint32_t scope;
    uint32_t script;
    uint32_t baseline_kind; // of code; Maglev and TurboFan follow it
    uint32_t regexp_frame;
    uint32_t entry_frame;
    uint32_t construct_entry_frame;
};

// Addresses are link-time ones.
struct v8_file {
    uint32_t major;
    uint32_t minor;
    uint64_t major_address;
    const struct v8_layout *layout; // NULL if this build is not known; the rest is then empty
    struct v8_types types;

    // V8's builtins (the interpreter, stubs, and library functions) are one block of code. This may
    // start
    // with some padding.
    uint64_t builtins_address;
    struct buffer builtins;
    // For each of three widths of operands, the size of each bytecode. Empty if it was stripped.
    struct buffer bytecode_sizes;
};

// NULL if the file has no V8.
struct v8_file *v8_file_examine(struct binary *binary, Elf *elf);
void v8_file_destroy(struct v8_file *file);
// NULL if that version is not known.
const struct v8_layout *v8_layout_find(uint32_t major, uint32_t minor);
