#include "capture/heap/collected_heaps.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "capture/heap/allocator.h"

#define MIN_INTERVAL_NS MILLISECONDS(10)
// The first look at a process opens its files, so its cost says nothing of the next one's.
#define FIRST_REST_NS MILLISECONDS(50)
enum {
    REST_FACTOR = 100,
    SEARCH_REST_FACTOR = 500 // while there is no such heap
};

struct collecting_process {
    struct task first; // a copy of its first thread, without its process
    uint64_t size_bytes;
    uint64_t last_look;
    bool is_stated; // in this epoch
};

// Python's objects come from allocators that the agent sees.
static bool collects(const struct runtime_type *type)
{
    return !text_equals(type->name, "Python");
}

// NULL if the program has no runtime that collects.
static const char *find_collector(struct binary *program)
{
    if (!program->is_64_bit || program->machine != NATIVE_ELF_MACHINE)
        return NULL;
    SCOPED(elf) Elf *elf = binary_begin_elf(program);
    for (const struct runtime_type *const *type = all_runtimes; elf && *type; type++) {
        void *file = collects(*type) ? (*type)->examine(program, elf) : NULL;
        if (file) {
            (*type)->release(file);
            return (*type)->name;
        }
    }
    return NULL;
}

void collected_heaps_expect(struct collected_heaps *heaps, struct binary *program)
{
    heaps->expected = find_collector(program);
}

static void emit(struct collected_heaps *heaps, uint32_t pid, const struct task *first,
                 const char *runtime, uint64_t size_bytes)
{
    struct catalog *catalog = writer_catalog(heaps->live->writer);
    struct thread thread = {pid, pid, first->generation,
                            catalog_intern_string(catalog, first->comm)};
    live_blocks_emit(
        heaps->live, EVENT_COLLECTED_HEAP, catalog_intern_thread(catalog, thread),
        &(struct collected_heap_event){catalog_intern_string(catalog, runtime), size_bytes});
}

static void look_at(struct collected_heaps *heaps, struct tracker *tracker, uint32_t pid)
{
    const struct task *task = tracker_find(tracker, pid);
    struct runtime_list runtimes =
        task ? tracker_runtimes(tracker, task, 0) : (struct runtime_list){0};
    const char *name = NULL;
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < runtimes.count; i++) {
        struct runtime *runtime = runtimes.items[i];
        if (!collects(runtime->type))
            continue;
        name = name ?: runtime->type->name;
        if (runtime->type->collected_heap_bytes)
            size_bytes += runtime->type->collected_heap_bytes(runtime);
    }
    if (!name)
        return;
    heaps->expected = NULL;
    union map_value *slot = map_put(&heaps->processes, pid);
    struct collecting_process *process = slot->pointer =
        slot->pointer ?: NEW(struct collecting_process);
    process->first = *task;
    process->first.process = NULL;
    process->last_look = heaps->look_count;
    // One that is on its way out can no longer be read.
    size_bytes = size_bytes ?: process->size_bytes;
    if (!process->is_stated || size_bytes != process->size_bytes)
        emit(heaps, pid, task, name, size_bytes);
    process->is_stated = true;
    process->size_bytes = size_bytes;
}

static bool runs_collector(struct collected_heaps *heaps, uint32_t pid)
{
    SCOPED(memory) char *path = string_format("/proc/%u/exe", pid);
    struct stat file;
    if (stat(path, &file) < 0)
        return false;
    uint64_t *verdict = &map_put(&heaps->programs, allocator_file_key(&file))->number;
    SCOPED(binary) struct binary *program = NULL;
    if (!*verdict && !error_discard(binary_open_path(path, &program)))
        *verdict = 1 + (find_collector(program) != NULL);
    return *verdict > 1;
}

static void look_without_agents(struct collected_heaps *heaps)
{
    struct live_blocks *live = heaps->live;
    SCOPED(vector) u64_vector pids = {0};
    VECTOR_EACH(pid, &heaps->settings->pids)
        vector_push(&pids, *pid);
    proc_add_descendants(&pids);
    VECTOR_EACH(each, &pids) {
        uint32_t pid = (uint32_t)*each;
        if (map_find(&live->holdings, pid) || !runs_collector(heaps, pid))
            continue;
        heaps->tracker =
            heaps->tracker
                ?: tracker_create(live->writer, live->stream, heaps->namer, live->journal);
        tracker_greet(heaps->tracker, pid, pid, "[unknown]", live->time_ns);
        tracker_reread_mappings(heaps->tracker, tracker_find(heaps->tracker, pid), live->time_ns);
        look_at(heaps, heaps->tracker, pid);
    }
}

// It comes before a look, so that no sum has both a process and the one that followed it.
static void drop_ended(struct collected_heaps *heaps)
{
    SCOPED(vector) u32_vector ended = {0};
    MAP_EACH(entry, &heaps->processes) {
        const struct collecting_process *process = entry->value.pointer;
        uint32_t pid = (uint32_t)map_entry_key(entry);
        if (process->last_look != heaps->look_count || !proc_is_alive((pid_t)pid))
            vector_push(&ended, pid);
    }
    VECTOR_EACH(pid, &ended) {
        SCOPED(memory) struct collecting_process *process = map_pointer(&heaps->processes, *pid);
        map_remove(&heaps->processes, *pid);
        emit(heaps, *pid, &process->first, "", 0);
        if (heaps->tracker && !proc_is_alive((pid_t)*pid))
            tracker_exit_process(heaps->tracker, *pid, heaps->live->time_ns);
    }
}

static uint64_t rest_after(const struct collected_heaps *heaps, uint64_t spent_ns, bool has_met_new)
{
    uint64_t rest_ns = spent_ns * (heaps->processes.count ? REST_FACTOR : SEARCH_REST_FACTOR);
    return max_u64(has_met_new ? min_u64(rest_ns, FIRST_REST_NS) : rest_ns, MIN_INTERVAL_NS);
}

// The JVM is in a library, which its program loads after the first look.
static bool has_first_appeared(const struct collected_heaps *heaps)
{
    if (heaps->processes.count)
        return false;
    MAP_EACH(entry, &heaps->live->holdings) {
        const struct holdings *holdings = entry->value.pointer;
        const struct task *task = tracker_find(holdings->tracker, holdings->pid);
        struct runtime_list runtimes =
            task ? tracker_runtimes(holdings->tracker, task, 0) : (struct runtime_list){0};
        for (size_t i = 0; i < runtimes.count; i++) {
            if (collects(runtimes.items[i]->type))
                return true;
        }
    }
    return false;
}

void collected_heaps_look_if_due(struct collected_heaps *heaps)
{
    uint64_t now_ns = clock_now_ns();
    if (now_ns < heaps->next_look_ns && !has_first_appeared(heaps))
        return;
    uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    drop_ended(heaps);
    heaps->look_count++;
    size_t known = heaps->processes.count;
    size_t known_programs = heaps->programs.count;
    MAP_EACH(entry, &heaps->live->holdings) {
        const struct holdings *holdings = entry->value.pointer;
        look_at(heaps, holdings->tracker, holdings->pid);
    }
    look_without_agents(heaps);
    bool has_met_new = heaps->processes.count > known || heaps->programs.count > known_programs;
    spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - spent_ns;
    // A reader has much to learn at one or two looks, so a higher cost is believed only by degrees.
    heaps->usual_cost_ns = min_u64(spent_ns, 2 * heaps->usual_cost_ns + MICROSECONDS(100));
    heaps->next_look_ns = now_ns + rest_after(heaps, heaps->usual_cost_ns, has_met_new);
}

void collected_heaps_settle(struct collected_heaps *heaps)
{
    if (heaps->tracker)
        tracker_tidy(heaps->tracker, heaps->live->time_ns);
}

void collected_heaps_checkpoint(struct collected_heaps *heaps)
{
    if (heaps->tracker)
        tracker_checkpoint(heaps->tracker, heaps->live->time_ns);
    MAP_EACH(entry, &heaps->processes)
        ((struct collecting_process *)entry->value.pointer)->is_stated = false;
    heaps->next_look_ns = 0;
}

void collected_heaps_stop(struct collected_heaps *heaps)
{
    if (heaps->expected)
        emit(heaps, 0, &(struct task){0}, MOVE(heaps->expected), 0);
    if (heaps->tracker)
        tracker_destroy(MOVE(heaps->tracker));
    heaps->next_look_ns = UINT64_MAX;
}

void collected_heaps_cleanup(struct collected_heaps *heaps)
{
    if (heaps->tracker)
        tracker_destroy(heaps->tracker);
    MAP_EACH(entry, &heaps->processes)
        free(entry->value.pointer);
    map_cleanup(&heaps->processes);
    map_cleanup(&heaps->programs);
}
