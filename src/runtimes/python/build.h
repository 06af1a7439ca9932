// What a file that holds CPython says of it: its version, its layout, and where its code is.
//
// The layouts up to 3.12 are tables, taken from those versions' headers. Later ones describe
// themselves at the start of _PyRuntime, in a struct whose own layout changes with each version.
#pragma once

#include "elf/binary.h"
#include "runtimes/python/layout.h"

enum {
    OLDEST_PYTHON_MINOR = 9,
    NEWEST_PYTHON_MINOR = 15
};

// As linked.
struct address_range {
    uint64_t start;
    uint64_t end;
};

static inline bool address_range_has(struct address_range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

// A program that uses a library's variable may have its own copy, which the library then uses too.
struct python_variable {
    uint64_t address;
    uint64_t slot; // of the library's global offset table; 0 if it has none
};

struct python_build {
    bool is_known;
    bool uses_musl;
    char version[32];            // for a message, if it is not
    struct python_layout layout; // without its addresses
    struct python_variable runtime;
    struct python_variable code_type;
    bool is_in_program;        // the file has code other than the interpreter's
    struct address_range code; // the interpreter's
    // Functions, each with its cold part: _PyEval_EvalFrameDefault, and the collector's main one.
    // In a stripped file only the very first is known.
    struct address_range evaluation[2];
    struct address_range collection[2];
};

// NULL if CPython is not in the file. The caller frees it.
struct python_build *python_build_examine(struct binary *binary, Elf *elf);
// `version` is as in PY_VERSION_HEX, and `words` are the first of _PyRuntime. False if the version
// is not known.
bool python_layout_find(uint64_t version, const uint64_t *words, size_t count,
                        struct python_layout *layout);
