#include "runtimes/target_memory.h"

#include <errno.h>
#include <limits.h>

#include "base/proc.h"

static size_t read_process(const struct target_memory *memory, uint64_t address, void *data,
                           size_t size)
{
    size_t got = proc_read_memory(memory->pid, address, data, size);
    return !got && errno == ESRCH && memory->tid != memory->pid
               ? proc_read_memory(memory->tid, address, data, size)
               : got;
}

struct target_memory target_memory_of(pid_t pid, pid_t tid)
{
    return (struct target_memory){read_process, pid, tid};
}

size_t target_read_ranges(const struct target_memory *memory, const struct iovec *ranges,
                          size_t count, void *data)
{
    bool is_process = memory->read == read_process;
    size_t done = 0;
    for (size_t first = 0, part; first < count; first += part) {
        part = min_u64(count - first, is_process ? IOV_MAX : 1);
        struct iovec local = {(uint8_t *)data + done};
        for (size_t i = first; i < first + part; i++)
            local.iov_len += ranges[i].iov_len;
        ssize_t got = is_process ? process_vm_readv(memory->tid, &local, 1, ranges + first, part, 0)
                                 : (ssize_t)memory->read(memory, (uintptr_t)ranges[first].iov_base,
                                                         local.iov_base, local.iov_len);
        done += got < 0 ? 0 : (size_t)got;
        if (got != (ssize_t)local.iov_len)
            break;
    }
    return done;
}

uint64_t target_number(const struct target_memory *memory, uint64_t address, size_t size)
{
    uint64_t number = 0;
    return target_read(memory, address, &number, min_u64(size, sizeof number)) ? number : 0;
}
