// Serves a number of brief requests with four probes each. One in 100,000 also syncs a file.
#include <fcntl.h>
#include <sonde/probe.h>
#include <stdlib.h>
#include <unistd.h>

static volatile uint64_t result;

static void work(void)
{
    for (uint64_t i = 0; i < 200; i++)
        result = result * 31 + i;
}

int main(int count, char **words)
{
    long requests = count > 1 ? strtol(words[1], NULL, 10) : 0;
    int journal = open("journal", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    for (long number = 1; number <= requests; number++) {
        SONDE_TXN_BEGIN(received);
        work();
        SONDE_PROBE(parsed);
        work();
        SONDE_PROBE(handled);
        if (number % 100000 == 0 && (write(journal, "entry\n", 6) < 0 || fsync(journal) < 0))
            return 1;
        SONDE_TXN_END(replied);
    }
    return 0;
}
