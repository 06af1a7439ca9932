// A thread's timer, and the sample that is taken when it expires.
#include <errno.h>
#include <sys/uio.h>

#include "agent/cpu/sampler.h"
#include "agent/readable.h"
#include "agent/syscalls.h"
#include "unwind/frame_state.h"

#define PART_BYTES (sizeof(uint64_t) * CPU_STACK_PART_WORDS)

bool timer_open(struct sampled_thread *thread)
{
    thread->tid = (uint32_t)own_syscall(SYS_gettid);
    struct sigevent event = {
        .sigev_value.sival_ptr = thread,
        .sigev_signo = SAMPLING_SIGNAL,
        .sigev_notify = SIGEV_THREAD_ID,
        ._sigev_un._tid = (pid_t)thread->tid,
    };
    int timer = -1;
    own_syscall(SYS_timer_create, cpu_clock_id(0, CPU_CLOCK_OF_THREAD | CPU_CLOCK_USER_TICKS),
                &event, &timer);
    thread->timer = timer;
    return timer >= 0;
}

static void set_timer(const struct sampled_thread *thread, uint64_t delay_ns)
{
    struct itimerspec setting = {.it_value = timespec_from_ns(delay_ns)};
    if (thread->timer >= 0)
        own_syscall(SYS_timer_settime, thread->timer, 0, &setting, NULL);
}

void timer_cancel(const struct sampled_thread *thread)
{
    set_timer(thread, 0);
}

// A child that was made without fork() has no timer of ours, and may have its own with that number.
void timer_close(struct sampled_thread *thread)
{
    int timer = atomic_exchange(&thread->timer, -1);
    if (timer >= 0 && own_syscall(SYS_gettid) == thread->tid)
        own_syscall(SYS_timer_delete, timer);
}

uint64_t timer_read_clock_ns(void)
{
    struct timespec clock = {0};
    own_syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &clock);
    return timespec_ns(clock);
}

static uint64_t random_below(uint64_t limit)
{
    return (link_stamp() * UINT64_C(0x9e3779b97f4a7c15) >> 24) % (limit ?: 1);
}

// A delay is in effect rounded up to a tick. These make every tick as likely as any other to give a
// sample, also in a thread that lives for less than a period.
static void set_timer_within(const struct sampled_thread *thread, enum cpu_setting spread)
{
    const uint64_t *settings = link_control->settings;
    if (!thread->is_paused)
        set_timer(thread, settings[CPU_SETTING_PERIOD_NS] - random_below(settings[spread]));
}

void timer_set_first(const struct sampled_thread *thread)
{
    set_timer_within(thread, CPU_SETTING_PERIOD_NS);
}

void timer_resume(struct sampled_thread *thread)
{
    thread->is_sampling = true;
    if (sampler_is_on())
        timer_set_first(thread);
    thread->is_sampling = false;
}

// The kernel does the copying where it may, since a fibre's stack ends at an unknown place, and
// what lies beyond may be unmapped at any moment.
static size_t copy_words(const struct sampled_thread *thread, uint64_t *words, uint64_t address,
                         size_t size)
{
    struct iovec to = {words, size};
    struct iovec from = {(void *)address, size};
    long copied = own_syscall(SYS_process_vm_readv, thread->tid, &to, 1L, &from, 1L, 0L);
    if (copied >= 0 || errno == EFAULT)
        return copied < 0 ? 0 : (size_t)copied / sizeof *words;
    struct readable range = {0};
    size_t count = 0;
    if (!readable_jump(&range, address))
        return 0;
    for (; count < size / sizeof *words && readable_reach(&range, address);
         address += sizeof *words)
        words[count++] = *(const volatile uint64_t *)address;
    return count;
}

static bool write_stack(const struct sampled_thread *thread, uint64_t sp)
{
    uint64_t end = sp + min_u64(thread->stack_end - sp, CPU_STACK_COPY_BYTES);
    for (uint64_t address = sp; address < end; address += PART_BYTES) {
        struct wire_record *record = ring_reserve(CPU_STACK_PART_WORDS);
        if (!record)
            return false;
        size_t count =
            copy_words(thread, record->words, address, min_u64(end - address, PART_BYTES));
        record->stamp = link_stamp();
        ring_commit(record, CPU_STACK, count, 0);
        if (count < CPU_STACK_PART_WORDS)
            break;
    }
    return true;
}

// Go runs some of a goroutine's calls on another stack. Only frame pointers lead back from there.
static void write_chain(const struct sampled_thread *thread, uint64_t frame_pointer)
{
    struct wire_record *record = ring_reserve(CPU_CHAIN_WORDS);
    if (!record)
        return;
    size_t count = 0;
    uint64_t frame[2] = {frame_pointer};
    while (count < CPU_CHAIN_WORDS && frame[0] && frame[0] % sizeof *frame == 0 &&
           copy_words(thread, frame, frame[0], sizeof frame) == COUNT_OF(frame))
        record->words[count++] = frame[1];
    record->stamp = link_stamp();
    ring_commit(record, CPU_CHAIN, count, 0);
}

static void write_end(struct sampled_thread *thread)
{
    struct wire_record *record = ring_reserve(CPU_SAMPLED_WORDS);
    if (!record)
        return;
    unsigned cpu = 0;
    if (clocks_are_used())
        own_syscall(SYS_getcpu, &cpu);
    record->words[CPU_SAMPLED_CLOCK_NS] = thread->sampled_ns = timer_read_clock_ns();
    record->words[CPU_SAMPLED_PERIODS] = thread->periods;
    record->words[CPU_SAMPLED_UNLOAD_COUNT] = *cpu_unload_count(link_mailbox(), link_process.pid);
    record->words[CPU_SAMPLED_CPU] = cpu;
    record->words[CPU_SAMPLED_SIGNAL_COUNT] = thread->signal_count;
    record->stamp = link_stamp();
    ring_commit(record, CPU_SAMPLED, CPU_SAMPLED_WORDS, link_process.pid);
}

static void write_sample(struct sampled_thread *thread, const ucontext_t *context)
{
    struct wire_record *record = ring_reserve(REGISTER_COUNT);
    if (!record)
        return;
    signal_read_registers(context, record->words);
    uint64_t sp = record->words[REGISTER_SP];
    uint64_t frame_pointer = record->words[REGISTER_FP];
    record->stamp = link_stamp();
    ring_commit(record, CPU_REGISTERS, REGISTER_COUNT, 0);
    if (link_control->settings[CPU_SETTING_FOLLOWS_FRAMES])
        write_chain(thread, frame_pointer);
    if (write_stack(thread, sp) && python_frames_write(thread))
        write_end(thread);
}

void take_sample(struct sampled_thread *thread, const ucontext_t *context)
{
    int saved = errno;
    bool was_sampling = atomic_exchange(&thread->is_sampling, true);
    thread->signal_count++;
    if (sampler_is_on() && !(clocks_are_used() && clock_signal_is_stale(thread))) {
        if (++thread->periods >= python_frames_stride(thread)) {
            // The thread may have been writing a record of its own, about an exec.
            if (!ring_of_thread->slot || !ring_of_thread->busy)
                write_sample(thread, context);
            thread->periods = 0;
        }
        set_timer_within(thread, CPU_SETTING_TICK_NS);
    }
    thread->is_sampling = was_sampling;
    errno = saved;
}
