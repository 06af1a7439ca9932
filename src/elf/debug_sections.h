// Readies a file's DWARF for libdw, which would otherwise read and inflate every section with zlib.
// For the C library that is most of what a short recording costs. This hides the sections that
// names and lines do not need, and unpacks the others with libdeflate, or with zstd, which older
// versions of libdw lack. Limit: a section unpacks to at most 4 GiB, and 1,100 times its size.
#pragma once

#include <gelf.h>

#include "base/vector.h"

typedef VECTOR(void *) section_buffers;

// Changes `elf` in memory to point into `buffers`, so they must outlive its use.
void debug_sections_prepare(Elf *elf, section_buffers *buffers);
void section_buffers_cleanup(section_buffers *buffers);
