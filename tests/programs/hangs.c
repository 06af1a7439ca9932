// Ways to hang. The first argument chooses one, and the second is its size.
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

pthread_mutex_t first_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t second_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t third_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
pthread_cond_t work_ready = PTHREAD_COND_INITIALIZER;
sem_t tickets;

static pthread_barrier_t together;
static long size;

static pthread_t start(void *(*run)(void *), long argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, run, (void *)argument);
    return thread;
}

SEPARATE void *idle_worker(void *unused)
{
    pthread_mutex_lock(&pool_lock);
    for (;;)
        pthread_cond_wait(&work_ready, &pool_lock);
}

SEPARATE void *take_two(void *number)
{
    pthread_mutex_t *locks[] = {&first_lock, &second_lock, &third_lock};
    pthread_mutex_lock(locks[(long)number]);
    pthread_barrier_wait(&together);
    pthread_mutex_lock(locks[((long)number + 1) % size]); // the deadlocked line
    AFTER_CALL();
    return NULL;
}

SEPARATE void ring(void)
{
    pthread_barrier_init(&together, NULL, (unsigned)size);
    for (int i = 0; i < 3; i++)
        start(idle_worker, 0);
    for (long i = 1; i < size; i++)
        start(take_two, i);
    pthread_join(start(take_two, 0), NULL);
}

SEPARATE void *take_first(void *unused)
{
    pthread_mutex_lock(&first_lock);
    return NULL;
}

SEPARATE void join_holding(void)
{
    pthread_mutex_lock(&first_lock);
    pthread_join(start(take_first, 0), NULL);
}

static _Atomic(uint32_t *) join_state;
static _Atomic uint32_t some_number;

// glibc 2.43 keeps the state at this distance from the thread's list of robust mutexes.
SEPARATE void *show_state_and_take_first(void *unused)
{
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&second_lock, &robust);
    if (size)
        pthread_mutex_lock(&second_lock);
    char *list;
    syscall(SYS_get_robust_list, 0, &list, &(size_t){0});
    join_state = (uint32_t *)(list + 0x348);
    return take_first(NULL);
}

// Waits as pthread_join() does from glibc 2.43: on a word of the thread's that is not its id.
SEPARATE void join_by_state(void)
{
    pthread_mutex_lock(&first_lock);
    start(show_state_and_take_first, 0);
    while (!join_state)
        sched_yield();
    syscall(SYS_futex, join_state, FUTEX_WAIT, *join_state, NULL);
}

SEPARATE void *show_id_and_take_first(void *unused)
{
    some_number = (uint32_t)gettid();
    return take_first(NULL);
}

// Another process could end this wait, whose value happens to be a thread's id.
SEPARATE void no_join(void)
{
    pthread_mutex_lock(&first_lock);
    start(show_id_and_take_first, 0);
    while (!some_number)
        sched_yield();
    syscall(SYS_futex, &some_number, FUTEX_WAIT, some_number, NULL);
}

SEPARATE void *write_table(void *unused)
{
    pthread_rwlock_wrlock(&table_lock);
    return NULL;
}

SEPARATE void reader_gives_way(void)
{
    table_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    pthread_rwlock_rdlock(&table_lock);
    start(write_table, 0);
    while (pthread_rwlock_tryrdlock(&table_lock) == 0)
        pthread_rwlock_unlock(&table_lock);
    pthread_rwlock_rdlock(&table_lock);
    AFTER_CALL();
}

SEPARATE void *use_table(void *unused)
{
    pthread_mutex_lock(&first_lock);
    pthread_barrier_wait(&together);
    size ? pthread_rwlock_wrlock(&table_lock) : pthread_rwlock_rdlock(&table_lock);
    return NULL;
}

SEPARATE void rwlock(void)
{
    pthread_barrier_init(&together, NULL, 2);
    pthread_rwlock_wrlock(&table_lock);
    start(use_table, 0);
    pthread_barrier_wait(&together);
    take_first(NULL);
}

SEPARATE void slow_holder(void)
{
    pthread_mutex_lock(&first_lock);
    start(take_first, 0);
    sleep(1000);
}

SEPARATE void file_locks(void)
{
    int fd = fileno(tmpfile());
    int own = fork() == 0;
    // The kernel refuses crossing record locks between processes, but not between descriptions.
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    fd = open(path, O_RDWR);
    fcntl(fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = own, .l_len = 1});
    usleep(150000);
    fcntl(fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = !own, .l_len = 1});
}

SEPARATE void *keep_trying(void *unused)
{
    while (pthread_mutex_trylock(&first_lock) != 0)
        SPIN(2000);
    return NULL;
}

SEPARATE void livelock(void)
{
    pthread_mutex_lock(&first_lock);
    start(idle_worker, 0);
    pthread_join(start(keep_trying, 0), NULL);
}

SEPARATE void full_pipe(void)
{
    static char block[1 << 20];
    int ends[2];
    if (pipe(ends) == 0 && fork() == 0) {
        close(ends[0]);
        _exit(write(ends[1], block, sizeof block) < 0);
    }
    wait(NULL);
}

SEPARATE void daemonised(void)
{
    if (fork() == 0) {
        if (daemon(1, 0) == 0) {
            alarm(8);
            size = 1;
            ring();
        }
        _exit(0);
    }
    sleep(1000);
}

SEPARATE void stopped(void)
{
    raise(SIGSTOP);
}

SEPARATE void lost_wake_up(void)
{
    pthread_cond_signal(&work_ready);
    for (long i = 1; i < size; i++)
        start(idle_worker, 0);
    pthread_join(start(idle_worker, 0), NULL);
}

SEPARATE void semaphore(void)
{
    sem_init(&tickets, 0, 0);
    sem_wait(&tickets);
}

static void post_ticket(int number)
{
    sem_post(&tickets);
}

// Only the first two of these handlers can end the wait.
SEPARATE void awaits_signal(void)
{
    const int numbers[] = {SIGHUP, SIGTERM, SIGUSR1, SIGSEGV, SIGWINCH};
    for (size_t i = size ? 0 : 2; i < sizeof numbers / sizeof *numbers; i++)
        sigaction(numbers[i], &(struct sigaction){.sa_handler = post_ticket}, NULL);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    semaphore();
}

SEPARATE void *pass_on(void *number)
{
    BURN(size ? 10 : 1);
    usleep((long)number < 2000 ? 1000 : 1000000000);
    start(pass_on, (long)number + 1);
    return idle_worker(NULL);
}

// Each thread starts the next before it waits for ever, so the newest can always wake the rest.
SEPARATE void relay(void)
{
    for (int i = 0; i < 50; i++)
        start(idle_worker, 0);
    start(pass_on, 0);
    puts("ready");
    fflush(stdout);
    size ? ring() : semaphore();
}

SEPARATE void *take_one(void *lock)
{
    pthread_mutex_lock(lock);
    AFTER_CALL();
    return NULL;
}

SEPARATE void two_queues(void)
{
    pthread_mutex_lock(&first_lock);
    pthread_mutex_lock(&second_lock);
    start(take_one, (long)&first_lock);
    start(take_one, (long)&second_lock);
    start(take_one, (long)&second_lock);
    sleep(1000);
}

SEPARATE void *wait_with_timeout(void *sort)
{
    struct timespec later = {time(NULL) + 1000};
    int ends[2];
    if ((long)sort == 0)
        pthread_mutex_timedlock(&first_lock, &later);
    else if ((long)sort == 1 && pipe(ends) == 0)
        poll(&(struct pollfd){ends[0], POLLIN}, 1, 1000000);
    else
        syscall(SYS_nanosleep, &(struct timespec){1000}, NULL);
    return NULL;
}

// Each of the calls that the kernel resumes through restart_syscall.
SEPARATE void timed_waits(void)
{
    pthread_mutex_lock(&first_lock);
    for (long sort = 0; sort < 3; sort++)
        start(wait_with_timeout, sort);
    sleep(1000);
}

SEPARATE void during_exit(void)
{
    atexit(join_holding);
}

SEPARATE void undumpable(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    sleep(1000);
}

SEPARATE void traced(void)
{
    pid_t child = fork();
    if (child == 0 && ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0 &&
        prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)
        BURN(20000);
    sleep(1000);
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
    } modes[] = {
        MODE(ring),          MODE(join_holding), MODE(rwlock),           MODE(slow_holder),
        MODE(file_locks),    MODE(livelock),     MODE(full_pipe),        MODE(daemonised),
        MODE(stopped),       MODE(lost_wake_up), MODE(semaphore),        MODE(during_exit),
        MODE(undumpable),    MODE(traced),       MODE(two_queues),       MODE(timed_waits),
        MODE(join_by_state), MODE(no_join),      MODE(reader_gives_way), MODE(awaits_signal),
        MODE(relay)};
    size = count > 2 ? strtol(words[2], NULL, 10) : 0;
    for (size_t i = 0; count > 1 && i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(words[1], modes[i].name) == 0)
            modes[i].run();
    }
    return 0;
}
