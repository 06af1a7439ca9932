// The one interface of the readers of languages' runtimes. A reader works from outside: it knows a
// runtime by one of the process's files, and reads the process's memory. Each has a folder here,
// and a line in `all_runtimes`.
//
// That memory is untrusted, and has moved on since a sample was taken, so a reader bounds each walk
// and checks what it reads. Where it cannot be sure it gives native frames, never a guess.
//
// One thread at a time.
#pragma once

#include "elf/binary.h"
#include "model/core_events.h"
#include "runtimes/target_memory.h"
#include "runtimes/tokens.h"
#include "unwind/walker.h"

struct runtime_type;

// A runtime in one process. A reader's own state is a heap block that starts with this.
struct runtime {
    const struct runtime_type *type;
    void *file;                  // what `examine` gave
    const struct binary *binary; // that it was found in
    uint64_t bias;               // of that: run-time address minus link-time address
    struct token_table *tokens;
    string_list *notes; // see runtime_note()

    // These are set anew before each use.
    struct target_memory memory; // its `tid` is the thread in question
    uint64_t time_ns;            // the moment in question; 0 for now
};

// The return addresses that frame pointers led to at a sample's instant, innermost first. They may
// be on other stacks than the copied one. Where code keeps no frame pointer they are nonsense.
struct frame_chain {
    const uint64_t *returns;
    size_t count;
};

// A thread's stack, walked as far as it could be.
struct runtime_walk {
    struct walk_trace *trace; // leaf first; has stack pointers, which are 0 if they are not known
    enum stack_ending ending;
    bool has_root; // a reader sets it if it has added the outer frames to a walk that was cut
    const struct registers *registers; // of the leaf
    const struct stack_memory *copy;
    const struct walker *walker; // that made it; NULL if it was given
    struct frame_chain chain;    // may be empty
    bool is_still; // the thread is where the walk found it, and the caller checks that it stays
    bool in_kernel;
    struct cursor reading; // see struct stack_capture
    // A reader may set these to the name of a lock, which lasts for ever.
    const char *awaited_lock;
    const char *held_lock;
};

// What a blocked thread, or a task, waits for.
struct runtime_wait {
    enum wait_kind kind; // for a thread, WAIT_NONE takes all but the last two from the native wait
    // Completes "waits for ...". The inspector adds a timeout, and names the thread that holds a
    // lock or is being joined.
    struct buffer text;
    // Any of these could end it: for a thread, threads, by their ids in their own PID namespace;
    // for a task, tasks.
    u64_vector holders;
    bool holder_is_inferred;
    bool has_timeout;
    bool closed;  // see struct thread_status_event
    bool is_idle; // it has no work, or is the runtime's own, and so is never to blame
    bool listens; // see struct thread_status_event
};

static inline void runtime_wait_cleanup(struct runtime_wait *wait)
{
    buffer_cleanup(&wait->text);
    vector_free(&wait->holders);
}

// A goroutine, a coroutine or the like: a stack that has no thread while it waits.
struct runtime_task {
    const char *noun; // as in "goroutine"
    uint64_t id;
    const char *name;               // may be NULL
    const struct walk_trace *trace; // leaf first
    enum stack_ending ending;
    uint64_t started_at; // a word, as in a walk; 0 if it is not known
    struct runtime_wait wait;
};

// Places in the `call` of `explain_wait`, after the number and the arguments.
enum {
    CALL_SP = 7,
    CALL_PC,
};

struct task_visitor {
    void *context;
    void (*visit)(void *context, const struct runtime_task *task);
};

struct runtime_type {
    const char *name;
    size_t size; // of its state, which starts as zeros but for the struct runtime

    // What holds for every process that maps the file; NULL if the runtime is not in it. Every
    // mapped file is shown to it, so it is quick to say no. `elf` lasts only for the call.
    void *(*examine)(struct binary *binary, Elf *elf);
    void (*release)(void *file);

    // The rest may be NULL.
    void (*cleanup)(struct runtime *runtime);

    // Whether `step` is to unwind the code at that address. If so, it sets the range's start and
    // end. If not, it narrows them where they would take in code of its own.
    bool (*owns_code)(struct runtime *runtime, uint64_t address, struct code_range *range);
    // Goes from a frame to its caller, and sets `frame->token` if the one it left has a token. A
    // walk may be made again, or over another copy of the stack, so this keeps nothing between
    // steps but what is in `frame`.
    enum step_result (*step)(struct runtime *runtime, const struct stack_memory *copy,
                             struct frame_state *frame);
    // Adds the frames that are not on the native stack, and hides the interpreter's.
    void (*finish_walk)(struct runtime *runtime, struct runtime_walk *walk);

    // The language's name for the thread, or NULL. The caller frees it.
    char *(*thread_name)(struct runtime *runtime);
    // For a blocked thread. `call` is the number of its system call, and then the six arguments.
    // False leaves it to what is known of native waits.
    bool (*explain_wait)(struct runtime *runtime, const uint64_t *call, struct runtime_wait *wait);
    void (*list_tasks)(struct runtime *runtime, struct task_visitor visitor);
    // The signals whose handlers are the program's and not the runtime's; signal 1 is the lowest
    // bit. Without it, none is.
    uint64_t (*handled_signals)(struct runtime *runtime);
    // The bytes in use in a heap that it collects itself; 0 if that is not known.
    uint64_t (*collected_heap_bytes)(struct runtime *runtime);
};

// Ends with NULL.
extern const struct runtime_type *const all_runtimes[];

// Tells the user, and keeps the note for reports. Repeats are dropped.
void runtime_note(struct runtime *runtime, const char *format, ...) PRINTF_LIKE(2, 3);
