#include "runtimes/target_memory.h"

#include <errno.h>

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

uint64_t target_number(const struct target_memory *memory, uint64_t address, size_t size)
{
    uint64_t number = 0;
    return target_read(memory, address, &number, min_u64(size, sizeof number)) ? number : 0;
}
