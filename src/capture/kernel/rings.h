// Reads BPF ring buffers, merged by time. libbpf's reader empties one ring after another, which
// would need a copy and a sort. All zeros is no rings.
#pragma once

#include "base/error.h"
#include "capture/kernel/records.h"

struct kernel_ring {
    int fd;
    size_t size;
    uint64_t *consumer;
    const uint64_t *producer;
    const uint8_t *data; // mapped twice in a row, so that no record wraps
    uint64_t at;
    uint64_t end;
};

struct kernel_rings {
    struct kernel_ring items[MAX_KERNEL_RINGS];
    size_t count;
};

// Takes `fd`, even on failure.
MUST_USE struct error *kernel_rings_add(struct kernel_rings *rings, int fd, size_t size);
void kernel_rings_cleanup(struct kernel_rings *rings);

typedef void record_handler(void *context, const struct record_head *record, size_t size);

// Hands over the records up to that time. False if it stopped at one that is still being written.
bool kernel_rings_read(struct kernel_rings *rings, uint64_t until_ns, record_handler *handle,
                       void *context);
