// Samples a running thread with a perf event of its own, which it has only while it is busy. Unlike
// the CPU source, this needs nothing for a blocked thread, so it suits a stuck process of any size.
#include <errno.h>
#include <poll.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "capture/access.h"
#include "capture/cpu/ring_reader.h"
#include "capture/poll/thread_sampler.h"
#include "perf/counter.h"

#define RING_BYTES KIB(256)
#define MIN_RING_BYTES KIB(16)
#define IDLE_NS MILLISECONDS(250)
#define ONE_SAMPLE_PERIOD_NS MICROSECONDS(100)
enum {
    MAX_SAMPLED_THREADS = 128,
    SAMPLES_PER_RING = 4,
    SAMPLE_HEAD_BYTES = 1536, // at most, with a kernel stack
    RECENT_PERIODS = 3,       // of its own CPU time, for which a sample says where a thread is
    MAX_TRIES = 16,           // to take a sample whose interpreter's frames can be read
};

struct sampled_thread {
    uint32_t tid;
    uint32_t generation;
    struct ring ring;
    uint64_t busy_ns;          // when it was last found busy
    uint64_t cpu_ns;           // its clock then
    struct built_stack latest; // without kernel frames
    uint64_t latest_cpu_ns;
};

struct perf_sampler {
    struct thread_sampler sampler;
    struct sample_output output;
    uint64_t period_ns;
    struct perf_layout layout;
    bool samples_kernel;
    VECTOR(struct sampled_thread) threads;
    struct map refused; // by process generation
    struct buffer records;
};

static struct error *open_with_size(const struct perf_sampler *own, uint32_t tid,
                                    uint64_t period_ns, struct ring *ring)
{
    struct perf_event_attr attributes =
        perf_attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    attributes.disabled = 0;
    attributes.sample_period = period_ns;
    attributes.sample_type = own->layout.sample_type;
    attributes.sample_regs_user = own->layout.user_registers;
    attributes.sample_stack_user = (uint32_t)(ring->size / SAMPLES_PER_RING - SAMPLE_HEAD_BYTES);
    attributes.exclude_kernel = !own->samples_kernel;
    attributes.exclude_callchain_kernel = !own->samples_kernel;
    attributes.sample_id_all = 1;
    // Nobody waits for a stream of samples, and waking the reader would cost the thread time.
    attributes.wakeup_events = period_ns == ONE_SAMPLE_PERIOD_NS;
    SCOPED(fd) int fd = perf_open(&attributes, (pid_t)tid, -1, 0);
    if (fd < 0)
        return error_from_errno("perf_event_open");
    TRY(ring_map(ring, fd));
    fd_move(&fd);
    return NULL;
}

// Takes the largest ring that the limit on locked memory allows.
static bool open_event(struct perf_sampler *own, const struct task *task, uint64_t period_ns,
                       struct ring *ring)
{
    pid_t pid = (pid_t)task->process->pid;
    if (map_find(&own->refused, task->process->generation))
        return false;
    for (ring->size = RING_BYTES; ring->size >= MIN_RING_BYTES; ring->size /= 2) {
        SCOPED(error) struct error *error = open_with_size(own, task->tid, period_ns, ring);
        if (!error)
            return ring->control != NULL;
        if (error->code == EPERM || error->code == ENOMEM)
            continue;
        if (error->code == EACCES && proc_is_alive(pid)) {
            SCOPED(error) struct error *why = refusal_error("", attach_refusal(pid, EACCES));
            journal_note(own->output.journal, "Cannot see the running stacks of process %d%s.", pid,
                         why->message);
            map_put(&own->refused, task->process->generation)->number = 1;
        }
        return false;
    }
    journal_note(own->output.journal,
                 "Some running threads were not sampled, for want of locked memory. Raise `ulimit "
                 "-l`, or use sudo.");
    return false;
}

static struct sampled_thread *find_thread(struct perf_sampler *own, const struct task *task)
{
    VECTOR_EACH(thread, &own->threads) {
        if (thread->generation == task->generation)
            return thread;
    }
    return NULL;
}

static void request(struct thread_sampler *sampler, struct busy_thread busy, uint64_t time_ns)
{
    struct perf_sampler *own = (struct perf_sampler *)sampler;
    struct sampled_thread fresh = {busy.task->tid, busy.task->generation};
    if (!find_thread(own, busy.task) && own->threads.count < MAX_SAMPLED_THREADS &&
        open_event(own, busy.task, own->period_ns, &fresh.ring))
        vector_push(&own->threads, fresh);
    struct sampled_thread *thread = find_thread(own, busy.task);
    if (thread) {
        thread->busy_ns = time_ns;
        thread->cpu_ns = busy.cpu_ns;
    }
}

// Empties the ring. The cursor lasts until the next call.
static struct cursor take_records(struct perf_sampler *own, const struct ring *ring)
{
    uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
    uint64_t tail = ring->control->data_tail;
    own->records.count = 0;
    ring_copy_out(&own->records, ring, tail, head - tail);
    __atomic_store_n(&ring->control->data_tail, head, __ATOMIC_RELEASE);
    return cursor_over(own->records.items, own->records.count);
}

static bool next_sample(const struct perf_sampler *own, struct cursor *in,
                        struct stack_capture *capture)
{
    struct perf_record record;
    while (cursor_left(in) && !error_discard(perf_record_decode(in, &own->layout, &record))) {
        if (record.type == PERF_RECORD_SAMPLE) {
            *capture = stack_capture_of_sample(&record);
            return true;
        }
    }
    return false;
}

static struct built_stack user_stack(struct perf_sampler *own, struct task *task,
                                     struct stack_capture capture)
{
    capture.kernel_count = 0;
    return tracker_stack(own->output.tracker, task, &capture);
}

static void emit_samples(struct perf_sampler *own, struct sampled_thread *thread, struct task *task,
                         uint64_t time_ns)
{
    struct cursor in = take_records(own, &thread->ring);
    for (struct stack_capture capture; next_sample(own, &in, &capture);) {
        struct built_stack built = tracker_stack(own->output.tracker, task, &capture);
        sample_output_emit(&own->output, task, built, own->period_ns, time_ns);
        own->sampler.sample_count++;
        thread->latest = capture.kernel_count ? user_stack(own, task, capture) : built;
        thread->latest_cpu_ns = thread->cpu_ns;
    }
}

static void emit(struct thread_sampler *sampler, uint64_t time_ns, uint64_t round_ns)
{
    struct perf_sampler *own = (struct perf_sampler *)sampler;
    size_t kept = 0;
    VECTOR_EACH(thread, &own->threads) {
        struct task *task = tracker_find(own->output.tracker, thread->tid);
        bool is_listed = task && task->generation == thread->generation;
        if (is_listed)
            emit_samples(own, thread, task, time_ns);
        if (is_listed && !task->ended_ns && time_ns - thread->busy_ns < IDLE_NS)
            own->threads.items[kept++] = *thread;
        else
            ring_close(&thread->ring);
    }
    own->threads.count = kept;
}

static struct built_stack sample_once(struct perf_sampler *own, struct task *task)
{
    struct ring ring = {0};
    if (!open_event(own, task, ONE_SAMPLE_PERIOD_NS, &ring))
        return (struct built_stack){0};
    struct timespec patience = timespec_from_ns(STACK_NOW_PATIENCE_NS);
    ppoll(&(struct pollfd){ring.fd, POLLIN}, 1, &patience, NULL);
    struct cursor in = take_records(own, &ring);
    ring_close(&ring);
    struct stack_capture capture;
    return next_sample(own, &in, &capture) ? user_stack(own, task, capture)
                                           : (struct built_stack){0};
}

static struct built_stack stack_now(struct thread_sampler *sampler, struct task *task)
{
    struct perf_sampler *own = (struct perf_sampler *)sampler;
    const struct sampled_thread *known = find_thread(own, task);
    bool is_recent = known && known->latest.stack &&
                     known->cpu_ns - known->latest_cpu_ns <= RECENT_PERIODS * own->period_ns;
    struct built_stack built = is_recent ? known->latest : sample_once(own, task);
    uint64_t end_ns = clock_now_ns() + STACK_NOW_PATIENCE_NS;
    for (int tries = 1;
         built.ending == STACK_UNREAD && tries < MAX_TRIES && clock_now_ns() < end_ns; tries++) {
        struct built_stack next = sample_once(own, task);
        built = next.stack ? next : built;
    }
    return built;
}

static void destroy(struct thread_sampler *sampler)
{
    struct perf_sampler *own = (struct perf_sampler *)sampler;
    VECTOR_EACH(thread, &own->threads)
        ring_close(&thread->ring);
    vector_free(&own->threads);
    map_cleanup(&own->refused);
    buffer_cleanup(&own->records);
    free(own);
}

struct thread_sampler *perf_sampler_create(struct sample_output output, uint64_t period_ns,
                                           bool samples_kernel)
{
    struct perf_sampler *own = NEW(struct perf_sampler);
    *own = (struct perf_sampler){
        .sampler = {.request = request, .emit = emit, .stack_now = stack_now, .destroy = destroy},
        .output = output,
        .period_ns = period_ns,
        .samples_kernel = samples_kernel,
        .layout = {RING_SAMPLE_TYPE | PERF_SAMPLE_CALLCHAIN, perf_unwind_register_mask()},
    };
    return &own->sampler;
}
