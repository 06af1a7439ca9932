#include "base/huge_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE_BYTES MIB(2)

static size_t in_huge_pages(size_t size)
{
    return size < MIB(1) ? 0 : (size + HUGE_PAGE_BYTES - 1) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
}

void *huge_memory_zeroed(size_t size)
{
    size_t whole = in_huge_pages(size);
    if (!whole)
        return memory_zeroed(1, size);
    char *mapped = mmap(NULL, whole + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        abort();
    size_t lead = -(uintptr_t)mapped % HUGE_PAGE_BYTES;
    munmap(mapped, lead);
    munmap(mapped + lead + whole, HUGE_PAGE_BYTES - lead);
    madvise(mapped + lead, whole, MADV_HUGEPAGE);
    return mapped + lead;
}

// All of its pages, since realloc() cannot move a mapping that has been split.
void huge_memory_advise(void *block, size_t size)
{
    size_t lead = (uintptr_t)block % (size_t)getpagesize();
    if (size >= 2 * HUGE_PAGE_BYTES)
        madvise((char *)block - lead, lead + size, MADV_HUGEPAGE);
}

void huge_memory_free(void *block, size_t size)
{
    if (block && in_huge_pages(size))
        munmap(block, in_huge_pages(size));
    else
        free(block);
}
