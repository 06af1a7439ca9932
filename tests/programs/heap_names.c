// Frees 100 blocks of 1,000 bytes by other names than free(), where the allocator has them.
// With ALLOCATOR defined it is instead a library that has C23's forms, which do not call free().
#include <stdlib.h>
#include <string.h>

#include "work.h"

__attribute__((weak)) void free_sized(void *block, size_t size);
__attribute__((weak)) void free_aligned_sized(void *block, size_t alignment, size_t size);

#ifdef ALLOCATOR

void libc_free(void *block) __asm__("__libc_free");

void free_sized(void *block, size_t size)
{
    libc_free(block);
}

void free_aligned_sized(void *block, size_t alignment, size_t size)
{
    libc_free(block);
}

#else

__attribute__((weak)) void sdallocx(void *block, size_t size, int flags);

static void *volatile last;

SEPARATE void by_standard_names(void)
{
    for (int i = 0; i < 50; i++) {
        last = malloc(1000);
        free_sized(last, 1000);
        last = aligned_alloc(8, 1000);
        free_aligned_sized(last, 8, 1000);
    }
}

SEPARATE void by_jemallocs_name(void)
{
    for (int i = 0; i < 100; i++) {
        last = malloc(1000);
        if (sdallocx)
            sdallocx(last, 1000, 0);
        else
            free(last);
    }
}

int main(int count, char **words)
{
    if (count > 1 && strcmp(words[1], "standard") == 0)
        by_standard_names();
    else
        by_jemallocs_name();
    return 0;
}

#endif
