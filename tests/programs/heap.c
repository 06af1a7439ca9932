// Allocates in ways whose totals are known. Usage: heap MODE [ARGUMENT...]
// It avoids stdio, which allocates. Each function that matters is a site of its own.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define SITE __attribute__((noinline)) static
#define MIB ((size_t)1 << 20)
// Keeps the compiler from dropping the call, or from making it a jump.
#define KEEP(block)                                   \
    ({                                                \
        void *kept_ = (block);                        \
        __asm__ volatile("" : "+r"(kept_)::"memory"); \
        kept_;                                        \
    })

static char **arguments;

static void say(const char *line)
{
    if (write(STDOUT_FILENO, line, strlen(line)) < 0)
        abort();
}

static long number(int index)
{
    return strtol(arguments[index], NULL, 10);
}

SITE void leak(size_t size)
{
    KEEP(malloc(size)); // the leak
}

SITE void churn(long count)
{
    for (long i = 0; i < count; i++)
        free(KEEP(malloc(48)));
}

SITE void hold_and_release(void)
{
    void *blocks[100];
    for (int i = 0; i < 100; i++)
        blocks[i] = KEEP(calloc(100, 100));
    for (int i = 0; i < 100; i++)
        free(blocks[i]);
}

SITE void aligned(void)
{
    void *blocks[6] = {KEEP(memalign(64, 1)), KEEP(aligned_alloc(64, 64)), KEEP(valloc(300)),
                       KEEP(pvalloc(4096)), KEEP(reallocarray(NULL, 5, 1000))};
    if (posix_memalign(&blocks[5], 256, 60000) != 0 || posix_memalign(&blocks[5], 3, 1) != EINVAL)
        abort();
    for (int i = 0; i < 6; i++)
        free(blocks[i]);
}

SITE void resize(void)
{
    volatile size_t too_much = SIZE_MAX / 2;
    void *block = KEEP(malloc(1000));
    block = KEEP(realloc(block, 500));    // in place
    block = KEEP(realloc(block, 300000)); // moves
    errno = 0;
    if (KEEP(realloc(block, too_much)) || KEEP(malloc(too_much)) || errno != ENOMEM)
        abort();
}

static void known(void)
{
    for (int i = 0; i < 10; i++)
        leak(1000);
    churn(5000);
    hold_and_release();
    aligned();
    resize();
    free(NULL);
}

// The two have frames of one size, so below them only the return address differs.
SITE void through(int depth)
{
    if (depth)
        through(depth - 1);
    else
        leak(16);
    KEEP(NULL);
}

SITE void from_left(void)
{
    through(10);
    KEEP(NULL);
}

SITE void from_right(void)
{
    through(10);
    KEEP(arguments);
}

enum {
    TURNS = 13
};

static void turn(unsigned path, int done);

SITE void turn_left(unsigned path, int done)
{
    turn(path, done + 1);
    KEEP(NULL);
}

SITE void turn_right(unsigned path, int done)
{
    turn(path, done + 1);
    KEEP(arguments);
}

// Each bit of the path chooses a frame, and the size tells the path.
__attribute__((noinline)) static void turn(unsigned path, int done)
{
    if (done == TURNS)
        free(KEEP(malloc(path + 1)));
    else
        (path >> done & 1 ? turn_right : turn_left)(path, done);
    KEEP(NULL);
}

// More stacks than a thread remembers, all of one depth. Each comes again soon, and much later.
static void paths(void)
{
    for (unsigned i = 0; i < 4U << TURNS; i++)
        turn((i / 128 * 64 + i % 64) % (1U << TURNS), 0);
}

static void on_signal(int signal_number)
{
    leak(77);
    KEEP(NULL);
}

SITE void with_moving_frame(size_t size)
{
    KEEP(__builtin_alloca(size));
    leak(88);
    KEEP(NULL);
}

static void in_fibre(void)
{
    leak(99);
    KEEP(NULL);
}

static void stacks(void)
{
    for (int i = 0; i < 3000; i++)
        (i % 3 ? from_left : from_right)();
    through(2000);
    through(9000);
    for (size_t size = 16; size <= 1600; size += 16)
        with_moving_frame(size);

    static char other_stacks[2][1 << 16];
    sigaltstack(&(stack_t){.ss_sp = other_stacks[0], .ss_size = sizeof other_stacks[0]}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    (void)raise(SIGUSR1);
#ifdef __GLIBC__
    ucontext_t own;
    ucontext_t fibre;
    getcontext(&fibre);
    fibre.uc_stack = (stack_t){.ss_sp = other_stacks[1], .ss_size = sizeof other_stacks[1]};
    fibre.uc_link = &own;
    makecontext(&fibre, in_fibre, 0);
    swapcontext(&own, &fibre);
#endif
}

static void run_threads(void *(*body)(void *), long count)
{
    pthread_t threads[8];
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, body, &threads[i]);
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

// Each block is freed by whichever thread comes next, and its address is soon used again.
SITE void *pass_on(void *unused)
{
    static void *passed;
    prctl(PR_SET_NAME, "passer");
    for (long i = 0; i < number(2); i++)
        free(__atomic_exchange_n(&passed, KEEP(malloc(40)), __ATOMIC_ACQ_REL));
    return NULL;
}

static void passing(void)
{
    run_threads(pass_on, 4);
}

static void *leak_once(void *unused)
{
    leak(24);
    return KEEP(NULL);
}

static void brief_threads(void)
{
    for (long i = 0; i < number(2); i++)
        run_threads(leak_once, 1);
}

static void fork_and_leak(void)
{
    pid_t child = fork();
    if (!child) {
        leak(7);
        _exit(0);
    }
    int status = 1;
    if (waitpid(child, &status, 0) != child || status)
        abort();
}

// The two libraries take turns at one address.
static void *load_and_fork(void *unused)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    for (int i = 0; i < 40; i++) {
        pthread_mutex_lock(&turn);
        void *library = dlopen(arguments[2 + i % 2], RTLD_NOW);
        if (!library)
            abort();
        void (*allocate)(void) = dlsym(library, "enter");
        allocate();
        dlclose(library);
        pthread_mutex_unlock(&turn);
        churn(100);
        if (i % 4 == 0)
            fork_and_leak();
    }
    return NULL;
}

static void loading(void)
{
    run_threads(load_and_fork, 3);
}

static void cloning(void)
{
    leak(1);
    long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    churn(20000);
    if (!child)
        _exit(0);
    wait(NULL);
}

static void hiding(void)
{
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
    leak(111);
    fork_and_leak();
    execve(arguments[2], arguments + 2, (char *[]){"ONLY=this", NULL});
}

static void confined(void)
{
    const int refuse_executable_memory = 65; // PR_SET_MDWE
    prctl(refuse_executable_memory, 1L, 0L, 0L, 0L);
    if (geteuid() == 0 && (setgroups(0, NULL) < 0 || setgid(54321) < 0 || setuid(54321) < 0))
        abort();
    leak(5);
    fork_and_leak();
    execv(arguments[0], (char *[]){arguments[0], "known", NULL});
}

SITE void never_touched(void)
{
    KEEP(malloc(1024 * MIB));
}

SITE void touched(void)
{
    KEEP(memset(KEEP(malloc(100 * MIB)), 1, 100 * MIB));
}

SITE void map_file(void)
{
    const volatile char *bytes =
        mmap(NULL, 16 * MIB, PROT_READ, MAP_SHARED, open(arguments[2], O_RDONLY), 0);
    for (size_t at = 0; at < 16 * MIB; at += 4096)
        (void)bytes[at];
}

SITE void map_memory(void)
{
    char *bytes = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(bytes, 1, 8 * MIB);
    munmap(bytes + 16 * MIB, 32 * MIB);
    KEEP(mremap(bytes + 48 * MIB, 16 * MIB, 4 * MIB, 0));
}

SITE void every_second(void)
{
    static void *blocks[200000];
    for (size_t i = 0; i < 200000; i++)
        blocks[i] = memset(KEEP(malloc(200)), 1, 200);
    for (size_t i = 0; i < 200000; i += 2)
        free(blocks[i]);
}

static void memory(void)
{
    never_touched();
    touched();
    map_file();
    map_memory();
    every_second();
}

SITE void big_leak(void)
{
    for (int i = 0; i < 500; i++)
        KEEP(memset(KEEP(malloc(100000)), 1, 100000));
    usleep(50000);
}

SITE void small_blocks(void)
{
    for (int i = 0; i < 2000000; i++)
        free(KEEP(malloc(50)));
}

SITE void middling_blocks(void)
{
    for (int i = 0; i < 4000; i++)
        KEEP(malloc(25000));
}

static void mixed(void)
{
    small_blocks();
    middling_blocks();
    leak(50 * MIB);
}

SITE void grow_late(void)
{
    KEEP(malloc(3000));
}

static void phases(void)
{
    leak(5000);
    for (long i = 0; i < number(2); i++) {
        usleep(100000);
        churn(1000);
    }
    grow_late();
    usleep(200000);
}

static void killed(void)
{
    churn(123456);
    leak(4321);
    (void)raise(SIGKILL);
}

// For each byte of input, it allocates and answers.
static void serving(void)
{
    say("ready\n");
    for (char request; read(STDIN_FILENO, &request, 1) == 1; say("done\n")) {
        if (request == 'f')
            fork_and_leak();
        else if (request == 'c')
            churn(300000);
        else
            leak(100);
    }
}

// As a wild pointer might, it spoils its ring, and waits for the recorder to find that.
static void spoiling(void)
{
    static char maps[1 << 16];
    int fd = open("/proc/self/maps", O_RDONLY);
    churn(10);
    usleep(50000);
    churn(1000);
    for (ssize_t size = 0, got; (got = read(fd, maps + size, sizeof maps - 1 - size)) > 0;)
        size += got;
    uint64_t noise = number(2);
    for (char *line = strtok(maps, "\n"); line; line = strtok(NULL, "\n")) {
        uint64_t *words = (uint64_t *)strtoull(line, NULL, 16);
        for (size_t i = 0; strstr(line, "sonde-heap (") && !strstr(line, " 00000000 ") && i < 9000;
             i += 1 + noise % 7) {
            noise = noise * 6364136223846793005U + 1;
            words[i] ^= noise >> (noise >> 58);
        }
    }
    usleep(50000);
    leak(42);
}

static void overflow(void)
{
    volatile char *block = KEEP(malloc(8));
    leak(64);
    block[number(2)] = 1;
    free((void *)block);
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {
        {"known", known},         {"stacks", stacks},     {"passing", passing},
        {"brief", brief_threads}, {"loading", loading},   {"cloning", cloning},
        {"hiding", hiding},       {"confined", confined}, {"memory", memory},
        {"big", big_leak},        {"mixed", mixed},       {"phases", phases},
        {"killed", killed},       {"serving", serving},   {"overflow", overflow},
        {"spoiling", spoiling},   {"paths", paths},
    };
    arguments = words;
    for (size_t i = 0; count > 1 && i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(words[1], modes[i].name) == 0) {
            modes[i].run();
            return 0;
        }
    }
    return 2;
}
