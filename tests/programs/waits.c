// Known amounts of waiting. "quarters": a second each of computing, sleeping, a mutex and a pipe.
// "woken": computes, sleeps, then is woken time and again by a thread that keeps its CPU.
// "naps": computes and sleeps by turns. "busy": computes in one function, then in another.
// These four print what each part really took.
// "early": prints how many waits returned before their time. "many": blocks from 50,000 stacks.
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "work.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t together;
static int ends[2];
static _Atomic int early_returns;

static long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long queued_ms(void)
{
    char line[100] = "0 0";
    FILE *counters = fopen("/proc/thread-self/schedstat", "r");
    if (!counters || !fgets(line, sizeof line, counters))
        abort();
    fclose(counters);
    return strtol(strchr(line, ' '), NULL, 10) / 1000000;
}

// Prints the function's name, its time, and how much of that it waited for a CPU, in milliseconds.
#define TIMED(function)                                                            \
    do {                                                                           \
        long began = now_ms();                                                     \
        long queued = queued_ms();                                                 \
        function();                                                                \
        printf("%s %ld %ld\n", #function, now_ms() - began, queued_ms() - queued); \
    } while (0)

SEPARATE void computing(void)
{
    for (long until = now_ms() + 1000; now_ms() < until;)
        SPIN(100000);
}

SEPARATE void sleeping(void)
{
    sleep(1);
    AFTER_CALL();
}

SEPARATE void on_mutex(void)
{
    pthread_mutex_lock(&lock);
    AFTER_CALL();
}

SEPARATE void on_pipe(void)
{
    char byte;
    if (read(ends[0], &byte, 1) != 1)
        abort();
}

static void *release_later(void *unused)
{
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&together);
    sleep(3);
    pthread_mutex_unlock(&lock);
    sleep(1);
    return (void *)write(ends[1], "", 1);
}

static int quarters(void)
{
    pthread_t helper;
    pthread_barrier_init(&together, NULL, 2);
    if (pipe(ends) != 0 || pthread_create(&helper, NULL, release_later, NULL) != 0)
        return 1;
    pthread_barrier_wait(&together);
    TIMED(computing);
    TIMED(sleeping);
    TIMED(on_mutex);
    TIMED(on_pipe);
    return 0;
}

enum {
    TURNS = 300
};

static void *wake_and_keep_the_cpu(void *unused)
{
    pthread_barrier_wait(&together);
    for (int turn = 0; turn < TURNS; turn++) {
        usleep(2000);
        if (write(ends[1], "", 1) != 1)
            abort();
        BURN(4);
    }
    return unused;
}

SEPARATE void taking_turns(void)
{
    // A thread of this class gives way to any other.
    if (sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) != 0)
        abort();
    pthread_barrier_wait(&together);
    for (int turn = 0; turn < TURNS; turn++)
        on_pipe();
}

static int woken(void)
{
    pthread_t waker;
    cpu_set_t here = {0};
    CPU_SET(sched_getcpu(), &here);
    pthread_barrier_init(&together, NULL, 2);
    if (sched_setaffinity(0, sizeof here, &here) != 0 || pipe(ends) != 0 ||
        pthread_create(&waker, NULL, wake_and_keep_the_cpu, NULL) != 0)
        return 1;
    TIMED(computing);
    TIMED(sleeping);
    TIMED(taking_turns);
    return 0;
}

SEPARATE void napping(void)
{
    for (int turn = 0; turn < 100; turn++) {
        BURN(5 + turn * 7 % 20);
        usleep(1000 * (5 + turn * 13 % 20));
    }
}

static int naps(void)
{
    TIMED(napping);
    return 0;
}

SEPARATE void computing_on(void)
{
    BURN(1000);
}

static int busy(void)
{
    TIMED(computing);
    TIMED(computing_on);
    return 0;
}

static void *alternate(void *way)
{
    int epoll = epoll_create1(0);
    for (long until = now_ms() + 2000; now_ms() < until;) {
        SPIN(400000);
        early_returns += ((long)way == 0   ? epoll_wait(epoll, &(struct epoll_event){0}, 1, 1)
                          : (long)way == 1 ? poll(NULL, 0, 1)
                                           : nanosleep(&(struct timespec){0, 500000}, NULL)) < 0;
    }
    return NULL;
}

static int early(void)
{
    pthread_t threads[3];
    signal(SIGUSR1, SIG_IGN);
    for (long way = 0; way < 3; way++)
        pthread_create(&threads[way], NULL, alternate, (void *)way);
    for (int i = 0; i < 1500; i++) {
        pthread_kill(threads[i % 3], i % 2 ? SIGUSR1 : SIGWINCH);
        usleep(900);
    }
    for (int way = 0; way < 3; way++)
        pthread_join(threads[way], NULL);
    return printf("%d\n", early_returns) < 0;
}

SEPARATE void descend(unsigned path, int depth)
{
    if (!depth) {
        usleep(1);
    } else if (path & 1) {
        descend(path >> 1, depth - 1);
        __asm__ volatile("nop");
    } else {
        descend(path >> 1, depth - 1);
        __asm__ volatile("nop; nop");
    }
}

int main(int count, char **words)
{
    const char *mode = count > 1 ? words[1] : "";
    for (unsigned path = 0; strcmp(mode, "many") == 0 && path < 50000; path++)
        descend(path, 16);
    return strcmp(mode, "quarters") == 0 ? quarters()
           : strcmp(mode, "woken") == 0  ? woken()
           : strcmp(mode, "naps") == 0   ? naps()
           : strcmp(mode, "busy") == 0   ? busy()
           : strcmp(mode, "early") == 0  ? early()
                                         : 0;
}
