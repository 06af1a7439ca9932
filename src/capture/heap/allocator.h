// Finds allocators in files, and says which of the target's allocators nothing is watching.
#pragma once

#include <sys/stat.h>

#include "base/map.h"
#include "capture/source.h"
#include "elf/binary.h"

// A function by which the C library is told from an allocator that replaces its malloc().
#define LIBC_MARK "getauxval"

enum allocator_call {
    ALLOCATOR_MALLOC,  // size
    ALLOCATOR_CALLOC,  // count, size
    ALLOCATOR_REALLOC, // block, size
    ALLOCATOR_ALIGNED, // alignment, size
    ALLOCATOR_POSIX_MEMALIGN,
    ALLOCATOR_FREE,
};

struct allocator_entry {
    uint64_t file_offset;
    enum allocator_call call;
};

struct allocator {
    VECTOR(struct allocator_entry) entries; // empty if the file has none
    bool is_static;                         // no library can be preloaded into it
    bool has_own_strdup;                    // which need not call any of the entries
    bool has_sanitizer;                     // whose hooks the agent uses
};

void allocator_find(struct binary *binary, struct allocator *allocator);
void allocator_cleanup(struct allocator *allocator);
// Whether uprobes can follow it, as they can malloc, mallocx and mi_free.
bool allocator_call_is_known(const char *name);
// Whether it starts as an allocator's own names do, such as mi_zalloc.
bool allocator_name_has_prefix(const char *name);

// All zeros but the journal is empty.
struct allocator_watch {
    struct journal *journal;
    struct map programs; // by file: whether uprobes cover it, once it has been looked at
    bool all_are_probed;
};

// A key for a map, which changes when the file does.
uint64_t allocator_file_key(const struct stat *file);
void allocator_mark_probed(struct allocator_watch *watch, const struct binary *program);
// Whether the file is a program that has been looked at or is probed.
bool allocator_knows_program(const struct allocator_watch *watch, const struct binary *binary);
// Notes it if the process's program has an allocator of its own that the agent cannot see.
void allocator_check_process(struct allocator_watch *watch, uint32_t pid);
void allocator_note_no_agent(struct allocator_watch *watch, uint32_t pid);
void allocator_watch_cleanup(struct allocator_watch *watch);
