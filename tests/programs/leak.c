// Loses 1,000 bytes once, and then a hundred times by another way.
#include <stdlib.h>

#include "work.h"

static void *volatile last;

SEPARATE void lose(void)
{
    last = malloc(1000);
}

SEPARATE void once(void)
{
    lose();
    AFTER_CALL();
}

SEPARATE void often(void)
{
    for (int i = 0; i < 100; i++)
        lose();
}

int main(void)
{
    once();
    often();
    return 0;
}
