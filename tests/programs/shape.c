// Spends two parts of its time in heavy() and one in light(). The argument is the total in
// milliseconds.
#include <stdio.h>
#include <stdlib.h>

#include "work.h"

SEPARATE void heavy(long milliseconds)
{
    BURN(milliseconds); // the heavy line
}

SEPARATE void light(long milliseconds)
{
    BURN(milliseconds); // the light line
    AFTER_CALL();
}

SEPARATE void work(long milliseconds)
{
    for (long done = 0; done < milliseconds; done += 60) {
        heavy(40);
        light(20);
    }
}

int main(int count, char **words)
{
    work(count > 1 ? strtol(words[1], NULL, 10) : 600);
    puts("done");
    return 0;
}
