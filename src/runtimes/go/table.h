// Go's own table of its functions (.gopclntab), which every Go program has, also when stripped:
// names, files, lines, inlined calls, and how far each instruction has moved the stack pointer.
// The Go runtime's symtab.go is its specification. Addresses are link-time ones.
//
// Limits: a table is at most 1 GiB, and an address has at most MAX_FRAME_LOCATIONS functions.
// What is damaged is taken as absent. One thread at a time.
#pragma once

#include "model/catalog.h"
#include "runtimes/go/program.h"
#include "runtimes/target_memory.h"

struct go_table;

// `file` reads the program by link-time address, and must outlive the table. NULL if the table is
// not what the program's version should have.
struct go_table *go_table_create(const struct go_program *program, struct target_memory file);
// The same for a file, which must outlive the table.
struct go_table *go_table_load(const struct go_program *program, struct binary *binary);
void go_table_destroy(struct go_table *table);
DEFINE_SCOPED(go_table)

const struct go_program *go_table_program(const struct go_table *table);
const struct target_memory *go_table_file(const struct go_table *table);

struct go_function {
    uint64_t start;
    uint64_t end;
    const char *name;
    bool is_outermost; // nothing calls it
    bool sets_stack;   // it writes the stack pointer in ways that the table does not follow
    bool is_wrapper;   // the compiler made it, to call another
    uint32_t record;   // where the table has it
};

// False outside Go's own functions.
bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *function);
// Looks at every function.
bool go_table_find_named(const struct go_table *table, const char *name,
                         struct go_function *function);

// How far the stack pointer is below where it was at the function's start; negative if not known.
int32_t go_table_stack_delta(const struct go_table *table, const struct go_function *function,
                             uint64_t address);
bool go_table_is_inlined(const struct go_table *table, const struct go_function *function,
                         uint64_t address);

// Fills in the functions at an address, innermost first, and returns how many; 0 outside Go's own.
// As in Go's own stacks, wrappers around other functions are left out, and type arguments are
// "[...]". The strings last as long as the table.
size_t go_table_locate(struct go_table *table, uint64_t address, struct location_text *locations);

// Whether a function of that name is of the runtime or the standard library.
bool go_name_is_of_library(const char *name);
