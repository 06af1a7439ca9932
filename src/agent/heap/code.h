// The code of the process that the agent is in: its unwind information, and which libraries the
// recorder has been told of. Any thread; no locks.
#pragma once

#include "unwind/walker.h"

struct loaded_code {
    uint64_t start;
    uint64_t end;
    const void *identity;        // the loader's record of it
    struct unwind_module unwind; // at run-time addresses
};

struct code_span {
    uint64_t start;
    uint64_t size;
};

// Call it once, before there are other threads.
void code_init(void);
bool code_find(uint64_t address, struct loaded_code *code);
// Of the library that holds `address`; empty if there is none.
struct code_span code_span_of(const void *address);

// A function that the library which holds `address` exports, or NULL. Unlike dlsym(), it neither
// allocates nor touches the program's dlerror(), and it sees libraries that were loaded as local.
void *code_find_export(uint64_t address, const char *name);

static inline bool code_span_has(struct code_span span, uint64_t address)
{
    return address - span.start < span.size;
}

// Where the loader starts, and calls the libraries' constructors from. It has no unwind
// information.
extern struct code_span code_of_first_frame;

// What is loaded at the start stays, and a recorder reads it when it arrives.
bool code_is_announced(const struct loaded_code *code, uint32_t visit);
void code_mark_announced(const struct loaded_code *code, uint32_t visit);

// The dynamic loader frees its record of a library before another can take its place. That is seen
// even where libc unloads one by itself, which no dlclose() would show.
extern struct code_span code_of_loader;
extern _Atomic uint32_t code_unload_count;
void code_note_loader_free(const void *block, uint32_t visit);
