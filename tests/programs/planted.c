// About 20 ms of work in four functions. Arguments add to it: `planted PERCENT` makes the whole
// that much slower by way of checksum(), `planted 0 MS` also sleeps, `planted 0 0 MIB` also fills
// memory. $ROUNDS scales it.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "work.h"

#ifndef ROUNDS
#define ROUNDS 12000000
#define PERCENT 0
#endif

// A chain of multiplications takes the same time wherever the linker puts it.
#define CHURN(rounds)                                      \
    for (long i = 0; i < (rounds); i++) {                  \
        state = state * 6364136223846793005ULL + __LINE__; \
        __asm__ volatile("" : "+r"(state));                \
    }

static SEPARATE uint64_t parse(uint64_t state, long rounds)
{
    CHURN(rounds)
    return state;
}

static SEPARATE uint64_t evaluate(uint64_t state, long rounds)
{
    CHURN(rounds)
    return state;
}

static SEPARATE uint64_t render(uint64_t state, long rounds)
{
    CHURN(rounds)
    return state;
}

static SEPARATE uint64_t checksum(uint64_t state, long rounds)
{
    CHURN(rounds)
    return state;
}

static SEPARATE void back_off(long milliseconds)
{
    usleep((useconds_t)(1000 * milliseconds));
    AFTER_CALL();
}

static SEPARATE void fill_cache(size_t bytes)
{
    char *cache = malloc(bytes);
    memset(cache, 1, bytes);
    __asm__ volatile("" : : "r"(cache) : "memory");
    free(cache);
}

int main(int count, char **words)
{
    const char *scale = getenv("ROUNDS");
    long unit = (scale ? atol(scale) : ROUNDS) / 1000;
    uint64_t state = 1;
    for (int pass = 0; pass < 10; pass++) {
        state = render(evaluate(parse(state, 30 * unit), 45 * unit), 15 * unit);
        state =
            checksum(state, (long)((10 + (count > 1 ? atof(words[1]) : PERCENT)) * (double)unit));
    }
    if (count > 2 && atol(words[2]))
        back_off(atol(words[2]));
    if (count > 3)
        fill_cache((size_t)atol(words[3]) << 20);
    return state == 0;
}
