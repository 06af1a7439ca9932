// Reads call frame information: .eh_frame (Linux Standard Base, "Exception Frames") and
// .debug_frame (DWARF 5, section 6.4). Allocates nothing, and trusts nothing in its input.
//
// An entry (FDE) covers one function and holds a little program. Running that program up to an
// address gives a row: how to compute the canonical frame address (CFA), which is the caller's
// stack pointer, and where each of the caller's registers is.
//
// Limits: 64-bit addresses; DW_CFA_remember_state nests 8 deep.
#pragma once

#include "base/cursor.h"
#include "unwind/frame_state.h"

// The layout of the search table in .eh_frame_hdr.
struct cfi_index_entry {
    int32_t start;
    int32_t entry;
};

struct cfi_section {
    const uint8_t *data;
    size_t size;
    uint64_t address;
    bool is_debug_frame;
    const struct cfi_index_entry *index; // sorted by start
    size_t index_count;
    uint64_t start_base; // added to an index entry's start, gives an address
    uint64_t entry_base; // added to an index entry's entry, gives an offset in the section
};

struct cfi_entry {
    uint64_t start;
    uint64_t end;
    bool is_signal_frame;
    uint8_t pointer_encoding;
    uint64_t code_factor;
    int64_t data_factor;
    uint64_t return_register;
    struct cursor initial_program;
    struct cursor program;
};

// Reads .eh_frame_hdr, which must be 4-byte aligned in memory. Sets the section's address, and its
// index if the header has a usable one.
bool cfi_read_header(const uint8_t *data, size_t size, uint64_t address,
                     struct cfi_section *section);
// Reads the first entry at or after `*offset`, which it moves on. False at the end of the section.
bool cfi_next_entry(const struct cfi_section *section, size_t *offset, size_t *entry_offset,
                    struct cfi_entry *entry);
bool cfi_find_entry(const struct cfi_section *section, uint64_t address, struct cfi_entry *entry);

enum cfi_how {
    CFI_UNSPECIFIED,
    CFI_UNDEFINED,
    CFI_SAME,
    CFI_AT_OFFSET,   // saved at CFA + offset
    CFI_IS_OFFSET,   // equals CFA + offset
    CFI_IN_REGISTER, // equals register `number`, plus offset for the CFA itself
    CFI_AT_EXPRESSION,
    CFI_IS_EXPRESSION,
};

struct cfi_rule {
    uint16_t how;
    uint16_t number;
    uint32_t expression_size;
    int64_t offset;
    const uint8_t *expression;
};

struct cfi_row {
    struct cfi_rule cfa;
    struct cfi_rule registers[REGISTER_COUNT];
};

bool cfi_row_at(const struct cfi_section *section, const struct cfi_entry *entry, uint64_t address,
                struct cfi_row *row);

// Reads a pointer in one of the DW_EH_PE encodings. `in` must be over the section's data.
uint64_t cfi_read_pointer(struct cursor *in, uint8_t encoding, const struct cfi_section *section);
