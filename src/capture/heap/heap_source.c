// The heap source: agents where they can be, and uprobes where they cannot.
#include "base/child.h"
#include "base/clock.h"
#include "capture/agents/agent_socket.h"
#include "capture/agents/segment.h"
#include "capture/heap/agent_feed.h"
#include "capture/heap/collected_heaps.h"
#include "capture/heap/uprobe_feed.h"

#define UPROBE_DELAY_NS MILLISECONDS(20)

struct heap_source {
    struct source source;
    const struct capture_settings *settings;
    struct live_blocks live;
    struct allocator_watch allocators;
    struct uprobe_feed *uprobes; // NULL where they are not used
    bool has_stopped;
    struct agent_feed agents;
    struct collected_heaps collected;
};

static struct heap_source *self(struct source *source)
{
    return (struct heap_source *)source;
}

// A running process that has no agent, or whose allocator the agent cannot see.
static struct error *probe_instead(struct heap_source *heap, struct binary *program)
{
    TRY(uprobe_feed_open(&heap->live, heap->settings, program, &heap->uprobes));
    heap->source.is_slow = true;
    if (program)
        allocator_mark_probed(&heap->allocators, program);
    heap->allocators.all_are_probed = !program;
    info_set(&heap->live.journal->facts, "heap.uprobes", "1");
    journal_note(heap->live.journal,
                 "%s, so uprobes watch the heap. Each allocation takes some microseconds longer.",
                 program ? "The program's allocator is linked into it" : "The target has no agent");
    return NULL;
}

static void cover_program(struct heap_source *heap, const char *path, const char *name)
{
    SCOPED(binary) struct binary *program = NULL;
    SCOPED(allocator) struct allocator allocator = {0};
    if (!error_discard(binary_open_path(path, &program)))
        allocator_find(program, &allocator);
    if (program)
        collected_heaps_expect(&heap->collected, program);
    SCOPED(error) struct error *refusal = NULL;
    if (allocator.entries.count && !allocator.has_sanitizer)
        refusal = probe_instead(heap, program);
    else if (allocator.is_static)
        refusal = error_new("it has no symbol for malloc");
    if (refusal && allocator.is_static) {
        allocator_mark_probed(&heap->allocators, program);
        journal_note(heap->live.journal,
                     "The heap of %s is not seen: it is static, so it cannot "
                     "have an agent, and uprobes cannot be used: %s.",
                     name, refusal->message);
    }
}

static struct error *cover_attached(struct heap_source *heap)
{
    SCOPED(vector) u64_vector segments = {0};
    VECTOR_EACH(pid, &heap->settings->pids)
        segment_list((pid_t)*pid, agent_feed_client.kind, &segments);
    if (segments.count) {
        SCOPED(memory)
        char *path = string_format("/proc/%d/exe", (pid_t)heap->settings->pids.items[0]);
        cover_program(heap, path, "the target");
        return NULL;
    }
    SCOPED(memory) char *library = agent_library_path(agent_feed_client.kind);
    TRY_IN(probe_instead(heap, NULL),
           "--heap needs the target to have been started with LD_PRELOAD=%s, or else uprobes",
           library);
    return NULL;
}

static struct error *heap_start(struct source *source, struct writer *writer, struct namer *namer)
{
    struct heap_source *heap = self(source);
    struct info *facts = &heap->live.journal->facts;
    live_blocks_start(&heap->live, writer);
    heap->collected.namer = namer;
    info_set_number(facts, "heap.interval_bytes", heap->live.settings->interval_bytes);
    info_set_number(facts, "heap.tick_ns", heap->live.tick_ns);
    hub_start(heap->agents.hub, writer, namer);
    if (heap->settings->scope != SCOPE_LAUNCHED && !heap->uprobes &&
        !hub_join_count(heap->agents.hub))
        return error_new("--heap found no agent that it could switch on");
    return heap->uprobes ? uprobe_set_start(uprobe_feed_set(heap->uprobes), writer, namer) : NULL;
}

// The hub is drained every few milliseconds, which is often enough for uprobes too.
static struct error *heap_drain(struct source *source)
{
    struct heap_source *heap = self(source);
    if (heap->uprobes)
        TRY(uprobe_set_drain(uprobe_feed_set(heap->uprobes)));
    hub_drain(heap->agents.hub);
    // Hits reach us late, and are to keep their own times.
    live_blocks_set_time(&heap->live, excess_u64(hub_time_ns(heap->agents.hub),
                                                 heap->uprobes ? UPROBE_DELAY_NS : 0));
    live_blocks_measure_if_due(&heap->live);
    collected_heaps_look_if_due(&heap->collected);
    return NULL;
}

static struct error *heap_adopt(struct source *source, pid_t pid)
{
    if (self(source)->allocators.all_are_probed)
        return error_new("uprobes follow only the descendants of the first processes");
    hub_adopt(self(source)->agents.hub, pid);
    return NULL;
}

static void heap_settle(struct source *source)
{
    struct heap_source *heap = self(source);
    hub_settle(heap->agents.hub);
    if (heap->uprobes && !heap->has_stopped)
        uprobe_set_settle(uprobe_feed_set(heap->uprobes));
    collected_heaps_settle(&heap->collected);
    writer_advance(heap->live.writer, heap->live.stream, heap->live.time_ns);
}

static void heap_checkpoint(struct source *source)
{
    struct heap_source *heap = self(source);
    hub_checkpoint(heap->agents.hub);
    if (heap->uprobes)
        uprobe_set_checkpoint(uprobe_feed_set(heap->uprobes));
    collected_heaps_checkpoint(&heap->collected);
    SCOPED(id_translator)
    struct id_translator *translator = id_translator_create(heap->live.writer);
    live_blocks_checkpoint(&heap->live, translator);
    if (hub_join_count(heap->agents.hub))
        agent_feed_checkpoint(&heap->agents, translator);
    if (heap->uprobes)
        uprobe_feed_checkpoint(heap->uprobes, translator);
}

static struct error *heap_stop(struct source *source)
{
    struct heap_source *heap = self(source);
    struct error *error = heap->uprobes ? uprobe_feed_stop(heap->uprobes) : NULL;
    hub_stop(heap->agents.hub);
    collected_heaps_stop(&heap->collected);
    heap->has_stopped = true;
    if (!hub_join_count(heap->agents.hub) && !heap->allocators.programs.count && !heap->uprobes) {
        SCOPED(memory) char *library = agent_library_path(agent_feed_client.kind);
        journal_note(heap->live.journal,
                     "No heap was seen, because no process loaded the agent. The command may be "
                     "set-uid or for another CPU, or its user may not read %s.",
                     library);
    }
    return error;
}

static void heap_destroy(struct source *source)
{
    struct heap_source *heap = self(source);
    if (heap->uprobes)
        uprobe_feed_destroy(heap->uprobes);
    if (heap->agents.hub)
        hub_destroy(heap->agents.hub);
    collected_heaps_cleanup(&heap->collected);
    agent_feed_cleanup(&heap->agents);
    allocator_watch_cleanup(&heap->allocators);
    live_blocks_cleanup(&heap->live);
    free(heap);
}

static struct error *prepare(struct heap_source *heap)
{
    const struct capture_settings *settings = heap->settings;
    if (settings->scope == SCOPE_PROCESSES)
        TRY(cover_attached(heap));
    if (settings->scope == SCOPE_LAUNCHED) {
        SCOPED(memory) char *path = program_find(settings->command[0]);
        if (path)
            cover_program(heap, path, settings->command[0]);
    }
    return hub_open(&agent_feed_client, &heap->agents, &heap->source, settings, heap->live.journal,
                    &heap->agents.hub);
}

static struct error *heap_open(const struct capture_settings *settings, struct journal *journal,
                               struct source **result)
{
    struct heap_source *heap = NEW(struct heap_source);
    heap->source = (struct source){
        .start = heap_start,
        .drain = heap_drain,
        .adopt = heap_adopt,
        .settle = heap_settle,
        .checkpoint = heap_checkpoint,
        .stop = heap_stop,
        .destroy = heap_destroy,
    };
    heap->settings = settings;
    heap->live = (struct live_blocks){&heap->source, &settings->heap, journal};
    heap->collected = (struct collected_heaps){&heap->live, settings};
    heap->allocators.journal = journal;
    heap->agents.live = &heap->live;
    heap->agents.allocators = &heap->allocators;
    struct error *error = prepare(heap);
    if (error)
        heap_destroy(&heap->source);
    else
        *result = &heap->source;
    return error;
}

const struct source_type source_heap = {.name = "heap", .open = heap_open};
