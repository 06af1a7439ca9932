#include "runtimes/node/idle_threads.h"

#include "base/file.h"
#include "base/text.h"
#include "elf/linking.h"

enum {
    FRAMES_OF_LIBC = 2, // that start a thread
};

void node_idle_threads_cleanup(struct node_idle_threads *threads)
{
    map_cleanup(&threads->by_tid);
}

void node_idle_threads_see_file(struct node_idle_threads *threads, const struct runtime *runtime,
                                const struct binary *binary, uint64_t bias)
{
    static const char *const names[LIBUV_WAITS] = {"uv_cond_wait", "uv_sem_wait", "uv_run"};
    if (threads->waits[0].end)
        return;
    if (binary == runtime->binary ? threads->has_searched_node || bias != runtime->bias
                                  : !text_starts_with(path_base(binary->path), "libuv."))
        return;
    threads->has_searched_node |= binary == runtime->binary;
    SCOPED(elf) Elf *elf = binary_begin_elf(binary);
    GElf_Sym symbol;
    for (size_t i = 0; elf && i < LIBUV_WAITS && elf_find_export(elf, names[i], &symbol); i++)
        threads->waits[i] =
            (struct code_range){bias + symbol.st_value, bias + symbol.st_value + symbol.st_size};
}

static bool is_in_wait(const struct node_idle_threads *threads, uint64_t address)
{
    for (size_t i = 0; i < LIBUV_WAITS; i++) {
        if (address >= threads->waits[i].start && address < threads->waits[i].end)
            return true;
    }
    return false;
}

static bool is_in_node(const struct runtime *runtime, uint64_t address)
{
    return binary_segment_at(runtime->binary, address - runtime->bias) != NULL;
}

void node_idle_threads_see_walk(struct node_idle_threads *threads, const struct runtime *runtime,
                                const struct runtime_walk *walk)
{
    if (!walk->is_still)
        return;
    bool is_idle = false;
    if (walk->ending == STACK_WHOLE && walk->trace->count > FRAMES_OF_LIBC + 2) {
        const uint64_t *first = walk->trace->addresses + walk->trace->count - 1 - FRAMES_OF_LIBC;
        is_idle = is_in_wait(threads, first[-1]) ||
                  (is_in_node(runtime, first[0]) && is_in_node(runtime, first[-1]) &&
                   is_in_wait(threads, first[-2]));
    }
    if (is_idle)
        map_put(&threads->by_tid, (uint32_t)runtime->memory.tid)->number = 1;
    else
        map_remove(&threads->by_tid, (uint32_t)runtime->memory.tid);
}

bool node_thread_is_idle(const struct node_idle_threads *threads, pid_t tid)
{
    return map_find(&threads->by_tid, (uint32_t)tid) != NULL;
}
