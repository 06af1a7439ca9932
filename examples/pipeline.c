// A request pipeline of three stages, each on its own thread, with probes:
//
//     reader --queue--> worker --queue--> writer
//                           \--queue--> auditor (every tenth request fans out to it)
//
//     pipeline [--requests N] [--rate PER_SECOND] [--plant CAUSE] [--delay MICROSECONDS]
//
// With --requests 0 it runs until it is stopped. --plant makes one request in a hundred slow, in
// one of the ways that `causes` lists, by about the delay. README.md beside this file is a tour.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sonde/probe.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEPT_APART __attribute__((noinline))

enum {
    QUEUE_LENGTH = 1024,
    LONGEST_PAYLOAD = 2048,
};

enum cause {
    NONE,
    FUNCTION,
    MUTEX,
    COMPETITOR,
    FSYNC,
    FAULTS,
    QUEUE,
    CAUSE_COUNT
};
static const char *const causes[] = {"none",  "function", "mutex", "competitor",
                                     "fsync", "faults",   "queue"};

enum kind {
    GET,
    PUT,
    STOP
};

struct request {
    uint64_t number;
    enum kind kind;
    size_t size;
    sonde_txn_token token; // what lets the transaction follow it to the next thread
};

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct request items[QUEUE_LENGTH];
    size_t first;
    size_t count;
};

static struct queue work = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
static struct queue replies = {.lock = PTHREAD_MUTEX_INITIALIZER,
                               .changed = PTHREAD_COND_INITIALIZER};
static struct queue audits = {.lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};

static enum cause planted;
static uint64_t delay_us = 2000;
static pthread_mutex_t store_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t disturb;
static sem_t disturbed;
static sem_t answered;
static int journal_fd;
static volatile uint64_t result;

static void push(struct queue *queue, struct request request)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->count == QUEUE_LENGTH)
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->items[(queue->first + queue->count++) % QUEUE_LENGTH] = request;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}

static struct request pop(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (!queue->count)
        pthread_cond_wait(&queue->changed, &queue->lock);
    struct request request = queue->items[queue->first++ % QUEUE_LENGTH];
    queue->count--;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
    return request;
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

__attribute__((always_inline)) static inline void compute(uint64_t microseconds)
{
    for (uint64_t end_ns = now_ns() + 1000 * microseconds; now_ns() < end_ns;) {
        for (int i = 0; i < 500; i++)
            result = result * 31 + 7;
    }
}

static bool suffers(const struct request *request, enum cause cause)
{
    return planted == cause && request->number % 100 == 50;
}

KEPT_APART static void rebuild_index(void)
{
    compute(delay_us);
}

KEPT_APART static void grow_cache(void)
{
    size_t size = (delay_us / 2 + 1) * (size_t)sysconf(_SC_PAGESIZE);
    char *cache = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (cache == MAP_FAILED)
        return;
    madvise(cache, size, MADV_NOHUGEPAGE);
    memset(cache, 1, size);
    munmap(cache, size);
}

KEPT_APART static void sync_journal(void)
{
    static char entry[1 << 12];
    // On a fast disk, it takes several entries to make up the delay.
    for (uint64_t end_ns = now_ns() + 1000 * delay_us; now_ns() < end_ns;) {
        if (pwrite(journal_fd, entry, sizeof entry, 0) < 0 || fsync(journal_fd) < 0) {
            perror("journal");
            return;
        }
    }
}

KEPT_APART static void compact_store(void)
{
    pthread_mutex_lock(&store_lock);
    sem_post(&disturbed);
    compute(delay_us + 200);
    pthread_mutex_unlock(&store_lock);
}

KEPT_APART static void crunch_numbers(void)
{
    compute(delay_us + 200);
    sem_post(&disturbed);
}

KEPT_APART static void expire_sessions(void)
{
    sem_post(&disturbed);
    compute(delay_us + 100);
}

KEPT_APART static void checksum(size_t size)
{
    SONDE_SCOPE(checksum);
    SONDE_SIZE(checksum, size);
    for (size_t i = 0; i < size; i++)
        result = result * 31 + i;
}

KEPT_APART static void look_up(const struct request *request)
{
    pthread_mutex_lock(&store_lock);
    compute(3);
    pthread_mutex_unlock(&store_lock);
    if (suffers(request, FUNCTION))
        rebuild_index();
    if (suffers(request, FAULTS))
        grow_cache();
}

static void stay_on_one_cpu(void)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    size_t cpu = 0;
    while (!CPU_ISSET(cpu, &allowed))
        cpu++;
    CPU_ZERO(&allowed);
    CPU_SET(cpu, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

// Stays runnable, but lets the neighbour have the CPU. Priorities would do the same, but a high one
// takes privilege, and a low one would lose to every other program too.
static void give_way(void)
{
    sem_post(&disturb);
    while (sem_trywait(&disturbed) != 0)
        sched_yield();
}

// The thread that is to blame for a held mutex or a taken CPU.
static void *run_neighbour(void *unused)
{
    pthread_setname_np(pthread_self(), "neighbour");
    if (planted == COMPETITOR)
        stay_on_one_cpu();
    while (sem_wait(&disturb) == 0) {
        if (planted == MUTEX)
            compact_store();
        else
            crunch_numbers();
    }
    return unused;
}

static void *run_worker(void *unused)
{
    pthread_setname_np(pthread_self(), "worker");
    if (planted == COMPETITOR)
        stay_on_one_cpu();
    for (struct request request; (request = pop(&work)).kind != STOP;) {
        if (!request.size) {
            expire_sessions();
            continue;
        }
        SONDE_TXN_RESUME(dequeued, request.token);
        if (suffers(&request, COMPETITOR))
            give_way();
        look_up(&request);
        SONDE_PROBE(looked_up);
        if (request.kind == PUT) {
            SONDE_TXN_BEGIN(store); // a transaction inside the request's
            checksum(request.size);
            SONDE_TXN_END(stored);
            SONDE_PROBE(updated);
        }
        request.token = SONDE_TXN_SUSPEND(handed_on);
        push(&replies, request);
        if (request.number % 10 == 9)
            push(&audits, request); // the same token, resumed twice
    }
    push(&replies, (struct request){.kind = STOP});
    push(&audits, (struct request){.kind = STOP});
    return unused;
}

static void *run_writer(void *unused)
{
    pthread_setname_np(pthread_self(), "writer");
    for (struct request request; (request = pop(&replies)).kind != STOP;) {
        SONDE_TXN_RESUME(writing, request.token);
        compute(2);
        if (suffers(&request, FSYNC))
            sync_journal();
        SONDE_TXN_END(replied);
        if (planted && suffers(&request, planted))
            sem_post(&answered);
    }
    return unused;
}

static void *run_auditor(void *unused)
{
    pthread_setname_np(pthread_self(), "auditor");
    for (struct request request; (request = pop(&audits)).kind != STOP;) {
        SONDE_TXN_RESUME(auditing, request.token);
        compute(5);
        SONDE_TXN_END(audited);
    }
    return unused;
}

static void read_request(uint64_t number)
{
    struct request request = {number, number % 4 ? GET : PUT, 1 + number * 997 % LONGEST_PAYLOAD,
                              0};
    if (suffers(&request, MUTEX))
        sem_post(&disturb);
    if (suffers(&request, QUEUE))
        push(&work, (struct request){.size = 0}); // a chore, which gets in ahead of it
    if (suffers(&request, MUTEX) || suffers(&request, QUEUE))
        sem_wait(&disturbed);

    SONDE_TXN_BEGIN(received);
    compute(1);
    SONDE_PROBE_DATA(parsed, request.kind, request.size);
    request.token = SONDE_TXN_SUSPEND(queued);
    push(&work, request);
    // Or the requests behind it would be slow too.
    if (planted && suffers(&request, planted))
        sem_wait(&answered);
}

static bool read_options(char **words, uint64_t *requests, uint64_t *rate)
{
    for (; words[0] && words[1]; words += 2) {
        if (strcmp(words[0], "--requests") == 0)
            *requests = strtoull(words[1], NULL, 10);
        else if (strcmp(words[0], "--rate") == 0)
            *rate = strtoull(words[1], NULL, 10);
        else if (strcmp(words[0], "--delay") == 0)
            delay_us = strtoull(words[1], NULL, 10);
        else if (strcmp(words[0], "--plant") != 0)
            return false;
        else
            while (planted < CAUSE_COUNT && strcmp(words[1], causes[planted]) != 0)
                planted++;
    }
    return !words[0] && *rate && planted < CAUSE_COUNT;
}

int main(int count, char **words)
{
    uint64_t requests = 1000;
    uint64_t rate = 400;
    if (count < 1 || !read_options(words + 1, &requests, &rate)) {
        fputs("usage: pipeline [--requests N] [--rate PER_SECOND] [--delay MICROSECONDS]\n"
              "                [--plant function|mutex|competitor|fsync|faults|queue]\n",
              stderr);
        return 2;
    }
    char journal[] = "pipeline-journal-XXXXXX";
    if (planted == FSYNC && (journal_fd = mkstemp(journal)) < 0) {
        perror(journal);
        return 1;
    }
    sem_init(&disturb, 0, 0);
    sem_init(&disturbed, 0, 0);
    sem_init(&answered, 0, 0);
    void *(*const stages[])(void *) = {run_worker, run_writer, run_auditor, run_neighbour};
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, stages[i], NULL);

    for (uint64_t number = 0, due_ns = now_ns(); !requests || number < requests; number++) {
        due_ns += 1000000000 / rate;
        struct timespec due = {(time_t)(due_ns / 1000000000), (long)(due_ns % 1000000000)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        read_request(number);
        if (planted && number % 100 == 50)
            due_ns = now_ns();
    }
    push(&work, (struct request){.kind = STOP});
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    if (planted == FSYNC)
        unlink(journal);
    printf("%llu requests\n", (unsigned long long)requests);
    return 0;
}
