#include "runtimes/node/node.h"

#include "runtimes/node/frames.h"
#include "runtimes/node/heaps.h"
#include "unwind/unwind_table.h"

struct node {
    struct runtime runtime;
    enum {
        NODE_NOT_STARTED,
        NODE_READING,
        NODE_OFF
    } state;
    struct v8_frames frames;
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
    v8_frames_cleanup(&((struct node *)runtime)->frames);
}

// NULL if there is nothing to read, or not yet.
static struct v8_frames *frames_of(struct runtime *runtime)
{
    struct node *node = (struct node *)runtime;
    const struct v8_file *file = runtime->file;
    if (node->state == NODE_NOT_STARTED && !file->layout) {
        runtime_note(
            runtime,
            "%s has a build of V8 %u.%u that sonde cannot read, so its JavaScript functions "
            "have no names. Use Node 20, 22, 24 or 26, or start node with "
            "--perf-basic-prof --interpreted-frames-native-stack.",
            runtime->binary->path, file->major, file->minor);
        node->state = NODE_OFF;
    }
    // V8 maps its builtins again, and each such mapping gets a reader. The one whose bias leads to
    // the file's data serves for all.
    if (node->state == NODE_NOT_STARTED &&
        target_number(&runtime->memory, runtime->bias + file->major_address, sizeof file->major) ==
            file->major) {
        v8_frames_init(&node->frames, file, runtime->bias, &runtime->memory, runtime->tokens);
        node->state = NODE_READING;
    }
    return node->state == NODE_READING ? &node->frames : NULL;
}

static bool owns_code(struct runtime *runtime, uint64_t address, struct code_range *range)
{
    if (range->module && ((const struct unwind_table *)range->module)->binary != runtime->binary)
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

static uint64_t collected_heap_bytes(struct runtime *runtime)
{
    const struct v8_frames *frames = frames_of(runtime);
    return frames ? v8_heaps_used_bytes(&frames->objects) : 0;
}

const struct runtime_type runtime_node = {
    .name = "Node",
    .size = sizeof(struct node),
    .examine = examine,
    .release = release,
    .cleanup = cleanup,
    .owns_code = owns_code,
    .step = step,
    .collected_heap_bytes = collected_heap_bytes,
};
