#include "runtimes/node/node.h"

#include "base/clock.h"
#include "runtimes/node/frames.h"
#include "runtimes/node/heaps.h"
#include "runtimes/node/idle_threads.h"
#include "unwind/unwind_table.h"

// Workers come and go, but finding their heaps costs much more than reading their sizes.
#define FIND_HEAPS_EVERY_NS SECONDS(2)

struct node {
    struct runtime runtime;
    enum {
        NODE_NOT_STARTED,
        NODE_READING,
        NODE_OFF
    } state;
    uint64_t next_try_ns; // to start
    uint64_t rest_ns;
    struct v8_frames frames;
    struct node_idle_threads idle_threads;
    u64_vector heaps;
    uint64_t heaps_found_ns;
};

static void *examine(struct binary *binary, Elf *elf)
{
    return v8_file_examine(binary, elf);
}

static void release(void *file)
{
    v8_file_destroy(file);
}

static void cleanup(struct runtime *runtime)
{
    struct node *node = (struct node *)runtime;
    v8_frames_cleanup(&node->frames);
    node_idle_threads_cleanup(&node->idle_threads);
    vector_free(&node->heaps);
}

// V8 maps its builtins again, and each such mapping gets a reader. The one whose bias leads to the
// file's data, once the loader has mapped that, serves for all.
static void try_to_start(struct node *node)
{
    struct runtime *runtime = &node->runtime;
    const struct v8_file *file = runtime->file;
    if (target_number(&runtime->memory, runtime->bias + file->major_address, sizeof file->major) ==
        file->major) {
        v8_frames_init(&node->frames, file, runtime->bias, &runtime->memory, runtime->tokens);
        node->state = NODE_READING;
    } else if (runtime->time_ns) {
        node->rest_ns = min_u64(2 * node->rest_ns + MILLISECONDS(1), SECONDS(1));
        node->next_try_ns = runtime->time_ns + node->rest_ns;
    }
}

// NULL if there is nothing to read, or not yet.
static struct v8_frames *frames_of(struct runtime *runtime)
{
    struct node *node = (struct node *)runtime;
    const struct v8_file *file = runtime->file;
    if (node->state == NODE_NOT_STARTED && !file->layout) {
        runtime_note(runtime,
                     "JavaScript functions are not named, since sonde reads the usual builds of "
                     "Node 20, 22, 24 and 26, and not %s (V8 %u.%u). " NODE_PERF_MAP_REMEDY,
                     runtime->binary->path, file->major, file->minor);
        node->state = NODE_OFF;
    }
    if (node->state == NODE_NOT_STARTED &&
        (!runtime->time_ns || runtime->time_ns >= node->next_try_ns))
        try_to_start(node);
    return node->state == NODE_READING ? &node->frames : NULL;
}

static bool owns_code(struct runtime *runtime, uint64_t address, struct code_range *range)
{
    const struct unwind_table *table = (const struct unwind_table *)range->module;
    if (table)
        node_idle_threads_see_file(&((struct node *)runtime)->idle_threads, runtime, table->binary,
                                   range->bias);
    if (table && table->binary != runtime->binary)
        return false;
    struct v8_frames *frames = frames_of(runtime);
    if (!frames)
        return false;
    bool is_in_file = range->module && range->bias == runtime->bias;
    struct v8_region region = is_in_file
                                  ? v8_region_known(&frames->regions, frames->regions.builtins)
                                  : v8_region_find(&frames->regions, address, runtime->time_ns);
    if (region.kind && address >= region.start && address < region.end) {
        range->start = region.start;
        range->end = region.end;
        return true;
    }
    if (!is_in_file) {
        range->start = max_u64(range->start, address & -V8_PAGE_BYTES);
        range->end = min_u64(range->end, (address & -V8_PAGE_BYTES) + V8_PAGE_BYTES);
    } else if (address < region.start) {
        range->end = min_u64(range->end, region.start);
    } else {
        range->start = max_u64(range->start, region.end);
    }
    return false;
}

static enum step_result step(struct runtime *runtime, const struct stack_memory *copy,
                             struct frame_state *frame)
{
    return v8_frames_step(&((struct node *)runtime)->frames, copy, frame, runtime->time_ns);
}

static void finish_walk(struct runtime *runtime, struct runtime_walk *walk)
{
    node_idle_threads_see_walk(&((struct node *)runtime)->idle_threads, runtime, walk);
}

static bool explain_wait(struct runtime *runtime, const uint64_t *call, struct runtime_wait *wait)
{
    wait->is_idle =
        node_thread_is_idle(&((struct node *)runtime)->idle_threads, runtime->memory.tid);
    return wait->is_idle;
}

static uint64_t collected_heap_bytes(struct runtime *runtime)
{
    const struct v8_frames *frames = frames_of(runtime);
    struct node *node = (struct node *)runtime;
    if (!frames)
        return 0;
    if (!node->heaps.count || clock_now_ns() > node->heaps_found_ns + FIND_HEAPS_EVERY_NS) {
        v8_heaps_find(&frames->objects, &node->heaps);
        node->heaps_found_ns = clock_now_ns();
    }
    uint64_t total = 0;
    VECTOR_EACH(heap, &node->heaps)
        total += v8_heap_used_bytes(&frames->objects, *heap);
    return total;
}

const struct runtime_type runtime_node = {
    .name = "Node",
    .size = sizeof(struct node),
    .examine = examine,
    .release = release,
    .cleanup = cleanup,
    .owns_code = owns_code,
    .step = step,
    .finish_walk = finish_walk,
    .explain_wait = explain_wait,
    .collected_heap_bytes = collected_heap_bytes,
};
