// Finds CPython's free lists by experiment, since their places differ from release to release and
// 3.9 has them in nameless variables. A list's count is the number that goes down as objects of its
// kind are made, and up again as they are released.
#pragma once

#include "agent/heap/python_process.h"

typedef void python_releaser(void *object);

enum python_array_kind {
    PYTHON_LISTS,
    PYTHON_DICTS,
    PYTHON_DICT_KEYS,
    PYTHON_ARRAY_KINDS,
};

// Places are offsets from python_free_lists_home(). A count is an int32_t, or the low half of a
// word.
struct python_free_lists {
    // Those that are chains. The floats' count comes first.
    uint32_t chain_counts[48];
    size_t chains;
    // Before 3.14, the others are arrays.
    bool has_arrays;
    struct python_free_array {
        uint32_t count;
        uint32_t items;
        python_releaser *free;
        python_releaser **destructor; // its type's tp_dealloc; NULL for keys, which are no objects
    } arrays[PYTHON_ARRAY_KINDS];
};

// What has the lists of the thread with that state: its interpreter; or, without a GIL, the state
// itself; or, in 3.9, the library.
static inline uint64_t python_free_lists_home(uint64_t state)
{
    const struct python_layout *layout = python_process.layout;
    return layout->minor == 9         ? python_process.code.start
           : layout->is_free_threaded ? state
                                      : python_word_at(state + layout->thread.interpreter);
}

// The tp_dealloc of an object's type. The type ends the header, and has it after four words.
static inline python_releaser **python_destructor_of(const void *object)
{
    uint32_t header = python_process.layout->header_bytes;
    uint64_t type = python_word_at((uintptr_t)object + header - sizeof(uint64_t));
    return (python_releaser **)(type + header + 4 * sizeof(uint64_t));
}

// For a thread that has the GIL or its like. It makes a few objects, and runs no Python code. False
// unless every list is found.
bool python_free_lists_search(uint64_t home, struct python_free_lists *found);
