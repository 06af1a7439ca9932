// Readies a file's DWARF for libdw, which would otherwise read and inflate every section with zlib.
// For the C library that is most of what a short recording costs. This hides the sections that
// names and lines do not need, and unpacks the others with libdeflate, or with zstd, which older
// versions of libdw lack. Those of middling size are then kept in the user's file cache, under a
// hash of their packed bytes. Limit: a section unpacks to at most 4 GiB, and 1,100 times its size.
#pragma once

#include <gelf.h>

#include "base/vector.h"

struct section_buffer {
    void *contents;
    size_t mapped_bytes; // 0 if it is from malloc()
};

typedef VECTOR(struct section_buffer) section_buffers;

// Changes `elf` in memory to point into `buffers`, so they must outlive its use.
void debug_sections_prepare(Elf *elf, section_buffers *buffers);
void section_buffers_cleanup(section_buffers *buffers);
