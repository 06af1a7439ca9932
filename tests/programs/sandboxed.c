// Works on a thread, and then in a child under a filter that, like sshd's, kills it for any system
// call but a few.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define ALLOW(name)                                        \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void *volatile last;

SEPARATE void confine(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(brk),
        ALLOW(clock_gettime),
        ALLOW(clock_nanosleep),
        ALLOW(exit),
        ALLOW(exit_group),
        ALLOW(futex),
        ALLOW(getpid),
        ALLOW(gettid),
        ALLOW(madvise),
        ALLOW(mmap),
        ALLOW(mprotect),
        ALLOW(mremap),
        ALLOW(munmap),
        ALLOW(nanosleep),
        ALLOW(rt_sigprocmask),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
              &(struct sock_fprog){sizeof rules / sizeof *rules, rules}))
        abort();
}

SEPARATE void slow(void)
{
    usleep(20000);
    last = malloc(1000);
}

// Its frame takes several pages.
SEPARATE void *work(void *unused)
{
    volatile char locals[20000];
    locals[0] = 0;
    slow();
    return locals[0] ? unused : NULL;
}

int main(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) || pthread_join(thread, NULL))
        return 2;
    if (fork() == 0) {
        confine();
        work(NULL);
        return 0;
    }
    int status;
    return wait(&status) < 0 || status;
}
