#include "agent/ring.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NAP_NS MICROSECONDS(100)
#define LONG_NAP_NS MILLISECONDS(2)
#define QUIET_STRIDE_NS MILLISECONDS(50)
enum {
    GAP_WORDS = WIRE_RECORD_WORDS + 1,
    CLAIM_RETRY_RECORDS = 4096,
};

static struct ring_writer no_ring = {.busy = true};
_Thread_local struct ring_writer *ring_of_thread __attribute__((tls_model("initial-exec"))) =
    &no_ring;
// How many records to drop before looking for a ring again. While it looks, this is not 0.
static _Thread_local volatile unsigned claim_delay __attribute__((tls_model("initial-exec")));

static uint64_t capacity_words(void)
{
    return link_settings.ring_bytes / sizeof(uint64_t);
}

static uint64_t position(const struct ring_writer *ring)
{
    return ring->lap + (uint64_t)(ring->next - ring->words);
}

static bool take_slot(size_t index)
{
    struct wire_control *control = link_control;
    uint32_t used = control->slots_used;
    while (used <= index &&
           !atomic_compare_exchange_weak(&control->slots_used, &used, (uint32_t)index + 1))
        continue;
    control->claims++;
    struct ring_writer *ring = link_writer(index);
    if (!ring)
        return false;
    ring->slot = &control->slots[index];
    ring->slot->is_borrowed = syscall(SYS_getpid) != control->layout.pid;
    // The recorder knows the first thread's name, and sshd's sandbox kills for this call.
    if (ring->slot->tid != control->layout.pid)
        syscall(SYS_prctl, PR_GET_NAME, ring->slot->comm);
    uint64_t head = ring->slot->head;
    ring->next = ring->limit = ring->words + head % capacity_words();
    ring->lap = head - head % capacity_words();
    ring->stalled_tail = 0;
    ring->busy = false;
    atomic_signal_fence(memory_order_seq_cst);
    ring_of_thread = ring;
    return true;
}

static bool claim(void)
{
    if (claim_delay) {
        claim_delay -= claim_delay <= CLAIM_RETRY_RECORDS;
        return false;
    }
    claim_delay = CLAIM_RETRY_RECORDS + 1;
    uint32_t tid = (uint32_t)syscall(SYS_gettid);
    bool taken = false;
    for (size_t i = 0; i < WIRE_MAX_RINGS; i++) {
        struct wire_slot *slot = &link_control->slots[i];
        uint32_t nobody = 0;
        if (slot->tid || !atomic_compare_exchange_strong(&slot->tid, &nobody, tid))
            continue;
        taken = take_slot(i);
        if (!taken)
            slot->tid = 0;
        break;
    }
    claim_delay = taken ? 0 : CLAIM_RETRY_RECORDS;
    return taken;
}

// A recorder that is stopped costs each thread one wait, not one for each record.
static bool await_tail(struct ring_writer *ring, uint64_t wanted)
{
    uint64_t since_ns = clock_now_ns();
    for (uint64_t seen = ring->slot->tail; seen < wanted;) {
        uint64_t waited_ns = clock_now_ns() - since_ns;
        if (waited_ns > link_settings.patience_ns)
            ring->stalled_tail = seen + 1;
        if (ring->stalled_tail == seen + 1 || !link_is_on())
            return false;
        struct timespec nap = timespec_from_ns(min_u64(NAP_NS + waited_ns / 4, LONG_NAP_NS));
        syscall(SYS_nanosleep, &nap, NULL);
        seen = ring->slot->tail;
    }
    return true;
}

// Until the recorder has passed an early wrap, there is room only for what it had read before.
static bool wraps_early(struct ring_writer *ring, uint64_t words)
{
    if (!link_settings.quiet_bytes || ring->is_whole)
        return false;
    uint64_t before_ns = ring->stride_ns;
    ring->stride_ns = clock_now_ns();
    uint64_t quiet_words = link_settings.quiet_bytes / sizeof(uint64_t);
    return position(ring) - ring->lap + words + RING_STRIDE_WORDS >= quiet_words &&
           ring->stride_ns - before_ns >= QUIET_STRIDE_NS &&
           ring->slot->tail >= ring->lap + quiet_words / 2;
}

// Always leaves a word before the end of the ring, for a WIRE_WRAP.
static bool make_room(struct ring_writer *ring, uint64_t words)
{
    uint64_t capacity = capacity_words();
    bool wraps = wraps_early(ring, words) || position(ring) + words >= ring->lap + capacity;
    uint64_t start = wraps ? ring->lap + capacity : position(ring);
    uint64_t least_tail = excess_u64(start + words, capacity);
    if (ring->slot->tail < least_tail) {
        // Waiting for more than the least lets the thread run on for a while.
        if (!link_settings.waits || !await_tail(ring, least_tail + capacity / 4))
            return false;
    }
    if (wraps) {
        *ring->next = wire_head(WIRE_WRAP, 0, 0);
        ring->lap = start;
        ring->next = ring->words;
    }
    uint64_t end = min_u64(ring->slot->tail + capacity, ring->lap + capacity - 1);
    ring->limit = ring->words + (min_u64(end, start + words + RING_STRIDE_WORDS) - ring->lap);
    return true;
}

static void count_loss(struct ring_writer *ring)
{
    if (!ring->slot->lost)
        ring->slot->first_lost_stamp = link_stamp();
    ring->slot->lost++;
    ring->limit = NULL; // so that the next record tells of it
}

// The gap is published with the record that follows it.
static void write_gap(struct ring_writer *ring)
{
    struct wire_record *gap = (struct wire_record *)ring->next;
    gap->words[0] = ring->slot->first_lost_stamp;
    gap->head = wire_head(WIRE_GAP, 1, atomic_exchange(&ring->slot->lost, 0));
    gap->stamp = link_stamp();
    ring->next += GAP_WORDS;
}

static struct wire_record *reserve(size_t payload_words)
{
    if (!ring_of_thread->slot)
        link_check_fork();
    if (!link_is_on())
        return NULL;
    if (!ring_of_thread->slot && !claim()) {
        link_control->homeless++;
        return NULL;
    }
    struct ring_writer *ring = ring_of_thread;
    if (ring->busy) {
        count_loss(ring);
        return NULL;
    }
    ring->busy = true;
    atomic_signal_fence(memory_order_seq_cst);
    if (!make_room(ring, GAP_WORDS + WIRE_RECORD_WORDS + payload_words)) {
        count_loss(ring);
        ring->busy = false;
        return NULL;
    }
    if (ring->slot->lost)
        write_gap(ring);
    return (struct wire_record *)ring->next;
}

struct wire_record *ring_reserve_slowly(size_t payload_words)
{
    int saved = errno;
    struct wire_record *record = reserve(payload_words);
    errno = saved;
    return record;
}

bool ring_await_recorder(void)
{
    struct ring_writer *ring = ring_of_thread;
    int saved = errno;
    bool handled = ring->slot && await_tail(ring, ring->slot->head);
    errno = saved;
    return handled;
}
