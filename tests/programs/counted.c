// Calls whose numbers are known: counted MODE [N].
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// Exported and weak, so that no compiler inlines, clones or merges them.
#define TRACED __attribute__((weak, noinline))

static volatile long sink;

TRACED long leaf(long value)
{
    sink = value; // a line to probe
    return value * 3 + 1;
}

TRACED long middle(long value)
{
    return leaf(value) + leaf(value + 1) + leaf(value + 2);
}

TRACED long fibonacci(long n)
{
    long result = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    sink = result;
    return result;
}

// Arguments in vector registers and on the stack, and a result in vector registers.
TRACED double many(double a, long b, long c, long d, long e, long f, long g, long h, double i)
{
    return a * i + (double)(b + c + d + e + f + g * h);
}

TRACED void nap(long microseconds)
{
    usleep((useconds_t)microseconds);
    sink++;
}

TRACED void *worker(void *rounds)
{
    long total = 0;
    for (long i = 0; i < *(long *)rounds; i++)
        total += middle(i);
    sink = total;
    return NULL;
}

TRACED void allocate(void)
{
    sink = (long)malloc(1000); // NOLINT: it is to leak
}

TRACED void outer(long rounds)
{
    for (long i = 0; i < rounds; i++)
        nap(i == rounds / 2 ? 150000 : 200);
    allocate();
    sink++;
}

static volatile long signal_count;

TRACED void on_signal(int number)
{
    signal_count++;
}

static void run_all(long rounds)
{
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, worker, &rounds);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    printf("%ld %g\n", fibonacci(15), many(1.5, 1, 2, 3, 4, 5, 6, 7, 2.5));
}

static void run_interrupted(long rounds)
{
    signal(SIGALRM, on_signal);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    worker(&rounds);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    printf("%ld\n", signal_count);
}

static void run_plugins(char **paths)
{
    for (; *paths; paths++) {
        void *library = dlopen(*paths, RTLD_NOW);
        long (*entry)(long) = library ? (long (*)(long))dlsym(library, "plugin_entry") : NULL;
        if (!entry)
            exit(3);
        printf("%ld\n", entry(10));
        dlclose(library);
    }
}

int main(int count, char **words)
{
    const char *mode = count > 1 ? words[1] : "all";
    long rounds = count > 2 ? strtol(words[2], NULL, 10) : 100;
    if (!strcmp(mode, "all"))
        run_all(rounds);
    if (!strcmp(mode, "naps"))
        outer(rounds);
    if (!strcmp(mode, "signals"))
        run_interrupted(rounds);
    if (!strcmp(mode, "plugins"))
        run_plugins(words + 2);
    if (!strcmp(mode, "fork"))
        fork();
    if (!strcmp(mode, "spin") || !strcmp(mode, "fork"))
        worker(&rounds);
    // A round for each line of input.
    while (!strcmp(mode, "serve") && puts("ready") && !fflush(stdout) && getchar() == '\n')
        run_all(rounds);
    wait(NULL);
    return 0;
}
