// What a runtime says about the code that it generated, and when: from a perf map ("START SIZE
// name" lines in hex) or a jitdump file (Linux,
// tools/perf/Documentation/jitdump-specification.txt).
//
// Runtimes reuse addresses. A jitdump record has a time. A map's line has none, but is known to
// have been written between two reads of the file. Where that does not settle which function was at
// an address, the answer names the candidates and does not pick one.
//
// Source lines come from a jitdump's debug records, or else from a name that ends with "FILE:LINE".
//
// Limits: a line, a name or a debug record of 64 KiB; a function of 256 MiB; 4 million functions,
// and as many source lines.
#pragma once

#include "base/cursor.h"
#include "model/catalog.h"

struct jit_code;

struct jit_code *jit_code_create(void);
void jit_code_destroy(struct jit_code *code);
DEFINE_SCOPED(jit_code)

// By which the times in a jitdump are ahead of the recording's, modulo 2^64. It is 0 at first.
void jit_code_set_clock_offset(struct jit_code *code, uint64_t offset_ns);

// When the bytes were written.
struct write_window {
    uint64_t earliest_ns;
    uint64_t latest_ns;
};

// Both take the next bytes of their file, and return how many to step over: whole lines or
// records. For a jitdump that can be more than were given, since machine code is skipped.
size_t jit_code_read_map(struct jit_code *code, struct cursor in, struct write_window window);
size_t jit_code_read_dump(struct jit_code *code, struct cursor in, struct write_window window);

// Equal for two times at which, as far as is known now, the same function was at the address.
uint32_t jit_code_occupant(const struct jit_code *code, uint64_t address, uint64_t time_ns);
// The function that was at the address from `first_ns` to `last_ns`. Its strings last as long as
// `code`, and are the same pointers for the same answer.
struct location_text jit_code_locate(struct jit_code *code, uint64_t address, uint64_t first_ns,
                                     uint64_t last_ns);
