#include "capture/kernel/rings.h"

#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

// Room is given back this often, so that a full ring takes records again while it is being read.
#define RELEASE_BYTES KIB(64)

struct error *kernel_rings_add(struct kernel_rings *rings, int fd, size_t size)
{
    size_t page = (size_t)getpagesize();
    struct kernel_ring *ring = &rings->items[rings->count++];
    *ring = (struct kernel_ring){fd, size};
    void *consumer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (consumer == MAP_FAILED)
        return error_from_errno("map a BPF ring");
    ring->consumer = consumer;
    void *producer = mmap(NULL, page + 2 * size, PROT_READ, MAP_SHARED, fd, (off_t)page);
    if (producer == MAP_FAILED)
        return error_from_errno("map a BPF ring");
    ring->producer = producer;
    ring->data = (const uint8_t *)producer + page;
    return NULL;
}

void kernel_rings_cleanup(struct kernel_rings *rings)
{
    size_t page = (size_t)getpagesize();
    for (struct kernel_ring *ring = rings->items; ring < rings->items + rings->count; ring++) {
        if (ring->consumer)
            munmap(ring->consumer, page);
        if (ring->producer)
            munmap((void *)ring->producer, page + 2 * ring->size);
        close(ring->fd);
    }
    rings->count = 0;
}

// NULL if the ring's next record is still being written.
static const struct record_head *peek(const struct kernel_ring *ring, uint32_t *size)
{
    const uint8_t *header = ring->data + (ring->at & (ring->size - 1));
    *size = __atomic_load_n((const uint32_t *)header, __ATOMIC_ACQUIRE);
    return *size & BPF_RINGBUF_BUSY_BIT ? NULL : (const void *)(header + BPF_RINGBUF_HDR_SZ);
}

static void read_run(struct kernel_ring *ring, uint64_t until_ns, record_handler *handle,
                     void *context)
{
    uint64_t end = min_u64(ring->end, ring->at + RELEASE_BYTES);
    uint32_t size;
    for (const struct record_head *record;
         ring->at < end && (record = peek(ring, &size)) && record->time_ns <= until_ns;) {
        __builtin_prefetch((const char *)record + 1024);
        handle(context, record, size);
        ring->at += (size + BPF_RINGBUF_HDR_SZ + 7) & ~7U;
    }
    if (ring->at - *ring->consumer >= RELEASE_BYTES)
        __atomic_store_n(ring->consumer, ring->at, __ATOMIC_RELEASE);
}

bool kernel_rings_read(struct kernel_rings *rings, uint64_t until_ns, record_handler *handle,
                       void *context)
{
    struct kernel_ring *end = rings->items + rings->count;
    for (struct kernel_ring *ring = rings->items; ring < end; ring++)
        ring->end = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
    for (;;) {
        struct kernel_ring *first = NULL;
        uint64_t first_ns = until_ns;
        uint64_t second_ns = until_ns;
        for (struct kernel_ring *ring = rings->items; ring < end; ring++) {
            if (ring->at == ring->end)
                continue;
            uint32_t size;
            const struct record_head *record = peek(ring, &size);
            if (!record)
                return false;
            second_ns = min_u64(second_ns, max_u64(first_ns, record->time_ns));
            first = record->time_ns <= first_ns ? ring : first;
            first_ns = min_u64(first_ns, record->time_ns);
        }
        if (!first)
            return true;
        read_run(first, second_ns, handle, context);
    }
}
