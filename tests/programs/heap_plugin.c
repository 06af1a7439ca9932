// Leaks SIZE bytes from a function called NAME, whose frame also depends on SIZE.
#include <stdlib.h>

#ifndef NAME
#define NAME plugin
#define SIZE 1
#endif

void *volatile last_block;

__attribute__((noinline)) static void NAME(void)
{
    volatile char locals[SIZE * 8];
    locals[0] = 0;
    last_block = malloc(SIZE + locals[0]);
}

void enter(void)
{
    NAME();
    last_block = NULL;
}
