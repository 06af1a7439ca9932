// Two threads that allocate and free, 30 calls deep. Usage: allocations COUNT_FOR_EACH
#include <pthread.h>
#include <stdlib.h>

static long count;

__attribute__((noinline)) static void descend(int depth)
{
    if (depth) {
        descend(depth - 1);
        __asm__ volatile("");
        return;
    }
    void *blocks[64] = {0};
    for (long i = 0; i < count; i++) {
        free(blocks[i % 64]);
        blocks[i % 64] = malloc(16 + (size_t)(i % 13) * 24);
        __asm__ volatile("" ::"r"(blocks) : "memory");
    }
    for (int i = 0; i < 64; i++)
        free(blocks[i]);
}

static void *run(void *unused)
{
    descend(30);
    return unused;
}

int main(int argument_count, char **arguments)
{
    count = argument_count > 1 ? strtol(arguments[1], NULL, 10) : 0;
    pthread_t other;
    pthread_create(&other, NULL, run, NULL);
    run(NULL);
    return pthread_join(other, NULL);
}
