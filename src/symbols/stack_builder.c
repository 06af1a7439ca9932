#include "symbols/stack_builder.h"

#include "symbols/agent_frames.h"
#include "symbols/jit_process.h"
#include "unwind/guesser.h"
#include "unwind/joiner.h"

// Consecutive stacks share their outer frames, so the last one is kept, outermost first.
struct known_step {
    uint64_t address;
    stack_id stack;
};

struct stack_builder {
    struct catalog *catalog;
    struct namer *namer;
    struct image_set images;
    struct map jits; // by process generation
    struct walker walker;
    struct guesser *guesser;
    struct joiner *joiner;
    const struct task *task; // whose stack is being built
    const struct detours *detours;
    module_id kernel_module;
    bool has_agents;

    VECTOR(struct known_step) last;
    uint32_t last_process; // its generation; 0 if `last` is of no use
    stack_id last_root;

    uint64_t addresses[MAX_STACK_FRAMES];
};

static bool find_code(void *context, uint64_t address, struct code_range *range)
{
    struct stack_builder *builder = context;
    const struct mapping *mapping = address_space_find(&builder->task->process->space, address);
    if (mapping)
        *range = (struct code_range){mapping->start, mapping->end, mapping->bias,
                                     image_set_unwind(&builder->images, mapping->image)};
    return mapping != NULL;
}

static enum step_result guess_step(const struct walker *walker, const struct code_range *code,
                                   const struct stack_memory *memory, struct frame_state *frame)
{
    const struct stack_builder *builder = walker->context;
    return guesser_step(builder->guesser, (pid_t)builder->task->process->pid,
                        (pid_t)builder->task->tid, walker, code, memory, frame);
}

struct stack_builder *stack_builder_create(struct catalog *catalog, struct namer *namer)
{
    struct stack_builder *builder = NEW(struct stack_builder);
    builder->catalog = catalog;
    builder->namer = namer;
    builder->guesser = guesser_create();
    builder->joiner = joiner_create();
    builder->walker = (struct walker){
        .cache = NEW(struct rule_cache),
        .context = builder,
        .find_code = find_code,
        .guess_step = guess_step,
    };
    return builder;
}

static uint64_t restore_return(void *context, uint64_t address, uint64_t sp)
{
    const struct stack_builder *builder = context;
    return builder->detours->real_return(builder->detours, builder->task->process->pid, address);
}

void stack_builder_see_through(struct stack_builder *builder, const struct detours *detours)
{
    builder->detours = detours;
    builder->walker.restore_return = detours ? restore_return : NULL;
}

void stack_builder_destroy(struct stack_builder *builder)
{
    MAP_EACH(entry, &builder->jits)
        jit_process_destroy(entry->value.pointer);
    map_cleanup(&builder->jits);
    image_set_cleanup(&builder->images);
    guesser_destroy(builder->guesser);
    joiner_destroy(builder->joiner);
    free(builder->walker.cache);
    vector_free(&builder->last);
    free(builder);
}

static struct jit_process *jit_of(struct stack_builder *builder, const struct task *task)
{
    union map_value *slot = map_put(&builder->jits, task->process->generation);
    if (!slot->pointer)
        slot->pointer = jit_process_create(task->process, task->tid);
    return slot->pointer;
}

struct image *stack_builder_map(struct stack_builder *builder, const struct task *task,
                                const struct mapped_code *code)
{
    if (is_jitdump_path(code->path)) {
        jit_process_add_dump(jit_of(builder, task), code->path);
        return NULL;
    }
    struct mapping mapping = {
        .start = code->start,
        .end = code->start + code->size,
        .file_offset = code->file_offset,
        .image = image_set_find(&builder->images, task->tid, code),
    };
    mapping.file_offset -= mapping.image->member_offset;
    if (mapping.image->binary)
        mapping.bias = code->start - mapping.file_offset -
                       binary_code_shift(mapping.image->binary, mapping.file_offset, code->size);
    address_space_map(&task->process->space, mapping);
    builder->last_process = 0;
    builder->has_agents |= image_is_agent(mapping.image);
    return mapping.image;
}

static frame_id user_frame(struct stack_builder *builder, uint64_t address, uint64_t time_ns)
{
    struct catalog *catalog = builder->catalog;
    const struct mapping *mapping = address_space_find(&builder->task->process->space, address);
    if (!mapping)
        return catalog_intern_marker(catalog, address == AGENT_ADDRESS ? FRAME_NAME_SONDE
                                                                       : FRAME_NAME_UNKNOWN);
    struct image *image = mapping->image;
    if (image->is_generated) {
        builder->last_process = 0; // what is at this address depends on the time
        return jit_process_frame(jit_of(builder, builder->task), catalog, address, time_ns);
    }
    struct frame frame = {
        .kind = FRAME_NATIVE,
        .module = image_module(image, catalog),
        .offset = address - mapping->start + mapping->file_offset,
    };
    uint32_t known = catalog->frames.count;
    frame_id id = catalog_intern_frame(catalog, frame);
    if (id >= known && image->binary)
        namer_add_native(builder->namer, id, image->binary, frame.offset);
    return id;
}

frame_id stack_builder_frame(struct stack_builder *builder, const struct task *task,
                             uint64_t address, uint64_t time_ns)
{
    builder->task = task;
    return user_frame(builder, address, time_ns);
}

void stack_builder_name(struct stack_builder *builder, frame_id id)
{
    struct frame frame = *catalog_frame(builder->catalog, id);
    VECTOR_EACH(image, &builder->images.images) {
        if (frame.kind == FRAME_NATIVE && (*image)->binary &&
            image_module(*image, builder->catalog) == frame.module) {
            namer_add_native(builder->namer, id, (*image)->binary, frame.offset);
            return;
        }
    }
}

static frame_id kernel_frame(struct stack_builder *builder, uint64_t address)
{
    struct catalog *catalog = builder->catalog;
    if (!builder->kernel_module)
        builder->kernel_module = catalog_intern_module(catalog, "[kernel]", NULL);
    uint32_t known = catalog->frames.count;
    frame_id id = catalog_intern_frame(
        catalog,
        (struct frame){.kind = FRAME_KERNEL, .module = builder->kernel_module, .offset = address});
    if (id >= known)
        namer_add_kernel(builder->namer, id, address);
    return id;
}

static stack_id intern_user_frames(struct stack_builder *builder, stack_id root,
                                   const struct walk_trace *trace, uint64_t time_ns)
{
    uint32_t process = builder->task->process->generation;
    const uint64_t *outermost = trace->addresses + trace->count - 1;
    size_t shared = 0;
    if (builder->last_process == process && builder->last_root == root) {
        size_t limit = min_u64(builder->last.count, trace->count);
        while (shared < limit && builder->last.items[shared].address == *(outermost - shared))
            shared++;
    }
    builder->last.count = shared;
    builder->last_process = process;
    builder->last_root = root;

    stack_id stack = shared ? builder->last.items[shared - 1].stack : root;
    for (size_t depth = shared; depth < trace->count; depth++) {
        uint64_t address = *(outermost - depth);
        stack =
            catalog_intern_stack(builder->catalog, stack, user_frame(builder, address, time_ns));
        vector_push(&builder->last, (struct known_step){address, stack});
    }
    return stack;
}

static enum stack_ending unwind(struct stack_builder *builder, const struct stack_capture *capture,
                                struct walk_trace *trace)
{
    const struct task *task = builder->task;
    if (capture->is_foreign_abi) {
        trace->addresses[trace->count++] = capture->registers.values[REGISTER_PC];
        return STACK_CUT_NO_RULE;
    }
    struct frame_state frame = {.registers = capture->registers, .interrupted = true};
    if (builder->detours)
        builder->detours->real_place(builder->detours, task->process->pid, &frame.registers);
    enum walk_end end = walker_walk(&builder->walker, &capture->memory, &frame, trace);
    if (end == WALK_PAST_COPY && capture->is_still)
        return STACK_CUT_DEPTH;
    if (end == WALK_PAST_COPY) {
        struct join_request request = {
            .thread = task->generation,
            .tid = (pid_t)task->tid,
            .time_ns = capture->time_ns,
            .leaf_sp = capture->registers.values[REGISTER_SP],
            .frame = frame,
        };
        return joiner_join(builder->joiner, &builder->walker, &request, trace) ? STACK_JOINED
                                                                               : STACK_CUT_DEPTH;
    }
    joiner_note_shallow(builder->joiner, task->generation);
    return end == WALK_ROOT ? STACK_WHOLE : end == WALK_FULL ? STACK_CUT_DEPTH : STACK_CUT_NO_RULE;
}

// In the middle of an exec, the saved registers are those of a program that no longer exists.
static bool has_user_stack(const struct task *task, const struct stack_capture *capture)
{
    struct process *process = task->process;
    if (capture->has_user && process->in_exec)
        process->in_exec =
            capture->kernel_count &&
            (!capture->memory.size ||
             !address_space_find(&process->space, capture->registers.values[REGISTER_PC]));
    // So it is with a thread that has given up its memory on the way out.
    bool is_leaving = task->ended_ns && capture->kernel_count && !capture->memory.size;
    return capture->has_user && !process->in_exec && !is_leaving;
}

struct built_stack stack_builder_build(struct stack_builder *builder, const struct task *task,
                                       const struct stack_capture *capture)
{
    struct catalog *catalog = builder->catalog;
    struct built_stack built = {0, STACK_WHOLE};
    builder->task = task;
    if (has_user_stack(task, capture)) {
        struct walk_trace trace = {builder->addresses, 0, MAX_STACK_FRAMES};
        built.ending = unwind(builder, capture, &trace);
        if (builder->has_agents)
            agent_frames_drop(&task->process->space, &trace,
                              capture->kernel_count || capture->is_still);
        if (built.ending != STACK_WHOLE && built.ending != STACK_JOINED)
            built.stack =
                catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_CUT));
        built.stack = intern_user_frames(builder, built.stack, &trace, capture->time_ns);
    }
    for (size_t i = capture->kernel_count; i-- > 0;)
        built.stack = catalog_intern_stack(
            catalog, built.stack, kernel_frame(builder, capture->kernel_addresses[i] - (i > 0)));
    if (!built.stack)
        built = (struct built_stack){
            catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_UNKNOWN)),
            STACK_CUT_NO_RULE};
    return built;
}

void stack_builder_forget_task(struct stack_builder *builder, const struct task *task)
{
    joiner_forget(builder->joiner, task->generation);
}

void stack_builder_forget_process(struct stack_builder *builder, const struct process *process)
{
    struct jit_process *jit = map_pointer(&builder->jits, process->generation);
    if (!jit)
        return;
    jit_process_name_frames(jit, builder->namer);
    jit_process_destroy(jit);
    map_remove(&builder->jits, process->generation);
}

void stack_builder_tidy(struct stack_builder *builder, const struct task_table *tasks)
{
    MAP_EACH(entry, &builder->jits)
        jit_process_name_frames(entry->value.pointer, builder->namer);
    guesser_forget_generated_code(builder->guesser);
    image_set_sweep(&builder->images, tasks);
}

void stack_builder_restart(struct stack_builder *builder, struct catalog *catalog)
{
    builder->catalog = catalog;
    builder->kernel_module = 0;
    builder->last_process = 0;
    image_set_forget_modules(&builder->images);
    MAP_EACH(entry, &builder->jits)
        jit_process_forget_frames(entry->value.pointer);
}
