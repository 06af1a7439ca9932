// Walks one thread's Python frames. It allocates nothing and has no loop, so the same code runs in
// the recorder, in an agent and in a BPF program. Whoever includes it first defines
//
//     static bool python_read(void *memory, uint64_t address, void *data, uint32_t size);
//
// which must not fault. A thread can be caught half-way through a call or a return, so a walk can
// break; none of it is then of use.
#pragma once

#include "runtimes/python/reading.h"

#define PYTHON_INLINE static inline __attribute__((always_inline))

enum {
    PYTHON_OWNED_BY_C_STACK = 3, // and above: a frame that only marks an entry to the interpreter
    PYTHON_POINTER_TAGS = 3,
};

struct python_walk {
    uint64_t frame; // the next; 0 at the root
    uint64_t cframe;
    uint64_t bytecode;   // of the last frame, from 3.11
    uint32_t owes_entry; // the next item is the entry at `cframe`
    uint32_t is_inside;  // the last item was a frame, whose entry has yet to come
    uint32_t is_broken;
};

// 0 where it cannot be read, which breaks the walk.
PYTHON_INLINE uint64_t python_field(void *memory, struct python_walk *walk, uint64_t address,
                                    uint32_t size)
{
    uint64_t value = 0;
    walk->is_broken |= !python_read(memory, address, &value, size);
    return value;
}

#define PYTHON_WORD(address) python_field(memory, walk, address, sizeof(uint64_t))
#define PYTHON_INT(address) ((int32_t)python_field(memory, walk, address, sizeof(int32_t)))
#define PYTHON_BYTE(address) python_field(memory, walk, address, 1)

// The id, in its own PID namespace, of the thread that has the state at `thread`.
PYTHON_INLINE uint32_t python_thread_id(const struct python_layout *layout, void *memory,
                                        struct python_walk *walk, uint64_t thread)
{
    return (uint32_t)PYTHON_INT(layout->thread.tid ? thread + layout->thread.tid
                                                   : PYTHON_WORD(thread + layout->thread.pthread) +
                                                         layout->thread.tid_in_pthread);
}

// `thread` is the address of the thread's state.
PYTHON_INLINE void python_walk_begin(const struct python_layout *layout, void *memory,
                                     uint64_t thread, struct python_walk *walk)
{
    *walk = (struct python_walk){0};
    if (layout->thread.cframe)
        walk->cframe = PYTHON_WORD(thread + layout->thread.cframe);
    walk->frame = PYTHON_WORD(layout->thread.frame ? thread + layout->thread.frame
                                                   : walk->cframe + layout->cframe.frame);
}

// Fills in the next item but for what python_walk_identify() adds. False at the end, or if the walk
// has broken.
PYTHON_INLINE bool python_walk_next(const struct python_layout *layout, void *memory,
                                    struct python_walk *walk, struct python_item *item)
{
    uint64_t frame = walk->frame;
    if (walk->owes_entry) {
        *item = (struct python_item){.address = walk->cframe};
        walk->cframe = PYTHON_WORD(walk->cframe + layout->cframe.previous);
        walk->owes_entry = walk->is_inside = false;
        if (layout->minor == 11)
            walk->is_broken |= PYTHON_WORD(walk->cframe + layout->cframe.frame) != frame;
        return !walk->is_broken;
    }
    if (!frame || walk->is_broken) {
        walk->is_broken |= walk->is_inside;
        return false;
    }
    *item = (struct python_item){.address = frame};
    walk->frame = PYTHON_WORD(frame + layout->frame.previous);
    uint64_t owner = layout->frame.owner ? PYTHON_BYTE(frame + layout->frame.owner) : 0;
    if (layout->minor >= 12 && owner >= PYTHON_OWNED_BY_C_STACK) {
        walk->is_inside = false;
        return !walk->is_broken;
    }
    walk->is_inside = layout->minor >= 10;
    walk->owes_entry = layout->minor == 10 || (layout->minor == 11 && owner);
    item->code = PYTHON_WORD(frame + layout->frame.code) & ~(uint64_t)PYTHON_POINTER_TAGS;
    uint64_t instruction = frame + layout->frame.instruction;
    uint64_t bytecode = item->code + layout->code.bytecode;
    if (layout->frame.bytecode_index) {
        uint64_t index = (uint32_t)PYTHON_INT(frame + layout->frame.bytecode_index);
        uint64_t copies = PYTHON_WORD(item->code + layout->code.bytecode_copies);
        bytecode = PYTHON_WORD(copies + (index + 1) * sizeof(uint64_t));
    }
    walk->bytecode = bytecode;
    item->offset = layout->minor == 9 ? PYTHON_INT(instruction)
                   : layout->minor == 10
                       ? (int64_t)PYTHON_INT(instruction) * PYTHON_INSTRUCTION_BYTES
                       : (int64_t)(PYTHON_WORD(instruction) - bytecode);
    walk->is_broken |= !item->code;
    return !walk->is_broken;
}

PYTHON_INLINE uint64_t python_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

// A number that no other code object of the process has had, though another may have had its
// address. Before 3.12 that rests on the hash of its name and on the end of its file's name.
PYTHON_INLINE uint64_t python_code_identity(const struct python_layout *layout, void *memory,
                                            struct python_walk *walk, uint64_t code)
{
    uint32_t header = layout->header_bytes;
    walk->is_broken |= PYTHON_WORD(code + header - sizeof(uint64_t)) != layout->code_type_address;
    uint64_t file = PYTHON_WORD(code + layout->code.file);
    uint64_t name = PYTHON_WORD(code + layout->code.plain_name);
    uint64_t hash = python_mix(python_mix(python_mix(0, code), file), name);
    hash = python_mix(hash, PYTHON_WORD(code + layout->code.line_table));
    hash = python_mix(hash, (uint32_t)PYTHON_INT(code + layout->code.first_line));
    if (layout->code.serial)
        return python_mix(hash, (uint32_t)PYTHON_INT(code + layout->code.serial)) >> 1;
    uint64_t end = file + layout->string.ascii_bytes + PYTHON_WORD(file + header + PYTHON_SIZE);
    hash = python_mix(hash, PYTHON_WORD(end - sizeof(uint64_t)));
    return python_mix(hash, PYTHON_WORD(name + header + PYTHON_HASH)) >> 1;
}

// Checks a frame's code object, and sets the item's identity. False if the walk has broken.
PYTHON_INLINE bool python_walk_identify(const struct python_layout *layout, void *memory,
                                        struct python_walk *walk, struct python_item *item)
{
    if (!item->code)
        return true;
    item->identity = python_code_identity(layout, memory, walk, item->code);
    // A frame that has yet to start is one instruction before its code.
    walk->is_broken |= item->offset < -PYTHON_INSTRUCTION_BYTES;
    if (layout->code.bytecode)
        walk->is_broken |=
            item->offset > (int64_t)PYTHON_WORD(item->code + layout->header_bytes + PYTHON_SIZE) *
                               PYTHON_INSTRUCTION_BYTES;
    return !walk->is_broken;
}

// The address of the lock that the thread needs to run Python.
PYTHON_INLINE uint64_t python_gil_address(const struct python_layout *layout, void *memory,
                                          struct python_walk *walk, uint64_t interpreter)
{
    return layout->runtime.gil ? layout->runtime_address + layout->runtime.gil
                               : PYTHON_WORD(interpreter + layout->interpreter.gil);
}

// The flags of a reading that say whether the thread has the GIL and, if so, collects garbage.
PYTHON_INLINE uint32_t python_gil_flags(const struct python_layout *layout, void *memory,
                                        struct python_walk *walk, uint64_t thread)
{
    uint64_t interpreter = PYTHON_WORD(thread + layout->thread.interpreter);
    uint64_t gil = python_gil_address(layout, memory, walk, interpreter);
    if (!gil || !PYTHON_INT(gil + layout->gil.locked) ||
        PYTHON_WORD(gil + layout->gil.holder) != thread)
        return 0;
    return PYTHON_READING_HOLDS_GIL |
           (PYTHON_INT(interpreter + layout->interpreter.collecting) ? PYTHON_READING_COLLECTS : 0);
}
