// Transactions whose routes, delays and counts are known. The first argument picks one of `modes`.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sonde/probe.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "probe_switches.h"

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void spin(uint64_t microseconds)
{
    for (uint64_t end_ns = now_ns() + 1000 * microseconds; now_ns() < end_ns;)
        continue;
}

// Prints what its own clock says of the second segment, from inside and from outside.
static void planted(uint64_t count)
{
    uint64_t inner_ns = 0;
    uint64_t outer_ns = 0;
    for (uint64_t i = 0; i < count; i++) {
        SONDE_TXN_BEGIN(request);
        uint64_t before_ns = now_ns();
        SONDE_PROBE_DATA(parsed, i % 4, UINT64_MAX - i);
        uint64_t begin_ns = now_ns();
        spin(i % 4 == 3 ? 600 : 200);
        inner_ns += now_ns() - begin_ns;
        SONDE_PROBE(computed);
        outer_ns += now_ns() - before_ns;
        if (i % 10 == 0)
            SONDE_PROBE(logged);
        if (i == count / 2 + 1)
            usleep(300000);
        SONDE_TXN_END(replied);
    }
    printf("%lu %lu\n", inner_ns, outer_ns);
}

static jmp_buf escape;

static void descend(uint64_t depth)
{
    SONDE_SCOPE(descend);
    SONDE_SIZE(descend, depth);
    if (depth)
        descend(depth - 1);
}

static void leap(void)
{
    SONDE_SCOPE(leap);
    longjmp(escape, 1);
}

static void scopes(uint64_t count)
{
    for (volatile uint64_t i = 0; i < count; i++) {
        SONDE_SCOPE(outer);
        descend(2);
        spin(100);
        if (!setjmp(escape))
            leap();
    }
}

static int pipes[2][2];

struct message {
    sonde_txn_token token;
    uint64_t due_ns;
};

static void send(int stage, sonde_txn_token token, uint64_t delay_us)
{
    struct message message = {token, now_ns() + 1000 * delay_us};
    if (write(pipes[stage][1], &message, sizeof message) != sizeof message)
        abort();
}

static int receive(int stage, sonde_txn_token *token)
{
    struct message message;
    if (read(pipes[stage][0], &message, sizeof message) != sizeof message)
        return 0;
    while (now_ns() < message.due_ns)
        usleep(50);
    *token = message.token;
    return 1;
}

// It drops every twentieth request.
static void *middle(void *unused)
{
    sonde_txn_token token;
    for (int i = 0; receive(0, &token); i++) {
        if (i % 20 == 19)
            continue;
        SONDE_TXN_RESUME(taken, token);
        send(1, SONDE_TXN_SUSPEND(passed), 0);
    }
    close(pipes[1][1]);
    return unused;
}

static void *last(void *unused)
{
    for (sonde_txn_token token; receive(1, &token);) {
        SONDE_TXN_RESUME(received, token);
        SONDE_TXN_END(answered);
    }
    return unused;
}

// Each request waits 3 ms in the first queue. One more is left open.
static void relay(uint64_t count)
{
    pthread_t threads[2];
    if (pipe(pipes[0]) || pipe(pipes[1]))
        abort();
    pthread_create(&threads[0], NULL, middle, NULL);
    pthread_create(&threads[1], NULL, last, NULL);
    for (uint64_t i = 0; i < count; i++) {
        SONDE_TXN_BEGIN(asked);
        send(0, SONDE_TXN_SUSPEND(queued), 3000);
        usleep(1000);
    }
    close(pipes[0][1]);
    SONDE_TXN_BEGIN(abandoned);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
}

// Each transaction goes on in the parent, and in a child process too.
static void forks(uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        SONDE_TXN_BEGIN(job);
        sonde_txn_token token = SONDE_TXN_FORK(forking);
        if (fork() == 0) {
            SONDE_TXN_RESUME(in_child, token);
            SONDE_TXN_END(child_done);
            _exit(0);
        }
        wait(NULL);
        SONDE_TXN_END(parent_done);
    }
}

static void move_to_next_cpu(const cpu_set_t *allowed)
{
    size_t cpu = (size_t)sched_getcpu();
    do
        cpu = (cpu + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(cpu, allowed));
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

// 50 page faults, then 3 sleeps, then a move to another CPU.
static void counted(uint64_t count)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    move_to_next_cpu(&allowed);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (uint64_t i = 0; i < count; i++) {
        volatile char *memory =
            mmap(NULL, 50 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        SONDE_TXN_BEGIN(began);
        for (size_t at = 0; at < 50; at++)
            memory[at * page] = 1;
        SONDE_PROBE(touched);
        for (int nap = 0; nap < 3; nap++)
            usleep(200);
        SONDE_PROBE(slept);
        move_to_next_cpu(&allowed);
        spin(100);
        SONDE_TXN_END(moved);
        munmap((void *)memory, 50 * page);
    }
}

static void burst(uint64_t count)
{
    for (uint64_t i = 0; i < count / 4; i++) {
        SONDE_TXN_BEGIN(tick);
        SONDE_PROBE(tock);
        SONDE_PROBE(tack);
        SONDE_TXN_END(tuck);
    }
}

// Half the hits, one stall, and the rest. The pause lets a recorder that is behind catch up.
static void stall(uint64_t count)
{
    burst(count / 2);
    usleep(300000);
    burst(4000);
    SONDE_TXN_BEGIN(tick);
    SONDE_PROBE_DATA(stalling, 7, 0);
    spin(5000);
    SONDE_TXN_END(tuck);
    burst(count / 2);
}

static void *trickle_on(void *count)
{
    SONDE_PROBE(started);
    for (uint64_t i = 0; i < *(uint64_t *)count; i += 200) {
        burst(200);
        usleep(3000);
    }
    return NULL;
}

// From a second thread, slowly. Prints how many kilobytes of shared memory that took.
static void trickle(uint64_t count)
{
    long kilobytes[2] = {0};
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        if (i && (pthread_create(&thread, NULL, trickle_on, &count) || pthread_join(thread, NULL)))
            abort();
        FILE *status = fopen("/proc/self/status", "r");
        for (char line[256]; fgets(line, sizeof line, status);) {
            if (strncmp(line, "RssShmem:", 9) == 0)
                kilobytes[i] = strtol(line + 9, NULL, 10);
        }
        fclose(status);
    }
    printf("%ld\n", kilobytes[1] - kilobytes[0]);
}

static volatile uint64_t signal_count;

static void on_signal(int number)
{
    SONDE_PROBE(interrupted);
    signal_count += (uint64_t)(number == SIGALRM);
}

// Prints how many hits there were in all.
static void signals(uint64_t count)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
    errno = ENOTTY;
    burst(count);
    signal(SIGALRM, SIG_IGN);
    printf("%lu\n", errno == ENOTTY ? count + signal_count : 0);
}

// For each line of input, makes that many hits, and says how many of its probes are then armed.
static void serve(uint64_t unused)
{
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        burst(strtoull(line, NULL, 10) + unused);
        printf("%d\n", count_armed_switches());
        fflush(stdout);
    }
}

static void forbid_writable_code(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, PROT_WRITE | PROT_EXEC),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PROT_WRITE | PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        abort();
}

// These words come first, and each is done before the next is read.
static char **confine(char **words)
{
    for (;; words++) {
        if (strcmp(*words, "no-writable-code") == 0) {
            forbid_writable_code();
        } else if (strcmp(*words, "drop-privileges") == 0) {
            if (setgid(54321) || setuid(54321))
                abort();
        } else if (strcmp(*words, "hide-tmp-and-proc") == 0) {
            if (unshare(CLONE_NEWNS) || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
                mount("none", "/tmp", "tmpfs", 0, NULL) || mount("none", "/proc", "tmpfs", 0, NULL))
                exit(77);
        } else {
            return words;
        }
    }
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(uint64_t count);
    } modes[] = {{"planted", planted}, {"scopes", scopes},  {"relay", relay}, {"forks", forks},
                 {"counted", counted}, {"burst", burst},    {"stall", stall}, {"signals", signals},
                 {"serve", serve},     {"trickle", trickle}};
    if (count < 3)
        return 2;
    int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    words = confine(words + 1);
    if (strcmp(*words, "again") == 0)
        return fexecve(self, words, environ);
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(words[0], modes[i].name) == 0)
            modes[i].run(strtoull(words[1], NULL, 10));
    }
    return words[2] ? atoi(words[2]) : 0;
}
