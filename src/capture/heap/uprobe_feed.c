#include "capture/heap/uprobe_feed.h"

#include "base/file.h"
#include "base/proc.h"
#include "capture/agents/agent_socket.h"
#include "capture/heap/bypass.h"
#include "model/heap_wire.h"
#include "runtimes/python/python.h"

#define STACK_BYTES KIB(32)
#define AT_RETURN BIT(8)

struct probed_process {
    struct holdings *holdings;
    size_t thread_count;
};

struct probed_thread {
    struct allocating_thread allocating;
    struct probed_process *process;
    // The outermost call that has not returned. An allocator's functions call each other.
    uint64_t call_sp; // 0 if there is none
    enum allocator_call call;
    struct heap_block block;
    uint64_t result_address;
};

struct uprobe_feed {
    struct live_blocks *live;
    struct uprobe_set *set;
    struct map processes; // by pid
    struct map threads;   // by tid
    struct bypass_watch bypasses;
    unsigned short random[3];
    bool is_stopping;
};

// Python's frames have changed by the time a hit is read, and its small objects never reach
// malloc().
static void note_python(struct uprobe_feed *feed, const struct task *task)
{
    struct runtime_list runtimes = tracker_runtimes(uprobe_set_tracker(feed->set), task, 0);
    if (python_among(runtimes.items, runtimes.count)) {
        SCOPED(memory) char *library = agent_library_path(HEAP_AGENT_KIND);
        journal_note(
            feed->live->journal,
            "Uprobes see neither Python's frames nor its small objects, of up to 512 bytes, "
            "so most of its heap is missing. Start the program under sonde, or with "
            "LD_PRELOAD=%s to attach later.",
            library);
    }
}

static struct probed_thread *thread_of(struct uprobe_feed *feed, const struct task *task)
{
    struct probed_thread *thread = map_pointer(&feed->threads, task->tid);
    if (thread)
        return thread;
    thread = map_put(&feed->threads, task->tid)->pointer = NEW(struct probed_thread);
    union map_value *slot = map_put(&feed->processes, task->process->pid);
    thread->process = slot->pointer = slot->pointer ?: NEW(struct probed_process);
    if (!thread->process->holdings)
        thread->process->holdings =
            live_blocks_open(feed->live, task->process->pid, uprobe_set_tracker(feed->set));
    thread->process->thread_count++;
    return thread;
}

static void enter(struct uprobe_feed *feed, struct probed_thread *thread,
                  const struct uprobe_hit *hit)
{
    struct tracker *tracker = uprobe_set_tracker(feed->set);
    thread_id id = tracker_thread_id(tracker, hit->task);
    enum allocator_call call = (enum allocator_call)hit->cookie;
    uint64_t first = uprobe_argument(hit->registers, 0);
    uint64_t second = uprobe_argument(hit->registers, 1);
    if (call == ALLOCATOR_FREE || call == ALLOCATOR_REALLOC)
        live_blocks_free(feed->live, thread->process->holdings, &thread->allocating, id, first,
                         true, call == ALLOCATOR_REALLOC);
    if (call == ALLOCATOR_FREE)
        return;
    thread->call = call;
    thread->call_sp = hit->registers->values[REGISTER_SP];
    thread->result_address = first;
    thread->block = (struct heap_block){
        .size_bytes = call == ALLOCATOR_MALLOC           ? first
                      : call == ALLOCATOR_CALLOC         ? first * second
                      : call == ALLOCATOR_POSIX_MEMALIGN ? uprobe_argument(hit->registers, 2)
                                                         : second,
        .stack = tracker_stack(tracker, hit->task, hit->capture).stack,
        .thread = id,
    };
}

// The result is nearly always a local variable, so it is in the copy of the stack.
static uint64_t aligned_result(const struct probed_thread *thread, const struct uprobe_hit *hit)
{
    uint64_t address = 0;
    if ((int)uprobe_return_value(hit->registers) == 0 &&
        !stack_read(&hit->capture->memory, thread->result_address, &address))
        proc_read_memory((pid_t)hit->task->tid, thread->result_address, &address, sizeof address);
    return address;
}

static void leave(struct uprobe_feed *feed, struct probed_thread *thread,
                  const struct uprobe_hit *hit)
{
    struct holdings *holdings = thread->process->holdings;
    struct heap_block block = thread->block;
    block.address = thread->call == ALLOCATOR_POSIX_MEMALIGN ? aligned_result(thread, hit)
                                                             : uprobe_return_value(hit->registers);
    thread->call_sp = 0;
    live_blocks_settle(feed->live, holdings, &thread->allocating,
                       block.address || !block.size_bytes);
    if (block.address)
        thread->allocating.last_address = 0;
    double weight = heap_sample_weight(block.size_bytes, feed->live->settings->interval_bytes);
    if (erand48(feed->random) * weight < 1)
        live_blocks_allocate(feed->live, holdings, &thread->allocating, block.address,
                             block.size_bytes, (struct block_owner){block.stack, block.thread});
}

static void on_hit(void *context, const struct uprobe_hit *hit)
{
    struct uprobe_feed *feed = context;
    struct probed_thread *thread = thread_of(feed, hit->task);
    uint64_t sp = hit->registers->values[REGISTER_SP];
    live_blocks_set_time(feed->live, hit->time_ns);
    if (!(hit->cookie & AT_RETURN)) {
        if (sp > thread->call_sp)
            enter(feed, thread, hit);
    } else if (thread->call_sp && sp >= thread->call_sp &&
               hit->cookie == (AT_RETURN | thread->call)) {
        leave(feed, thread, hit);
    }
}

static void on_lost(void *context, uint64_t count, uint64_t since_ns, uint64_t time_ns)
{
    struct uprobe_feed *feed = context;
    struct live_blocks *live = feed->live;
    live_blocks_set_time(live, time_ns);
    live->source->lost_count += count;
    live_blocks_emit(
        live, EVENT_LOSS, 0,
        &(struct loss_event){excess_u64(time_ns, since_ns), count,
                             catalog_intern_string(writer_catalog(live->writer), LOSS_HEAP)});
    MAP_EACH(entry, &feed->threads) {
        struct probed_thread *thread = entry->value.pointer;
        if (count) {
            thread->call_sp = 0;
            live_blocks_settle(live, thread->process->holdings, &thread->allocating, true);
        }
    }
}

static void on_thread_done(void *context, struct task *task, uint64_t time_ns)
{
    struct uprobe_feed *feed = context;
    // A process's memory lasts as long as its first thread, which may not have allocated.
    if (task->tid != task->process->pid && map_find(&feed->processes, task->process->pid)) {
        struct task *first = tracker_find(uprobe_set_tracker(feed->set), task->process->pid);
        if (first && !first->ended_ns && !feed->is_stopping)
            thread_of(feed, first);
    }
    SCOPED(memory) struct probed_thread *thread = map_pointer(&feed->threads, task->tid);
    if (!thread)
        return;
    map_remove(&feed->threads, task->tid);
    struct probed_process *process = thread->process;
    live_blocks_set_time(feed->live, time_ns);
    live_blocks_settle(feed->live, process->holdings, &thread->allocating, false);
    if (--process->thread_count)
        return;
    pid_t pid = (pid_t)task->process->pid;
    live_blocks_close(feed->live, process->holdings,
                      !proc_is_alive(pid) ? HEAP_LEFT
                      : feed->is_stopping ? HEAP_RESTATED
                                          : HEAP_DROPPED);
    map_remove(&feed->processes, task->process->pid);
    free(process);
}

static struct error *probe_file(struct uprobe_feed *feed, struct binary *binary)
{
    SCOPED(allocator) struct allocator allocator = {0};
    allocator_find(binary, &allocator);
    if (allocator.has_own_strdup)
        journal_note(feed->live->journal,
                     "The allocator in %s has its own strdup, whose blocks uprobes do not see.",
                     path_base(binary->path));
    SCOPED(vector) VECTOR(struct uprobe) probes = {0};
    VECTOR_EACH(entry, &allocator.entries) {
        bool allocates = entry->call != ALLOCATOR_FREE;
        vector_push(&probes, (struct uprobe){.file_offset = entry->file_offset,
                                             .cookie = entry->call,
                                             .with_stack = allocates});
        if (allocates)
            vector_push(&probes,
                        (struct uprobe){.file_offset = entry->file_offset,
                                        .cookie = AT_RETURN | entry->call,
                                        .at_return = true,
                                        .with_stack = entry->call == ALLOCATOR_POSIX_MEMALIGN});
    }
    return probes.count ? uprobe_set_add(feed->set, binary, probes.items, probes.count) : NULL;
}

static void on_new_file(void *context, struct binary *binary, const struct task *task)
{
    struct uprobe_feed *feed = context;
    SCOPED(error) struct error *error = probe_file(feed, binary);
    if (error)
        journal_note(feed->live->journal, "The allocator in %s is not seen: %s.", binary->path,
                     error->message);
    bypass_check(&feed->bypasses, &(struct allocator_watch){feed->live->journal},
                 &task->process->space);
    note_python(feed, task);
}

struct error *uprobe_feed_open(struct live_blocks *live, const struct capture_settings *settings,
                               struct binary *program, struct uprobe_feed **result)
{
    TRY(uprobes_check());
    SCOPED(uprobe_feed) struct uprobe_feed *feed = NEW(struct uprobe_feed);
    feed->live = live;
    feed->bypasses.by_uprobes = true;
    struct uprobe_listener listener = {feed, on_hit, on_lost, program ? NULL : on_new_file,
                                       on_thread_done};
    TRY(uprobe_set_open(settings, live->journal, STACK_BYTES, listener, &feed->set));
    if (program)
        TRY(probe_file(feed, program));
    *result = MOVE(feed);
    return NULL;
}

void uprobe_feed_destroy(struct uprobe_feed *feed)
{
    if (feed->set)
        uprobe_set_destroy(feed->set);
    bypass_watch_cleanup(&feed->bypasses);
    map_cleanup(&feed->processes);
    map_cleanup(&feed->threads);
    free(feed);
}

struct uprobe_set *uprobe_feed_set(const struct uprobe_feed *feed)
{
    return feed->set;
}

struct error *uprobe_feed_stop(struct uprobe_feed *feed)
{
    TRY(uprobe_set_drain(feed->set));
    feed->is_stopping = true;
    return uprobe_set_stop(feed->set);
}

void uprobe_feed_checkpoint(struct uprobe_feed *feed, struct id_translator *translator)
{
    MAP_EACH(entry, &feed->threads) {
        struct probed_thread *thread = entry->value.pointer;
        const struct holdings *holdings = thread->process->holdings;
        live_blocks_translate_thread(feed->live, translator, holdings, &thread->allocating);
        if (thread->call_sp)
            id_translator_move(translator, holdings->tracker, &thread->block.stack,
                               &thread->block.thread);
    }
}
