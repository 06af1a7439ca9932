// Stands in front of mmap(), munmap() and mremap(). What the allocator maps is the heap itself, and
// is left out.
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/heap/next.h"
#include "agent/heap/python_process.h"
#include "agent/heap/record_allocation.h"

#define IS_WATCHED \
    (recording_state() && !code_span_has(code_of_allocator, (uintptr_t)__builtin_return_address(0)))

static bool is_page_start(const void *address)
{
    return (uintptr_t)address % (size_t)getpagesize() == 0;
}

WATCHED void *watched_mmap(void *address, size_t size, int protection, int flags, int fd,
                           off_t offset)
{
    void *mapped = NEXT(mmap)(address, size, protection, flags, fd, offset);
    if (mapped != MAP_FAILED)
        recording_map(flags & MAP_ANONYMOUS ? HEAP_MMAP : HEAP_MMAP_FILE, mapped, size, CALLER);
    return mapped;
}

EXPORTED void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    __typeof__(&mmap) real = NEXT(mmap);
    return (IS_WATCHED ? watched_mmap : real)(address, size, protection, flags, fd, offset);
}

EXPORTED void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

EXPORTED int munmap(void *address, size_t size)
{
    if (recording_state())
        python_process_check_shutdown();
    if (IS_WATCHED && is_page_start(address))
        recording_unmap(address, size, false);
    return NEXT(munmap)(address, size);
}

EXPORTED void *mremap(void *address, size_t old_size, size_t size, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    void *wanted = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    bool is_watched = IS_WATCHED;
    bool is_tentative = is_watched && recording_unmap(address, old_size, true);
    void *moved = NEXT(mremap)(address, old_size, size, flags, wanted);
    if (is_tentative)
        recording_settle(moved != MAP_FAILED && !(flags & MREMAP_DONTUNMAP));
    if (is_watched && moved != MAP_FAILED)
        recording_map(HEAP_MREMAP, moved, size, CALLER);
    return moved;
}
