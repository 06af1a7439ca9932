#include "capture/cpu/ring_reader.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/binary_heap.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/queue.h"

// A record is stamped a little before it can be seen, so the newest wait for the next round.
#define SETTLING_NS MICROSECONDS(200)
#define IDLE_BATCH_NS MILLISECONDS(100)
// How long after an exec the rings are still looked at every HURRIED_POLL_MS.
#define HURRY_NS MILLISECONDS(250)
#define SHORT_TURN_NS MICROSECONDS(100)
#define MAX_BACKLOG_BYTES MIB(48)
#define BATCH_BYTES MIB(1)
enum {
    HURRIED_POLL_MS = 2
};

// Offsets in a sample with RING_SAMPLE_TYPE, and from the end of any other record.
enum {
    SAMPLE_THREAD = 16,
    SAMPLE_TIME = 24,
    SAMPLE_VARIABLE_PART = 48,
    TRAILER_TIME = 24
};

struct ring_position {
    const struct ring *ring;
    uint64_t tail;
    uint64_t head;
    uint64_t time_ns; // of the record at `tail`
};

struct ring_reader {
    const ring_set *rings;
    struct perf_layout layout;
    struct queue *full;
    struct queue *spare;
    struct record_batch *lent;
    int ready_fd;
    int finish_fd;
    atomic_bool finishing;
    _Atomic unsigned longest_poll_ms;
    _Atomic(const struct sample_watcher *) watcher;
    _Atomic pid_t tid;
    pthread_t thread;
    bool running;
    uint64_t last_exec_ns;
};

// Records and their fields are 8-byte aligned, so no word wraps around.
static uint64_t word_at(const struct ring *ring, uint64_t position)
{
    uint64_t word;
    memcpy(&word, ring->data + (position & (ring->size - 1)), sizeof word);
    return word;
}

static struct perf_event_header header_at(const struct ring *ring, uint64_t position)
{
    struct perf_event_header header;
    memcpy(&header, ring->data + (position & (ring->size - 1)), sizeof header);
    return header;
}

static void copy_sample(struct buffer *out, const struct perf_layout *layout,
                        const struct ring *ring, uint64_t start)
{
    uint64_t at = start + SAMPLE_VARIABLE_PART;
    if (layout->sample_type & PERF_SAMPLE_CALLCHAIN)
        at += 8 + 8 * word_at(ring, at);
    if (layout->sample_type & PERF_SAMPLE_RAW)
        at += 4 + (uint32_t)word_at(ring, at);
    at += 8 + (word_at(ring, at) ? 8 * (uint64_t)__builtin_popcountll(layout->user_registers) : 0);
    ring_copy_out(out, ring, start, at - start);

    uint64_t room = word_at(ring, at);
    uint64_t used = room ? min_u64(room, word_at(ring, at + 8 + room)) : 0;
    uint64_t kept = (used + 7) & ~UINT64_C(7);
    buffer_append(out, &kept, sizeof kept);
    ring_copy_out(out, ring, at + 8, kept);
    if (kept)
        buffer_append(out, &used, sizeof used);
}

static void copy_record(struct buffer *out, const struct perf_layout *layout,
                        struct ring_position *position)
{
    const struct ring *ring = position->ring;
    struct perf_event_header header = header_at(ring, position->tail);
    size_t start = out->count;
    if (header.type == PERF_RECORD_SAMPLE)
        copy_sample(out, layout, ring, position->tail);
    else
        ring_copy_out(out, ring, position->tail, header.size);
    position->tail += header.size;
    header.size = (uint16_t)(out->count - start);
    if (ring->role == RING_SAMPLES)
        header.misc |= RECORD_FROM_SAMPLE_RING;
    memcpy(out->items + start, &header, sizeof header);
}

// Returns whether the ring has a record from up to `limit_ns`.
static bool peek(struct ring_position *position, uint64_t limit_ns)
{
    if (position->tail == position->head)
        return false;
    struct perf_event_header header = header_at(position->ring, position->tail);
    uint64_t offset = header.type == PERF_RECORD_SAMPLE ? SAMPLE_TIME : header.size - TRAILER_TIME;
    position->time_ns = word_at(position->ring, position->tail + offset);
    return position->time_ns <= limit_ns;
}

static bool is_earlier(const struct ring_position *position, const struct ring_position *other)
{
    return position->time_ns < other->time_ns;
}

static struct record_batch *new_batch(struct ring_reader *reader)
{
    struct record_batch *batch = queue_try_pop(reader->spare);
    if (!batch)
        batch = NEW(struct record_batch);
    batch->records.count = 0;
    return batch;
}

static void send_batch(struct ring_reader *reader, struct record_batch *batch,
                       uint64_t watermark_ns)
{
    batch->watermark_ns = watermark_ns;
    queue_push(reader->full, batch, batch->records.capacity + sizeof *batch);
    eventfd_write(reader->ready_fd, 1);
}

// Whatever caused a record was in its ring before that record's time. So if the limit is fixed
// before the heads are read, a mapping is never seen after a sample that depends on it.
static bool merge_rings(struct ring_reader *reader, struct ring_position *heap, uint64_t limit_ns,
                        bool even_if_empty)
{
    size_t count = 0;
    VECTOR_EACH(ring, reader->rings) {
        heap[count] = (struct ring_position){
            .ring = ring,
            .tail = ring->control->data_tail,
            .head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE),
        };
        count += peek(&heap[count], limit_ns);
    }
    if (!count && !even_if_empty)
        return false;
    binary_heap_make(heap, count, is_earlier);

    struct record_batch *batch = new_batch(reader);
    while (count) {
        if (batch->records.count >= BATCH_BYTES - KIB(64)) {
            send_batch(reader, batch, heap->time_ns);
            batch = new_batch(reader);
        }
        struct perf_event_header header = header_at(heap->ring, heap->tail);
        if (header.type == PERF_RECORD_COMM && (header.misc & PERF_RECORD_MISC_COMM_EXEC))
            reader->last_exec_ns = heap->time_ns;
        copy_record(&batch->records, &reader->layout, heap);
        __atomic_store_n(&heap->ring->control->data_tail, heap->tail, __ATOMIC_RELEASE);
        if (!peek(heap, limit_ns))
            *heap = heap[--count];
        binary_heap_sink(heap, count, 0, is_earlier);
    }
    send_batch(reader, batch, limit_ns);
    return true;
}

// Tells of the samples past `*seen`. Returns whether the ring should be emptied now.
static bool tell_watcher(const struct sample_watcher *watcher, const struct ring *ring,
                         uint64_t *seen)
{
    uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
    uint64_t tail = ring->control->data_tail;
    for (uint64_t at = max_u64(*seen, tail); ring->role == RING_SAMPLES && at < head;
         at += header_at(ring, at).size) {
        if (header_at(ring, at).type != PERF_RECORD_SAMPLE)
            continue;
        uint64_t ids = word_at(ring, at + SAMPLE_THREAD);
        watcher->notice(watcher->context, (uint32_t)ids, (uint32_t)(ids >> 32), ring->cpu,
                        word_at(ring, at + SAMPLE_TIME));
    }
    *seen = head;
    return head - tail >= ring->size / 4;
}

// Returns at the end of the time, or when a ring is filling. Like all signals, SIGIO is blocked
// here.
static void watch_samples(struct ring_reader *reader, const struct sample_watcher *watcher,
                          uint64_t *seen, uint64_t span_ns)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGIO);
    uint64_t end_ns = clock_now_ns() + span_ns;
    // While samples come they end the round, and the longer timeout wakes nobody.
    struct timespec timeout = timespec_from_ns(span_ns);
    for (bool is_filling = false; !is_filling && clock_now_ns() < end_ns;) {
        if (sigtimedwait(&signals, NULL, &timeout) < 0)
            watcher->rest(watcher->context);
        for (size_t i = 0; i < reader->rings->count; i++)
            is_filling |= tell_watcher(watcher, &reader->rings->items[i], &seen[i]);
    }
}

// From Linux 6.12, a thread that asks for short turns gets a busy CPU sooner, without privilege.
static void ask_for_short_turns(void)
{
    struct {
        uint32_t size;
        uint32_t policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns;
        uint64_t deadline_and_period[2];
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) < 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime_ns = SHORT_TURN_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void *read_rings(void *argument)
{
    struct ring_reader *reader = argument;
    reader->tid = gettid();
    // This thread must get a CPU promptly, and needs it only briefly. It takes privilege.
    setpriority(PRIO_PROCESS, (id_t)gettid(), -10);
    size_t count = reader->rings->count;
    SCOPED(memory) struct ring_position *heap = NEW_ARRAY(struct ring_position, count);
    SCOPED(memory) struct pollfd *watched = NEW_ARRAY(struct pollfd, count + 1);
    SCOPED(memory) uint64_t *seen = NEW_ARRAY(uint64_t, count);
    for (size_t i = 0; i <= count; i++)
        watched[i] =
            (struct pollfd){i < count ? reader->rings->items[i].fd : reader->finish_fd, POLLIN};

    // A program that has just started may not keep its file for long, as under a configure script.
    // So rounds come quickly at first, and for as long as programs keep starting.
    uint64_t sent_ns = 0;
    const struct sample_watcher *last_watcher = NULL;
    for (int timeout_ms = HURRIED_POLL_MS; !reader->finishing;) {
        const struct sample_watcher *watcher = reader->watcher;
        if (watcher && !last_watcher)
            ask_for_short_turns();
        if (last_watcher && !watcher)
            last_watcher->rest(last_watcher->context);
        last_watcher = watcher;
        if (watcher)
            watch_samples(reader, watcher, seen, MILLISECONDS((uint64_t)timeout_ms));
        else
            poll(watched, count + 1, reader->layout.sample_type & PERF_SAMPLE_RAW ? 1 : timeout_ms);
        uint64_t limit_ns = clock_now_ns() - SETTLING_NS;
        if (merge_rings(reader, heap, limit_ns, limit_ns - sent_ns >= IDLE_BATCH_NS))
            sent_ns = limit_ns;
        timeout_ms = limit_ns < reader->last_exec_ns + HURRY_NS
                         ? HURRIED_POLL_MS
                         : (int)min_u64(2 * (uint64_t)timeout_ms, reader->longest_poll_ms);
    }
    merge_rings(reader, heap, clock_now_ns(), true);
    queue_close(reader->full);
    return NULL;
}

struct error *ring_reader_start(const ring_set *rings, struct perf_layout layout,
                                struct ring_reader **result)
{
    struct ring_reader *reader = NEW(struct ring_reader);
    reader->rings = rings;
    reader->layout = layout;
    reader->longest_poll_ms = RING_PACE_NATIVE;
    reader->full = queue_create(MAX_BACKLOG_BYTES);
    reader->spare = queue_create(2);
    reader->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    reader->finish_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct error *error = reader->ready_fd < 0 || reader->finish_fd < 0
                              ? error_from_errno("eventfd")
                              : thread_start(&reader->thread, "sonde-rings", read_rings, reader);
    reader->running = !error;
    if (error)
        ring_reader_destroy(reader);
    else
        *result = reader;
    return error;
}

static void batch_destroy(struct record_batch *batch)
{
    buffer_cleanup(&batch->records);
    free(batch);
}

void ring_reader_destroy(struct ring_reader *reader)
{
    if (reader->running) {
        ring_reader_finish(reader);
        while (ring_reader_next(reader))
            continue;
        pthread_join(reader->thread, NULL);
    }
    for (struct record_batch *batch; (batch = queue_try_pop(reader->spare));)
        batch_destroy(batch);
    queue_destroy(reader->full);
    queue_destroy(reader->spare);
    fd_cleanup(&reader->ready_fd);
    fd_cleanup(&reader->finish_fd);
    free(reader);
}

void ring_reader_set_pace(struct ring_reader *reader, enum ring_pace pace)
{
    reader->longest_poll_ms = pace;
}

pid_t ring_reader_watch(struct ring_reader *reader, const struct sample_watcher *watcher)
{
    reader->watcher = watcher;
    while (!reader->tid)
        sched_yield();
    return reader->tid;
}

int ring_reader_fd(const struct ring_reader *reader)
{
    return reader->ready_fd;
}

const struct record_batch *ring_reader_next(struct ring_reader *reader)
{
    if (reader->lent && queue_is_full(reader->spare))
        batch_destroy(reader->lent);
    else if (reader->lent)
        queue_push(reader->spare, reader->lent, 1);
    reader->lent = reader->finishing ? queue_pop(reader->full) : queue_try_pop(reader->full);
    // The descriptor is cleared only when there is nothing, so a caller may stop early.
    eventfd_t ignored;
    if (!reader->lent && eventfd_read(reader->ready_fd, &ignored) == 0) {
        reader->lent = queue_try_pop(reader->full);
        if (reader->lent)
            eventfd_write(reader->ready_fd, 1);
    }
    return reader->lent;
}

void ring_reader_finish(struct ring_reader *reader)
{
    reader->finishing = true;
    eventfd_write(reader->finish_fd, 1);
}
