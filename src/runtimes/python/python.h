// The reader of CPython 3.9 to 3.15, and what its files share.
//
// Python's frames are in its heap, and from 3.11 a call from Python to Python makes no C frame. So
// a copy of the C stack is not enough: whoever takes it also makes a reading (reading.h) with
// walk.h, unless the thread is still and can be read here. Its code objects are then named
// (codes.c), and its frames woven in among the native ones (weave.c).
//
// Limits: MAX_PYTHON_ITEMS frames; 65,536 threads; names and paths of 1,024 characters; a line
// table of 4 MiB.
#pragma once

#include "base/map.h"
#include "runtimes/memory_cache.h"
#include "runtimes/python/build.h"
#include "runtimes/python/reading.h"
#include "runtimes/python/waits.h"
#include "runtimes/runtime.h"

#define PYTHON_UNREAD_MARKER "[python, not read]"
#define PYTHON_COLLECTION_MARKER "[garbage collection]"

enum {
    MAX_PYTHON_THREADS = 1 << 16,
    MAX_PYTHON_LINE_TABLE_BYTES = 4 << 20,
    PYTHON_RECENT_TOKENS = 512,
};

typedef VECTOR(struct python_item) python_items;

struct python_reading {
    uint32_t flags; // enum python_reading_flag
    python_items items;
};

struct python {
    struct runtime runtime;
    struct python_layout layout; // see python_layout()
    struct memory_cache cache;   // of one moment; each use of the reader starts by clearing it
    struct python_reading reading;

    struct map states;     // of threads, by their ids in their own PID namespace
    struct map inner_tids; // by the ids that we know them by

    struct map codes;   // by identity
    struct map tokens;  // by identity and offset
    struct map modules; // by file; both are ids in `strings`
    struct string_pool strings;
    // Those of `tokens` that were used lately, since a stack has mostly the frames of the last.
    struct python_recent_token {
        uint64_t identity;
        int64_t offset;
        frame_token token; // 0 where there is none
    } recent_tokens[PYTHON_RECENT_TOKENS];

    struct map late_threads;        // by tid; see late.h
    struct map late_codes;          // tenants (tenants.h); likewise
    struct python_history *history; // likewise

    struct python_waits waits;

    u64_vector words; // of a stack that is being woven
    u64_vector stack_pointers;
    uint64_t evaluation_bytes; // the size of the interpreter's C frame, once one has been seen
};

extern const struct runtime_type runtime_python;

// The reader of Python among a process's `count` runtimes, or NULL.
struct python *python_among(struct runtime *const *runtimes, size_t count);
// With the addresses that it has in this process. NULL if the version is not known.
const struct python_layout *python_layout(struct python *python);

// threads.c. Those that list, find or compare clear the cache.
struct python_thread {
    uint64_t state; // its address
    uint64_t interpreter;
    uint64_t pthread;
    uint32_t tid; // in its own PID namespace
};
typedef VECTOR(struct python_thread) python_threads;
void python_list_threads(struct python *python, python_threads *threads);
// The address of the state of the thread in question, or 0.
uint64_t python_find_thread(struct python *python);
// Reads the frames of the thread with that state, as they are now.
void python_read_thread(struct python *python, uint64_t state, struct python_reading *reading);
// Reads one frame alone, such as a generator's.
bool python_read_frame(struct python *python, uint64_t frame, struct python_item *item);
bool python_is_alive(struct python *python, uint64_t object);
// Whether the code object at `code` is alive, and has that identity.
bool python_code_is(struct python *python, uint64_t code, uint64_t identity);

// strings.c. A str as UTF-8, or NULL. The caller frees it.
char *python_string(const struct python_layout *layout, const struct target_memory *memory,
                    uint64_t address);

// codes.c. Learns the code object of a frame from `memory`, which may be a copy that was made while
// it was alive.
bool python_learn_code(struct python *python, const struct target_memory *memory,
                       const struct python_item *frame);
// The same from pieces of memory, each of which is its address, its size and its bytes.
void python_learn_pieces(struct python *python, struct cursor pieces,
                         const struct python_item *frame);
// Appends such pieces for a frame's code object. False if that is gone, and they are of no use.
bool python_copy_code(struct python *python, const struct python_item *frame,
                      struct buffer *pieces);
// False if its code object is not known and has gone. `*token` is 0 for a frame that is only the
// interpreter's own device.
bool python_find_token(struct python *python, const struct python_item *frame, frame_token *token);
// The same, but quicker.
static inline bool python_token(struct python *python, const struct python_item *frame,
                                frame_token *token)
{
    struct python_recent_token *recent =
        &python->recent_tokens[(frame->identity + (uint64_t)frame->offset / 2) %
                               PYTHON_RECENT_TOKENS];
    *token = recent->token;
    if (*token && recent->identity == frame->identity && recent->offset == frame->offset)
        return true;
    *token = 0;
    if (!python_find_token(python, frame, token))
        return false;
    *recent = (struct python_recent_token){frame->identity, frame->offset, *token};
    return true;
}
void python_forget_codes(struct python *python);

// weave.c. Whether the walk passes through the interpreter.
bool python_is_in_walk(const struct python *python, const struct walk_trace *trace);
// The first native frame, from that index on, that evaluates bytecode; or the count of them all.
size_t python_next_evaluation(struct python *python, const struct walk_trace *trace, size_t index);
// Puts the reading's frames into the walk. If they do not fit it, or `reading` is NULL, the walk
// keeps its native frames under PYTHON_UNREAD_MARKER, if it has been running Python at all.
void python_weave(struct python *python, const struct python_reading *reading,
                  struct runtime_walk *walk);
