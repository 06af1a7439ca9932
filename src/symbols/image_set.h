// The files that live processes have mapped as code. Each is opened when first seen and held open,
// and only if it is the very file that was mapped: its path may be in another mount namespace, or
// may have been given to another file since.
#pragma once

#include "base/map.h"
#include "base/proc.h"
#include "model/catalog.h"
#include "state/tasks.h"
#include "unwind/unwind_table.h"

// An executable mapping, as the kernel reports it.
struct mapped_code {
    uint64_t start;
    uint64_t size;
    uint64_t file_offset;
    uint64_t device;
    uint64_t inode;            // 0 for anonymous memory
    uint64_t inode_generation; // 0 if not known
    const char *path;
    uint64_t time_ns;             // a moment when it was mapped
    const proc_mappings *listing; // all of the process's, if it was read from /proc; or NULL
};

static inline struct mapped_code mapped_code_of(const struct proc_mapping *listed, uint64_t time_ns)
{
    return (struct mapped_code){
        .start = listed->start,
        .size = listed->end - listed->start,
        .file_offset = listed->file_offset,
        .device = listed->device,
        .inode = listed->inode,
        .path = listed->path,
        .time_ns = time_ns,
    };
}

struct image {
    char *path;
    bool is_generated;      // anonymous memory, or a file that holds JIT code
    struct binary *binary;  // NULL if it could not be read
    uint64_t member_offset; // where the binary starts in the mapped file, if that is an archive
    module_id module;       // in the current epoch; 0 until needed
    bool is_examined;       // for a runtime; see runtime_set.h
    struct runtime_file *runtime; // NULL if it has none

    // The set's own.
    struct unwind_table *unwind;
    uint64_t device;
    uint64_t inode;
    uint64_t mapped_ns; // when it was first known to be mapped
    int archive_fd;     // with a `member_offset`
    bool in_use;
};

// All zeros is empty.
struct image_set {
    VECTOR(struct image *) images;
    struct map by_file;
    struct image *vdso;
    struct image *generated;
    uint32_t last_serial;
    size_t next_sweep_count;
};

void image_set_cleanup(struct image_set *set);

// `tid` is a thread of the process that has the mapping; it may have ended.
struct image *image_set_find(struct image_set *set, uint32_t tid, const struct mapped_code *code);
// Loads the image's call frame information on first use. NULL if it has no readable file.
const struct unwind_module *image_set_unwind(struct image_set *set, struct image *image);
module_id image_module(struct image *image, struct catalog *catalog);

void image_set_forget_modules(struct image_set *set);
// Once there are many, closes those that no process of those tables has mapped.
void image_set_sweep(struct image_set *set, const struct task_table *const *tables, size_t count);
