// The code that a JVM has generated. It lies in a few heaps, in pieces called blobs. Each heap has
// a map with a byte for each of its segments, which says how far back the blob starts.
//
// A blob is copied when it is first met, and its header is read again whenever history.h has a
// doubt. Limits: 8 heaps, 16 MiB for a blob, 32 MiB of copies and 131,072 blobs for a process.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/map.h"
#include "runtimes/java/history.h"

enum blob_kind {
    BLOB_STUB,
    BLOB_METHOD, // compiled, or the wrapper of a native one
    BLOB_INTERPRETER,
    BLOB_ADAPTER,      // moves arguments, between interpreted and compiled code
    BLOB_DISPATCH,     // picks a method and jumps to it, without a frame
    BLOB_CONTINUATION, // switches virtual threads
    BLOB_UPCALL,       // called by native code
};

// A part of a blob's copy.
struct blob_part {
    uint64_t offset;
    uint64_t size;
};

struct blob {
    uint64_t start;
    uint64_t end;
    uint64_t name;
    enum blob_kind kind;
    uint64_t code_start;
    uint64_t code_end;
    uint64_t frame_complete; // the prologue ends here at the latest
    uint32_t frame_bytes;    // with the return address; 0 if that varies
    struct presence presence;
    bool is_gone;
    struct buffer copy; // of the blob, and then of what it keeps elsewhere

    // The rest is of methods.
    uint64_t method;
    uint32_t compile_id;
    uint64_t entry; // after the check of the receiver's class
    uint64_t stubs_start;
    uint64_t deopt_handlers[2];  // where a frame returns to once it has been deoptimised
    uint32_t original_pc_offset; // where in the frame its real return address is then
    struct blob_part places, scopes, metadata;
    struct map tokens; // see scopes.c
};

// Where the interpreter starts a method of one kind.
struct method_entry {
    uint64_t start;
    uint64_t end;
};

struct listed_blob {
    uint64_t start;
    struct blob *blob;
};

// All zeros is empty.
struct code_cache {
    struct code_heap {
        uint64_t address; // of the JVM's structure
        uint64_t start;
        uint64_t end;
        uint64_t segment_map;
        unsigned segment_shift;
    } heaps[8];
    size_t heap_count;
    uint64_t start; // of all the heaps
    uint64_t end;
    uint64_t call_stub_return; // where the first Java frame after native ones returns to

    VECTOR(struct listed_blob) blobs; // in order; they do not overlap
    VECTOR(struct blob *) replaced;
    size_t copied_bytes;
    VECTOR(struct method_entry) method_entries;
};

// False until the JVM has generated its first code.
bool code_cache_open(struct jvm *jvm);
void code_cache_cleanup(struct code_cache *cache);
// Keeps to the limits. Blobs that were found before this may be gone after it.
void code_cache_tidy(struct code_cache *cache);
bool code_cache_is_short_of_room(const struct jvm *jvm);

static inline bool code_cache_has(const struct code_cache *cache, uint64_t address)
{
    return address >= cache->start && address < cache->end;
}

// The blob whose code has that address, or NULL.
struct blob *code_cache_find(struct jvm *jvm, uint64_t address);
// False if other code may have been in its place at the moment in question.
bool blob_was_there(const struct jvm *jvm, const struct blob *blob);
// Reads its header again. True also if the process has ended.
bool blob_is_unchanged(const struct jvm *jvm, const struct blob *blob);
// NULL for the rest of the interpreter.
const struct method_entry *code_cache_method_entry(const struct code_cache *cache, uint64_t pc);

static inline struct cursor blob_part(const struct blob *blob, struct blob_part part)
{
    struct cursor in = cursor_over(blob->copy.items, blob->copy.count);
    cursor_bytes(&in, part.offset);
    return cursor_slice(&in, part.size);
}

// Its code between two addresses, as far as it has any there.
static inline struct cursor blob_code(const struct blob *blob, uint64_t start, uint64_t end)
{
    start = max_u64(start, blob->code_start);
    return blob_part(blob, (struct blob_part){start - blob->start,
                                              excess_u64(min_u64(end, blob->code_end), start)});
}
