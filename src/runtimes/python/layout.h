// Where one build of CPython keeps what sonde reads. It holds only numbers, so that it can be
// handed to an agent or to a BPF program. All are offsets in bytes, the same on x86-64 and aarch64.
#pragma once

#include <stdint.h>

struct python_layout {
    uint64_t runtime_address;   // of _PyRuntime
    uint64_t code_type_address; // of PyCode_Type
    uint32_t minor;             // 3.9 is 9
    uint32_t is_free_threaded;
    uint32_t header_bytes; // of any object. Its type comes last in that, and a size follows

    struct {
        uint32_t interpreters;
        uint32_t gil; // up to 3.11
    } runtime;
    struct {
        uint32_t next;
        uint32_t threads;
        uint32_t modules;
        uint32_t collecting;
        uint32_t gil; // from 3.12: a pointer
    } interpreter;
    struct {
        uint32_t holder; // a thread's state
        uint32_t locked;
    } gil;
    struct {
        uint32_t next;
        uint32_t interpreter;
        uint32_t pthread;
        uint32_t tid;            // from 3.11
        uint32_t tid_in_pthread; // where the C library's own descriptor has it
        uint32_t frame;          // not in 3.11 and 3.12, where the cframe has it
        uint32_t cframe; // 3.10 to 3.12: a struct on the C stack for each entry to the interpreter
    } thread;
    struct {
        uint32_t frame; // from 3.11
        uint32_t previous;
    } cframe;
    struct {
        uint32_t previous;
        uint32_t code;
        uint32_t instruction; // an index up to 3.10, and then a pointer
        uint32_t owner;       // from 3.12; in 3.11, whether it is an entry to the interpreter
        uint32_t locals;
        uint32_t bytecode_index; // where each thread has its own bytecode; or else 0
    } frame;
    struct {
        uint32_t file;
        uint32_t name; // qualified from 3.11
        uint32_t plain_name;
        uint32_t first_line;
        uint32_t line_table;
        uint32_t bytecode;        // from 3.11
        uint32_t bytecode_copies; // with `bytecode_index`
        uint32_t serial;          // from 3.12
    } code;
    struct {
        uint32_t ascii_bytes; // before the characters
        uint32_t compact_bytes;
        uint32_t kind_shift; // in its state
    } string;
};

enum {
    PYTHON_INSTRUCTION_BYTES = 2
};

// The fields that follow the header of a string, and of a bytes object.
enum {
    PYTHON_SIZE = 0,
    PYTHON_HASH = 8,
    PYTHON_STRING_STATE = 16,
    PYTHON_BYTES_DATA = 16,
};

// The bits of a string's state, from its kind up.
enum {
    PYTHON_STRING_KIND_MASK = 7, // the bytes in each character
    PYTHON_STRING_IS_COMPACT = 8,
    PYTHON_STRING_IS_ASCII = 16,
};

// Of a name or a path.
enum {
    MAX_PYTHON_CHARACTERS = 1024
};

// How much of a string has to be copied, from its start. `state` has been shifted. Only an instance
// of a subclass of str has its characters elsewhere, and gives 0.
static inline uint64_t python_string_bytes(const struct python_layout *layout, uint64_t length,
                                           uint64_t state)
{
    uint64_t start =
        state & PYTHON_STRING_IS_ASCII ? layout->string.ascii_bytes : layout->string.compact_bytes;
    length = length < MAX_PYTHON_CHARACTERS ? length : MAX_PYTHON_CHARACTERS;
    return state & PYTHON_STRING_IS_COMPACT ? start + length * (state & PYTHON_STRING_KIND_MASK)
                                            : 0;
}
