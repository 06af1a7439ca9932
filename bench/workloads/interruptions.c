// Measures what one sample costs the thread that it interrupts. It reads the clock in a loop,
// under as many KiB of used stack as its argument says, and prints the median of the pauses
// between readings, in nanoseconds.
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MAX_PAUSES = 1 << 16,
    SHORTEST_PAUSE_NS = 1000
};

static long pauses[MAX_PAUSES];

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int compare(const void *left, const void *right)
{
    return (*(const long *)left > *(const long *)right) -
           (*(const long *)left < *(const long *)right);
}

int main(int count, char **words)
{
    size_t bytes = count > 1 ? 1024 * strtoul(words[1], NULL, 10) : 1;
    explicit_bzero(alloca(bytes), bytes);
    size_t found = 0;
    for (long last = now_ns(), end = last + 1000000000; last < end && found < MAX_PAUSES;) {
        long now = now_ns();
        if (now - last >= SHORTEST_PAUSE_NS)
            pauses[found++] = now - last;
        last = now;
    }
    qsort(pauses, found, sizeof *pauses, compare);
    printf("%ld\n", pauses[found / 2]);
    return 0;
}
