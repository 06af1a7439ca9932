// Ways to leave five nested calls without returning from them: leaving MODE.
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <execinfo.h>
#include <pthread.h>
#include <stdexcept>
#include <ucontext.h>
#include <unistd.h>

#define TRACED __attribute__((weak, noinline))

static const char *mode;
static sigjmp_buf landing;
static ucontext_t scheduler;
static ucontext_t fibres[2];
static int current;
static volatile int sink;

static bool is(const char *name)
{
    return !strcmp(mode, name);
}

TRACED void tidy(int level)
{
    printf("tidy %d\n", level);
    sink = level;
}

struct Guard {
    int level; // NOLINT(misc-non-private-member-variables-in-classes)
    ~Guard()
    {
        tidy(level);
    }
};

TRACED void on_signal(int)
{
    tidy(9);
    if (is("siglongjmp"))
        siglongjmp(landing, 1);
    sink = 0;
}

TRACED void level5()
{
    void *frames[64];
    if (is("throw") || is("rethrow"))
        throw std::runtime_error("thrown");
    if (is("siglongjmp") || is("altstack"))
        raise(SIGUSR1);
    if (is("pthread_exit"))
        pthread_exit(nullptr);
    if (is("fibres"))
        swapcontext(&fibres[current], &scheduler);
    if (is("backtrace"))
        printf("deep %d\n", backtrace(frames, 64) > 6);
    sink = 5;
}

TRACED void level4()
{
    level5();
    sink = 4;
}

TRACED void level3()
{
    try {
        level4();
    } catch (const std::exception &) {
        if (is("rethrow"))
            puts("again");
        throw;
    }
    sink = 3;
}

TRACED void level2()
{
    Guard guard{2};
    level3();
}

TRACED void level1()
{
    Guard guard{1};
    level2();
}

TRACED void after()
{
    usleep(100000);
    sink = 0;
}

static void run_fibres()
{
    for (ucontext_t &fibre : fibres) {
        getcontext(&fibre);
        fibre.uc_stack = {malloc(1 << 16), 0, 1 << 16};
        fibre.uc_link = &scheduler;
        makecontext(&fibre, level1, 0);
    }
    for (int turn = 0; turn < 4; turn++) {
        current = turn % 2;
        swapcontext(&scheduler, &fibres[current]);
    }
}

TRACED void *round(void *)
{
    try {
        if (is("fibres"))
            run_fibres();
        else if (!sigsetjmp(landing, 1))
            level1();
    } catch (const std::exception &error) {
        puts(error.what());
    }
    usleep(1);
    return nullptr;
}

int main(int, char **words)
{
    mode = words[1];
    char high[1 << 16]; // above the frames that it interrupts
    stack_t stack = {high, 0, sizeof high};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_ONSTACK;
    sigaction(SIGUSR1, &action, nullptr);
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        if (!is("pthread_exit"))
            round(nullptr);
        else if (!pthread_create(&thread, nullptr, round, nullptr))
            pthread_join(thread, nullptr);
    }
    after();
    return 7;
}
