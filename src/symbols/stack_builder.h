// Turns what was captured of a live thread (registers, a copy of its stack, kernel addresses) into
// an interned stack, and sees to it that each new frame gets named. One thread at a time.
#pragma once

#include "model/event.h"
#include "symbols/detours.h"
#include "symbols/image_set.h"
#include "symbols/namer.h"

// A deeper stack keeps its innermost frames and is cut.
enum {
    MAX_STACK_FRAMES = 16384
};

struct stack_capture {
    uint64_t time_ns;
    const uint64_t *kernel_addresses; // leaf first
    size_t kernel_count;
    bool has_user;       // false for kernel threads, and late in an exit
    bool is_foreign_abi; // such as 32-bit code; only its pc is of use
    bool is_still; // the thread is not running, so its caller can copy more instead of joining
    struct registers registers;
    struct stack_memory memory;
};

struct built_stack {
    stack_id stack;
    enum stack_ending ending;
};

struct stack_builder;

// `namer` must outlive the builder.
struct stack_builder *stack_builder_create(struct catalog *catalog, struct namer *namer);
void stack_builder_destroy(struct stack_builder *builder);
// `detours` may be NULL.
void stack_builder_see_through(struct stack_builder *builder, const struct detours *detours);

// Adds the code to the task's process. Returns its image, or NULL if it is not code after all.
struct image *stack_builder_map(struct stack_builder *builder, const struct task *task,
                                const struct mapped_code *code);
struct built_stack stack_builder_build(struct stack_builder *builder, const struct task *task,
                                       const struct stack_capture *capture);

// The frame of an address that someone else has unwound.
frame_id stack_builder_frame(struct stack_builder *builder, const struct task *task,
                             uint64_t address, uint64_t time_ns);
// Sees to the naming of a new frame that someone else has interned, if its file is still held.
void stack_builder_name(struct stack_builder *builder, frame_id id);

void stack_builder_forget_task(struct stack_builder *builder, const struct task *task);
void stack_builder_forget_process(struct stack_builder *builder, const struct process *process);
// Call it about once a second, and before an epoch ends: it passes on late names and frees what no
// listed process needs.
void stack_builder_tidy(struct stack_builder *builder, const struct task_table *tasks);
// Goes on with the catalog of a new epoch.
void stack_builder_restart(struct stack_builder *builder, struct catalog *catalog);
