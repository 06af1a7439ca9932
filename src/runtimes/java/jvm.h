// The state of the reader of one JVM, which the files of this folder share.
#pragma once

#include "runtimes/java/classes.h"
#include "runtimes/java/code_cache.h"
#include "runtimes/java/history.h"
#include "runtimes/java/layout.h"
#include "runtimes/java/methods.h"
#include "runtimes/java/objects.h"
#include "runtimes/java/threads.h"

enum jvm_state {
    JVM_LOADING,
    JVM_STARTING, // its layout is known, but it has not generated code yet
    JVM_READABLE,
    JVM_UNKNOWN, // it is left to native unwinding
};

struct jvm {
    struct runtime runtime;
    enum jvm_state state;
    uint64_t asked_ns; // the moment for which it was last found not to be ready
    bool has_whole_layout;
    unsigned version; // as in 21
    struct vm_layout at;
    struct jvm_history history;
    struct code_cache code;
    struct method_table methods;
    struct object_reader objects;
    struct thread_table threads;
    struct starting_classes starting;
};

// These give 0 for what cannot be read.
static inline uint64_t jvm_number(const struct jvm *jvm, uint64_t address, size_t size)
{
    return target_number(&jvm->runtime.memory, address, size);
}

static inline uint64_t jvm_word(const struct jvm *jvm, uint64_t address)
{
    return target_word(&jvm->runtime.memory, address);
}

// As much as can be read.
static inline struct cursor jvm_copy(const struct jvm *jvm, uint64_t address, void *room,
                                     size_t size)
{
    return cursor_over(room, jvm->runtime.memory.read(&jvm->runtime.memory, address, room, size));
}

// Whether the address is in the code of the JVM's own library.
static inline bool jvm_library_has(const struct jvm *jvm, uint64_t address)
{
    const struct segment *segment =
        binary_segment_at(jvm->runtime.binary, address - jvm->runtime.bias);
    return segment && segment->executable;
}
