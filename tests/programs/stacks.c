// Stacks that are hard to unwind. The first argument chooses one; the second is its size.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define USE(object) __asm__ volatile("" : : "r"(object) : "memory")

enum {
    MILLISECONDS = 500
};

// The cheapest function of the C library, so that its PLT entry gets samples.
int gnu_get_libc_version(void);

static long size;

SEPARATE void leaf(void)
{
    BURN(MILLISECONDS);
}

SEPARATE void nest(long depth)
{
    char locals[4096];
    explicit_bzero(locals, sizeof locals);
    depth > 1 ? nest(depth - 1) : leaf();
    USE(locals);
}

SEPARATE void recurse(long depth, void (*bottom)(void))
{
    depth > 1 ? recurse(depth - 1, bottom) : bottom();
    AFTER_CALL();
}

SEPARATE void untouched(void)
{
    char locals[24 << 10];
    USE(locals);
    leaf();
    USE(locals);
}

SEPARATE void huge(void)
{
    char locals[256 << 10];
    explicit_bzero(locals, sizeof locals);
    leaf();
    USE(locals);
}

// Two ways to the same depth, with frames of the same size, and a leaf that tells which was taken.
SEPARATE void left_leaf(void)
{
    SPIN(1000000);
}

SEPARATE void right_leaf(void)
{
    SPIN(1000001);
}

SEPARATE void left_way(void)
{
    recurse(size, left_leaf);
    AFTER_CALL();
}

SEPARATE void right_way(void)
{
    recurse(size, right_leaf);
    AFTER_CALL();
}

SEPARATE void two_ways(void)
{
    while (cpu_microseconds() < 2000L * MILLISECONDS) {
        left_way();
        right_way();
    }
}

SEPARATE void inner_handler(int number)
{
    leaf();
    AFTER_CALL();
}

SEPARATE void outer_handler(int number)
{
    raise(SIGUSR2);
    AFTER_CALL();
}

SEPARATE void last_handler(int number)
{
    leaf();
    _exit(0);
}

static void handle(int number, void (*handler)(int), int flags)
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

SEPARATE void signalled(void)
{
    static char other_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    handle(SIGUSR1, outer_handler, size == 3 ? SA_ONSTACK : 0);
    handle(SIGUSR2, inner_handler, 0);
    raise(size == 1 ? SIGUSR2 : SIGUSR1);
    AFTER_CALL();
}

// `before` lies right in front of `faults`, whose first instruction raises SIGILL. The call in
// `ends_in_call` is its last instruction, and `neighbour` follows at once.
#ifdef __aarch64__
__asm__(".text\n.balign 4\n"
        ".type faults, %function\nfaults: .cfi_startproc\nudf #0\n.cfi_endproc\n.size faults, "
        ".-faults\n"
        "ends_in_call: b last_handler\n");
#else
__asm__(
    ".text\n"
    ".type before, @function\nbefore: .cfi_startproc\npush %rax\n.cfi_adjust_cfa_offset 8\n"
    "hlt\n.cfi_endproc\n.size before, .-before\n"
    ".type faults, @function\nfaults: .cfi_startproc\nud2\n.cfi_endproc\n.size faults, .-faults\n"
    ".type ends_in_call, @function\nends_in_call: .cfi_startproc\npush %rax\n"
    ".cfi_adjust_cfa_offset 8\ncall last_handler\n.cfi_endproc\n.size ends_in_call, "
    ".-ends_in_call\n"
    ".type neighbour, @function\nneighbour: .cfi_startproc\nret\n.cfi_endproc\n"
    ".size neighbour, .-neighbour\n");
#endif
void faults(void);
void ends_in_call(void);

SEPARATE void first_instruction(void)
{
    handle(SIGILL, last_handler, 0);
    faults();
    AFTER_CALL();
}

SEPARATE void aligned(void)
{
    _Alignas(256) char fixed[256];
    char variable[size];
    USE(fixed);
    USE(variable);
    leaf();
    USE(fixed);
}

SEPARATE void through_plt(void)
{
    while (cpu_microseconds() < 1000L * MILLISECONDS) {
        for (int i = 0; i < 100000; i++) {
            USE(gnu_get_libc_version());
        }
    }
}

SEPARATE void through_vdso(void)
{
    while (cpu_microseconds() < 1000L * MILLISECONDS) {
        for (int i = 0; i < 10000; i++)
            clock_gettime(CLOCK_MONOTONIC_COARSE, &(struct timespec){0});
    }
}

SEPARATE void vforks(void)
{
    while (cpu_microseconds() < 1000L * MILLISECONDS) {
        if (vfork() == 0)
            _exit(0);
        wait(NULL);
    }
}

SEPARATE void *survivor(void *unused)
{
    BURN(size);
    return NULL;
}

SEPARATE void orphan(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, survivor, NULL);
    pthread_exit(NULL);
}

SEPARATE void nested(void)
{
    nest(size);
    AFTER_CALL();
}

SEPARATE void recursive(void)
{
    recurse(size, leaf);
    AFTER_CALL();
}

#define MODE(name)  \
    {               \
#name, name \
    }

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {MODE(nested),   MODE(recursive),   MODE(untouched),         MODE(huge),
                 MODE(two_ways), MODE(signalled),   MODE(first_instruction), MODE(ends_in_call),
                 MODE(aligned),  MODE(through_plt), MODE(through_vdso),      MODE(vforks),
                 MODE(orphan)};
    size = count > 2 ? strtol(words[2], NULL, 10) : 1;
    for (size_t i = 0; count > 1 && i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(words[1], modes[i].name) == 0) {
            modes[i].run();
            return 0;
        }
    }
    return 2;
}
