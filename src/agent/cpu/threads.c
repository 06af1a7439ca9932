// Starts the agent, and follows the program's threads from their start to their end.
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <threads.h>
#include <unistd.h>

#include "agent/cpu/sampler.h"
#include "agent/limits.h"
#include "agent/syscalls.h"

// A thread's memory has a guard page, the signal stack, the sampling stack and its sampled_thread.
// The signal stack is large because the program's handlers that ask for one get it too.
#define THREAD_MEMORY_BYTES KIB(128)
#define SAMPLING_STACK_BYTES KIB(8)
enum {
    MAX_SAMPLED_THREADS = 2048,
    SHARE_OF_TIMERS = 4, // 1 in so many of those that the user may have
};

_Thread_local struct sampled_thread *this_thread __attribute__((tls_model("initial-exec")));

static struct {
    _Atomic bool has_started;
    _Atomic bool has_made_thread;
    _Atomic bool is_on;
    _Atomic unsigned filters_coming;
    _Atomic unsigned reported; // a bit for each obstacle
    pthread_key_t exit_key;
    _Atomic size_t count;
    _Atomic(struct sampled_thread *) threads[MAX_SAMPLED_THREADS];
} sampler;

static size_t thread_count(void)
{
    return min_u64(sampler.count, MAX_SAMPLED_THREADS);
}

bool sampler_is_on(void)
{
    return sampler.is_on && !sampler.filters_coming && link_is_on() && !link_control->is_confined;
}

void sampler_report(enum cpu_obstacle obstacle)
{
    if (atomic_fetch_or(&sampler.reported, 1U << obstacle) & 1U << obstacle)
        return;
    struct wire_record *record = ring_reserve(0);
    if (record) {
        record->stamp = link_stamp();
        ring_commit(record, CPU_UNSAMPLED, 0, obstacle);
    }
}

void sampler_stop_clocks(void)
{
    if (!atomic_exchange(&sampler.is_on, false))
        return;
    clocks_stop();
    sigio_guard_set(false);
}

static struct sampled_thread *add_thread(void)
{
    size_t guard_bytes = (size_t)getpagesize();
    char *memory =
        sampler.count < MAX_SAMPLED_THREADS ? link_private_memory(THREAD_MEMORY_BYTES) : NULL;
    size_t index = memory ? sampler.count++ : MAX_SAMPLED_THREADS;
    if (index >= MAX_SAMPLED_THREADS)
        return NULL;
    own_syscall(SYS_mprotect, memory, guard_bytes, PROT_NONE);
    struct sampled_thread *thread = (struct sampled_thread *)(memory + THREAD_MEMORY_BYTES) - 1;
    thread->signal_stack = (stack_t){
        .ss_sp = memory + guard_bytes,
        .ss_size = THREAD_MEMORY_BYTES - guard_bytes - SAMPLING_STACK_BYTES,
    };
    thread->timer = -1;
    thread->is_taken = true;
    sampler.threads[index] = thread;
    return thread;
}

// NULL if threads are not sampled, or if there is no room for another.
static struct sampled_thread *take_thread(void)
{
    if (!sampler_is_on())
        return NULL;
    for (size_t i = 0; i < thread_count(); i++) {
        struct sampled_thread *thread = sampler.threads[i];
        if (thread && !thread->is_taken && !atomic_exchange(&thread->is_taken, true))
            return thread;
    }
    int saved = errno;
    struct sampled_thread *thread = add_thread();
    if (!thread)
        sampler_report(CPU_NO_MEMORY);
    errno = saved;
    return thread;
}

static void release_thread(struct sampled_thread *thread)
{
    thread->owner = NULL;
    thread->timer = -1;
    thread->clock_token = thread->python_cost_ns = thread->periods = 0;
    thread->is_sampling = false;
    thread->is_taken = false;
}

static bool has_timers_to_spare(void)
{
    return thread_count() <= own_limit(RLIMIT_SIGPENDING, RLIM_INFINITY) / SHARE_OF_TIMERS;
}

static void start_timer(struct sampled_thread *thread)
{
    if (clocks_are_used()) {
        if (sampler_is_on() && !thread->is_paused && python_frames_are_known())
            clock_request(thread);
        return;
    }
    if (!sampler.is_on)
        sampler_report(CPU_SECCOMP_FILTER);
    else if (!has_timers_to_spare())
        sampler_report(CPU_NO_TIMER);
    else if (!timer_open(thread))
        sampler_report(errno == EPERM ? CPU_SECCOMP_FILTER : CPU_NO_TIMER);
    else if (thread->is_paused)
        sampler_report(CPU_SMALL_SIGNAL_STACK);
    timer_resume(thread);
}

static void enter_thread(struct sampled_thread *thread, uint64_t stack_end)
{
    int saved = errno;
    thread->owner = __builtin_thread_pointer();
    thread->stack_end = stack_end;
    this_thread = thread;
    pthread_setspecific(sampler.exit_key, thread);
    if (!signal_take())
        sampler.is_on = false;
    signal_prepare_thread(thread);
    start_timer(thread);
    errno = saved;
}

static void leave_thread(void *own)
{
    struct sampled_thread *thread = own;
    thread->owner = NULL;
    this_thread = NULL;
    timer_close(thread);
    signal_leave_thread(thread);
    release_thread(thread);
}

// A child has no timers, but its one thread keeps the signal stack.
static void forked(void)
{
    for (size_t i = 0; i < thread_count(); i++) {
        if (sampler.threads[i] && sampler.threads[i] != this_thread)
            release_thread(sampler.threads[i]);
    }
    if (this_thread)
        this_thread->timer = -1;
    if (this_thread && sampler_is_on())
        start_timer(this_thread);
}

// A timer that is set when a filter comes needs the handler to return, which the filter may forbid.
void limits_before_filter(void)
{
    if (clocks_are_used())
        sampler_stop_clocks();
    sampler.filters_coming++;
    for (size_t i = 0; i < thread_count(); i++) {
        const struct sampled_thread *thread = sampler.threads[i];
        while (thread && thread != this_thread && thread->is_sampling)
            own_syscall(SYS_sched_yield);
        if (thread)
            timer_cancel(thread);
    }
}

void limits_after_filter(void)
{
    if (sampler.is_on && !(syscalls_allow(SYS_rt_sigreturn) && syscalls_allow(SYS_timer_settime))) {
        sampler.is_on = false;
        sampler_report(CPU_SECCOMP_FILTER);
    }
    sampler.filters_coming--;
    for (size_t i = 0; i < thread_count() && sampler_is_on(); i++) {
        if (sampler.threads[i])
            timer_set_first(sampler.threads[i]);
    }
}

const struct link_settings link_settings = {
    .kind = CPU_AGENT_KIND,
    .variable = CPU_AGENT_VARIABLE,
    .ring_bytes = MIB(2),
    .mailbox_bytes = sizeof(struct cpu_mailbox),
    .patience_ns = SECONDS(2),
    .forked = forked,
};

// A library's constructor may start threads before this one has run.
__attribute__((constructor)) static void start_sampler(void)
{
    if (sampler.has_started || atomic_exchange(&sampler.has_started, true))
        return;
    int saved = errno;
    sampler.is_on = clocks_open_link() && link_is_on() &&
                    pthread_key_create(&sampler.exit_key, leave_thread) == 0;
    struct sampled_thread *thread = take_thread();
    if (thread && clocks_are_used())
        sigio_guard_set(true);
    // The kernel puts these random bytes on the first thread's stack, above all its frames.
    if (thread)
        enter_thread(thread, getauxval(AT_RANDOM));
    // The recorder is still looking often, so a program's very start can be read at little cost.
    if (thread && thread->clock_token)
        ring_await_recorder();
    errno = saved;
}

// Both C libraries keep a thread's record at the top of its stack.
static void *run_thread(void *own)
{
    struct sampled_thread *thread = own;
    enter_thread(thread, (uintptr_t)pthread_self());
    return thread->start(thread->argument);
}

static int run_c11_thread(void *own)
{
    struct sampled_thread *thread = own;
    enter_thread(thread, (uintptr_t)pthread_self());
    return thread->start_c11(thread->argument);
}

// glibc installs its handler for the signal when it makes its first thread. The timer's signal may
// have gone to that one, which ignores it.
static int finish_creation(struct sampled_thread *thread, int code)
{
    int saved = errno;
    if (code && thread)
        release_thread(thread);
    if (!atomic_exchange(&sampler.has_made_thread, true) && sampler_is_on() && signal_take() &&
        this_thread)
        timer_resume(this_thread);
    errno = saved;
    return code;
}

EXPORTED int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*start)(void *),
                            void *argument)
{
    start_sampler();
    struct sampled_thread *thread = take_thread();
    if (!thread)
        return finish_creation(NULL, NEXT(pthread_create)(id, attributes, start, argument));
    thread->start = start;
    thread->argument = argument;
    return finish_creation(thread, NEXT(pthread_create)(id, attributes, run_thread, thread));
}

EXPORTED int thrd_create(thrd_t *id, thrd_start_t start, void *argument)
{
    start_sampler();
    struct sampled_thread *thread = take_thread();
    if (!thread)
        return finish_creation(NULL, NEXT(thrd_create)(id, start, argument));
    thread->start_c11 = start;
    thread->argument = argument;
    return finish_creation(thread, NEXT(thrd_create)(id, run_c11_thread, thread));
}

// The count goes up on both sides, so that it differs from any that was read while the library was
// there.
EXPORTED int dlclose(void *library)
{
    struct cpu_mailbox *mailbox = link_mailbox();
    if (mailbox)
        ++*cpu_unload_count(mailbox, link_process.pid);
    int result = NEXT(dlclose)(library);
    if (mailbox)
        ++*cpu_unload_count(mailbox, link_process.pid);
    return result;
}
