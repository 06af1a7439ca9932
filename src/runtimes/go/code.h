// What a walk needs to know of each address in a Go program's code, worked out once from its table
// and its instructions. Addresses are link-time ones. For this machine's CPU only.
#pragma once

#include "runtimes/go/table.h"

// The functions of the runtime that a walk cannot treat as ordinary ones.
enum go_role {
    GO_ORDINARY,
    GO_OUTERMOST,
    GO_LEAVES_GOROUTINE, // what it calls runs on the thread's own stack, for no goroutine
    GO_CALLS_C,
    GO_CALLED_FROM_C,
    GO_STANDS_FOR_C,  // is on a goroutine's stack in place of the frames on the thread's own
    GO_INJECTED,      // a signal handler made it look as if the interrupted code had called it
    GO_SIGNAL_ENTRY,  // the kernel calls it
    GO_SIGNAL_RETURN, // and has it return to this
};

struct go_place {
    uint64_t start; // of its function; 0 if that is not known
    uint64_t end;
    const char *name;
    int32_t stack_delta; // see go_table_stack_delta()
    enum go_role role;
    bool is_go;
    bool sets_stack; // see struct go_function
    bool is_wrapper; // and has nothing inlined here
};

struct go_code;

// Takes `table`.
struct go_code *go_code_create(struct go_table *table);
void go_code_destroy(struct go_code *code);
struct go_table *go_code_table(const struct go_code *code);

struct go_place go_code_place(struct go_code *code, uint64_t address);
// The function that the instruction before a return address calls directly, or 0.
uint64_t go_code_callee(struct go_code *code, uint64_t return_address);
// An address in the call that one function makes to another; 0 if it makes none. If it makes
// several, this is the caller's start, which has no line of theirs.
uint64_t go_code_call_site(struct go_code *code, uint64_t caller, uint64_t callee);
// The start of the function of that name, or 0. `name` must be a constant.
uint64_t go_code_function(struct go_code *code, const char *name);

// The part that depends on the CPU: the size of a direct call, and where one that ends at
// `return_address` leads. That is 0 if the bytes are another instruction.
extern const size_t go_call_bytes;
uint64_t go_call_target(const uint8_t *instruction, uint64_t return_address);
