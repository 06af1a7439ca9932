// What a file says of the Go in it: the version, and where the runtime keeps its tables. That is
// all in sections that stripping leaves, so no symbol is used. It serves files for any 64-bit CPU.
//
// Limits: the data that is searched for the runtime's `moduledata` is at most 256 MiB.
#pragma once

#include "elf/binary.h"

// As in "1.18".
enum {
    GO_OLDEST_MINOR = 18,
    GO_NEWEST_MINOR = 26,
};

// Link-time addresses.
struct go_span {
    uint64_t start;
    uint64_t end;
};

struct go_program {
    unsigned minor; // 0 if it is older than the oldest, or does not say
    struct go_span table;
    struct go_span text;
    struct go_span variables[2]; // that start as zeros: with pointers, and without
    struct go_span types;
    uint64_t function_data; // what a function's offsets to its other data count from
};

bool elf_is_go(Elf *elf);
// Whether it is Go of a known version, and has no code in C.
bool elf_is_pure_go(Elf *elf);

// False if the version is not known, or the tables are not found. It always sets `minor`.
bool go_program_read(Elf *elf, struct go_program *program);
