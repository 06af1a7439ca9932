// Turns what was captured of a thread (registers, a copy of its stack, kernel addresses) into an
// interned stack, for live sources and importers alike. One thread at a time.
//
// Each step is taken by call frame information (unwind/walker.h), or else by reading the code
// (unwind/guesser.h), or else by the frame pointer. A walk that leaves the copy may be joined from
// the live thread (unwind/joiner.h). Any other that stops short of the root starts at "[cut]".
// The reader of a runtime (runtimes/runtime.h) takes the steps through its own code, and then adds
// the frames that are not on the native stack.
#pragma once

#include "model/event.h"
#include "symbols/code_source.h"
#include "symbols/detours.h"

// A deeper stack keeps its innermost frames and is cut.
enum {
    MAX_STACK_FRAMES = 16384
};

struct given_walk {
    const uint64_t *addresses; // leaf first, as in struct walk_trace
    size_t count;
    enum stack_ending ending;
    const uint64_t *stack_pointers; // may be NULL
};

struct stack_capture {
    uint64_t time_ns;
    const uint64_t *kernel_addresses; // leaf first
    size_t kernel_count;
    bool has_user;       // false for kernel threads, and late in an exit
    bool is_foreign_abi; // such as 32-bit code; only its pc is of use
    bool is_still;   // the thread is not running, so its caller can copy more instead of joining
    bool is_current; // it has just been copied from a thread that is blocked
    struct registers registers;
    struct stack_memory memory;
    struct frame_chain chain; // may be empty
    // If someone else has walked the user's stack, this takes the place of the registers and
    // memory.
    const struct given_walk *given;
    uint64_t
        exact_address; // if not 0, the user's leaf, which precise events know better than a walk
    // What was read of an interpreter's frames at that instant, in its reader's own format; or
    // empty.
    struct cursor reading;
};

struct built_stack {
    stack_id stack;
    enum stack_ending ending;
    // The names of locks, where a runtime's reader knows of them; or 0.
    string_id awaited_lock;
    string_id held_lock;
};

struct stack_builder;

// `code` must outlive the builder.
struct stack_builder *stack_builder_create(struct catalog *catalog, struct code_source *code);
void stack_builder_destroy(struct stack_builder *builder);
// `detours` may be NULL.
void stack_builder_see_through(struct stack_builder *builder, const struct detours *detours);

struct built_stack stack_builder_build(struct stack_builder *builder, const struct task *task,
                                       const struct stack_capture *capture);

// For a walk that is finished, and is of no thread: a goroutine's, say. `task` is any thread of its
// process. An empty one gives 0.
stack_id stack_builder_intern(struct stack_builder *builder, const struct task *task,
                              const struct given_walk *walk, uint64_t time_ns);

// Call it when a process's mappings have changed.
void stack_builder_note_mapping(struct stack_builder *builder);
void stack_builder_forget_task(struct stack_builder *builder, const struct task *task);
// Call it about once a second: it forgets what was worked out from generated code.
void stack_builder_tidy(struct stack_builder *builder);
// Goes on with the catalog of a new epoch.
void stack_builder_restart(struct stack_builder *builder, struct catalog *catalog);
