// The state that the parts of Go's reader share.
#pragma once

#include "base/map.h"
#include "runtimes/go/code.h"
#include "runtimes/go/layout.h"
#include "runtimes/runtime.h"

// What holds for every process that runs one file. All but the first two are read when needed.
struct go_file {
    struct go_program program;
    bool is_known; // its version; if not, the reader does nothing but say so
    bool has_read_code;
    struct go_code *code;
    unsigned layout_tries;
    bool has_layout;
    struct go_layout layout;
};

struct go_reader {
    struct runtime runtime;
    bool has_noted_version;
    struct map c_calls; // by goroutine; see outer_frames.c
    uint64_t lost_c_callers;
    uint64_t span_list; // its address, once that is found
};

// NULL if the version is not known, or the table cannot be read. The user is told.
struct go_code *go_reader_code(struct runtime *runtime);
// The same, and NULL if the process cannot be read.
const struct go_layout *go_reader_layout(struct runtime *runtime);

// For a run-time address, or a hidden one. There must be code.
static inline struct go_place go_reader_place(struct runtime *runtime, uint64_t word)
{
    const struct go_file *file = runtime->file;
    uint64_t address = word_is_hidden(word) ? word ^ WORD_IS_HIDDEN : word;
    return go_code_place(file->code, address - runtime->bias);
}

// step.c
bool go_owns_code(struct runtime *runtime, uint64_t address, struct code_range *range);
enum step_result go_step(struct runtime *runtime, const struct stack_memory *copy,
                         struct frame_state *frame);

// Appends the frames that the process's memory gives now, reading at most `size` bytes of stack.
enum stack_ending go_walk_live(struct runtime *runtime, struct frame_state frame, size_t size,
                               struct walk_trace *trace);

// outer_frames.c
void go_add_outer_frames(struct runtime *runtime, struct runtime_walk *walk);
void go_forget_c_calls(struct runtime *runtime);

// waits.c
void go_list_goroutines(struct runtime *runtime, struct task_visitor visitor);
bool go_explain_wait(struct runtime *runtime, const uint64_t *call, struct runtime_wait *wait);

// timers.c. There must be a layout.
void go_list_timers(struct runtime *runtime, struct task_visitor visitor);

// heap.c
uint64_t go_heap_bytes(struct runtime *runtime);
