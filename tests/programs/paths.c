// Runs through 65,536 different call paths, for as many milliseconds as its argument says.
#include <stdlib.h>

#include "work.h"

void left(unsigned path, int depth);
void right(unsigned path, int depth);

#define DESCEND(path, depth) ((path)&1 ? left : right)((path) >> 1, (depth)-1)

SEPARATE void leaf(void)
{
    SPIN(20000);
}

SEPARATE void left(unsigned path, int depth)
{
    depth ? DESCEND(path, depth) : leaf();
    AFTER_CALL();
}

SEPARATE void right(unsigned path, int depth)
{
    depth ? DESCEND(path, depth) : leaf();
    __asm__ volatile("nop");
}

int main(int count, char **words)
{
    long until = 1000 * (count > 1 ? strtol(words[1], NULL, 10) : 1000);
    for (unsigned n = 0; n % 64 || cpu_microseconds() < until; n++)
        left(n * 40503, 16);
    return 0;
}
