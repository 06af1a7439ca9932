// Something for every source at once.
//
//     together mixed ROUNDS     each request allocates, computes and sleeps in known functions
//     together clocks SECONDS   probes around system calls, which carry the kernel's own time
//     together busy ROUNDS      little but probes, a thousand in each round
#include <sonde/probe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define KEPT_APART __attribute__((noinline))
#else
#define KEPT_APART __attribute__((noinline, noclone))
#endif

static void *volatile block;
static volatile uint64_t result;

static uint64_t read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

KEPT_APART void allocate(void)
{
    for (int i = 0; i < 2000; i++) {
        block = malloc(100);
        free(block);
    }
}

KEPT_APART void compute(void)
{
    for (uint64_t end_ns = read_ns(CLOCK_THREAD_CPUTIME_ID) + 5000000;
         read_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns;) {
        for (int i = 0; i < 50000; i++)
            result = result * 31 + 7;
    }
}

KEPT_APART void rest(void)
{
    usleep(10000);
    result++;
}

KEPT_APART void serve(void)
{
    SONDE_TXN_BEGIN(began);
    allocate();
    compute();
    rest();
    SONDE_TXN_END(ended);
}

KEPT_APART void hand_over(void)
{
    for (int i = 0; i < 500; i++) {
        SONDE_PROBE(quick);
        result = SONDE_TXN_FORK(slow);
    }
}

static void pass_clocks(long seconds)
{
    for (long round = 0; round < seconds * 50; round++) {
        uint64_t before_ns = read_ns(CLOCK_MONOTONIC);
        SONDE_PROBE_DATA(before, before_ns, 0);
        syscall(SYS_getpgid, 0);
        SONDE_PROBE(after);
        SONDE_PROBE_DATA(later, read_ns(CLOCK_MONOTONIC), 0);
        usleep(20000);
    }
}

int main(int count, char **words)
{
    long number = count == 3 ? strtol(words[2], NULL, 10) : 0;
    puts("ready");
    fflush(stdout);
    if (count == 3 && strcmp(words[1], "clocks") == 0)
        pass_clocks(number);
    else if (count == 3 && strcmp(words[1], "busy") == 0)
        while (number--)
            hand_over();
    else
        while (number--)
            serve();
    return 0;
}
