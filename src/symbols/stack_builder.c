#include "symbols/stack_builder.h"

#include "base/map.h"
#include "unwind/guesser.h"
#include "unwind/joiner.h"

// Consecutive stacks share their outer frames, so the last one is kept, outermost first.
struct known_step {
    uint64_t address;
    stack_id stack;
};

// The frames of addresses that were seen lately, in whichever stacks.
enum {
    KNOWN_FRAME_BITS = 12
};

struct known_frame {
    uint64_t address;
    uint32_t era;
    frame_id frame;
};

struct stack_builder {
    struct catalog *catalog;
    struct code_source *code;
    struct walker walker;
    struct guesser *guesser;
    struct joiner *joiner;
    const struct task *task;      // whose stack is being built
    struct runtime_list runtimes; // of that
    const struct detours *detours;

    VECTOR(struct known_step) last;
    uint32_t last_process; // its generation; 0 if `last` is of no use
    stack_id last_root;
    uint32_t era; // changes with `last_process`
    struct known_frame known_frames[BIT(KNOWN_FRAME_BITS)];

    uint64_t addresses[MAX_STACK_FRAMES];
    uint64_t stack_pointers[MAX_STACK_FRAMES];
};

// NULL if the code is no runtime's own.
static struct runtime *owner_of(const struct stack_builder *builder, uint64_t address,
                                struct code_range *range)
{
    for (size_t i = 0; i < builder->runtimes.count; i++) {
        struct runtime *runtime = builder->runtimes.items[i];
        if (runtime->type->owns_code && runtime->type->owns_code(runtime, address, range))
            return runtime;
    }
    return NULL;
}

static bool find_code(void *context, uint64_t address, struct code_range *range)
{
    struct stack_builder *builder = context;
    const struct mapping *mapping = address_space_find(&builder->task->process->space, address);
    struct code_range found =
        mapping ? builder->code->range_of(builder->code, mapping) : (struct code_range){0};
    if (owner_of(builder, address, &found))
        found.module = NULL;
    else if (!mapping)
        return false;
    *range = found;
    return true;
}

static enum step_result guess_step(const struct walker *walker, const struct code_range *code,
                                   const struct stack_memory *memory, struct frame_state *frame)
{
    const struct stack_builder *builder = walker->context;
    const struct task *task = builder->task;
    struct runtime *owner = owner_of(builder, frame_state_address(frame), &(struct code_range){0});
    if (owner)
        return owner->type->step(owner, memory, frame);
    // Frame pointers in a file that is missing would skip callers.
    if (!code->module && builder->code->is_missing &&
        builder->code->is_missing(address_space_find(&task->process->space, code->start)))
        return STEP_FAILED;
    pid_t readable_tid = builder->code->is_live ? (pid_t)task->tid : 0;
    return guesser_step(builder->guesser, (pid_t)task->process->pid, readable_tid, walker, code,
                        memory, frame);
}

struct stack_builder *stack_builder_create(struct catalog *catalog, struct code_source *code)
{
    struct stack_builder *builder = NEW(struct stack_builder);
    builder->catalog = catalog;
    builder->code = code;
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
    guesser_destroy(builder->guesser);
    joiner_destroy(builder->joiner);
    free(builder->walker.cache);
    vector_free(&builder->last);
    free(builder);
}

static frame_id user_frame(struct stack_builder *builder, uint64_t address, uint64_t time_ns,
                           bool *depends_on_time)
{
    struct known_frame *known =
        &builder->known_frames[hash_u64(address) >> (64 - KNOWN_FRAME_BITS)];
    if (known->address == address && known->era == builder->era && known->frame)
        return known->frame;
    frame_id frame =
        builder->code->user_frame(builder->code, builder->task, address, time_ns, depends_on_time);
    *known = (struct known_frame){address, builder->era, *depends_on_time ? 0 : frame};
    return frame;
}

static stack_id intern_user_frames(struct stack_builder *builder, stack_id root,
                                   const struct walk_trace *trace, uint64_t time_ns)
{
    struct code_source *code = builder->code;
    uint32_t process = builder->task->process->generation;
    const uint64_t *end = trace->addresses + trace->count;
    size_t shared = 0;
    if (builder->last_process == process && builder->last_root == root) {
        size_t limit = min_u64(builder->last.count, trace->count);
        while (shared < limit && builder->last.items[shared].address == *(end - 1 - shared))
            shared++;
    }
    builder->last.count = shared;
    if (builder->last_process != process && !++builder->era)
        memset(builder->known_frames, 0, sizeof builder->known_frames);
    builder->last_process = process;
    builder->last_root = root;

    stack_id stack = shared ? builder->last.items[shared - 1].stack : root;
    bool depends_on_time = false;
    for (size_t depth = shared; depth < trace->count; depth++) {
        uint64_t address = *(end - 1 - depth);
        if (code->runtimes && word_is_token(address))
            stack =
                token_table_extend_stack(&code->runtimes->tokens, builder->catalog, stack, address);
        else
            stack = catalog_intern_stack(builder->catalog, stack,
                                         user_frame(builder, address, time_ns, &depends_on_time));
        vector_push(&builder->last, (struct known_step){address, stack});
    }
    if (depends_on_time)
        builder->last_process = 0;
    return stack;
}

static enum stack_ending unwind(struct stack_builder *builder, const struct stack_capture *capture,
                                struct walk_trace *trace)
{
    const struct task *task = builder->task;
    if (capture->is_foreign_abi) {
        walk_trace_add(trace, capture->registers.values[REGISTER_PC],
                       capture->registers.values[REGISTER_SP]);
        return STACK_CUT_NO_RULE;
    }
    struct frame_state frame = {.registers = capture->registers, .interrupted = true};
    if (builder->detours)
        builder->detours->real_place(builder->detours, task->process->pid, &frame.registers);
    enum walk_end end = walker_walk(&builder->walker, &capture->memory, &frame, trace);
    if (end == WALK_PAST_COPY && (capture->is_still || !builder->code->is_live))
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

static enum stack_ending copy_walk(const struct given_walk *given, struct walk_trace *trace)
{
    trace->count = min_u64(given->count, trace->capacity);
    size_t bytes = trace->count * sizeof *trace->addresses;
    if (bytes)
        memcpy(trace->addresses, given->addresses, bytes);
    if (given->stack_pointers)
        memcpy(trace->stack_pointers, given->stack_pointers, bytes);
    else
        memset(trace->stack_pointers, 0, bytes);
    return given->count > trace->capacity ? STACK_CUT_DEPTH : given->ending;
}

static bool is_cut(enum stack_ending ending)
{
    return ending == STACK_CUT_DEPTH || ending == STACK_CUT_NO_RULE;
}

static stack_id cut_root(struct catalog *catalog)
{
    return catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_CUT));
}

// Returns whether the stack reaches its root.
static bool finish_walk(const struct stack_builder *builder, const struct stack_capture *capture,
                        struct walk_trace *trace, struct built_stack *built)
{
    struct runtime_walk walk = {
        .trace = trace,
        .ending = built->ending,
        .registers = &capture->registers,
        .copy = &capture->memory,
        .walker = capture->given ? NULL : &builder->walker,
        .chain = capture->chain,
        .is_still = capture->is_still,
        .in_kernel = capture->kernel_count > 0,
        .reading = capture->reading,
    };
    for (size_t i = 0; i < builder->runtimes.count; i++) {
        struct runtime *runtime = builder->runtimes.items[i];
        if (runtime->type->finish_walk)
            runtime->type->finish_walk(runtime, &walk);
    }
    built->ending = walk.ending;
    if (walk.awaited_lock)
        built->awaited_lock = catalog_intern_string(builder->catalog, walk.awaited_lock);
    if (walk.held_lock)
        built->held_lock = catalog_intern_string(builder->catalog, walk.held_lock);
    return walk.has_root || !is_cut(walk.ending);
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
    struct code_source *code = builder->code;
    struct built_stack built = {0, STACK_WHOLE};
    builder->task = task;
    if (capture->given || has_user_stack(task, capture)) {
        if (code->runtimes)
            builder->runtimes =
                runtime_set_find(code->runtimes, task, capture->is_current ? 0 : capture->time_ns);
        struct walk_trace trace = {builder->addresses, 0, MAX_STACK_FRAMES,
                                   builder->stack_pointers};
        built.ending =
            capture->given ? copy_walk(capture->given, &trace) : unwind(builder, capture, &trace);
        if (capture->exact_address) {
            trace.count = trace.count ?: 1;
            trace.addresses[0] = capture->exact_address;
        }
        if (code->hide_frames)
            code->hide_frames(code, task, &trace, capture->kernel_count || capture->is_still);
        if (!finish_walk(builder, capture, &trace, &built))
            built.stack = cut_root(catalog);
        built.stack = intern_user_frames(builder, built.stack, &trace, capture->time_ns);
    }
    for (size_t i = capture->kernel_count; i-- > 0;)
        built.stack = catalog_intern_stack(
            catalog, built.stack, code->kernel_frame(code, capture->kernel_addresses[i] - (i > 0)));
    if (!built.stack)
        built = (struct built_stack){
            catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_UNKNOWN)),
            capture->given ? built.ending : STACK_CUT_NO_RULE};
    return built;
}

stack_id stack_builder_intern(struct stack_builder *builder, const struct task *task,
                              const struct given_walk *walk, uint64_t time_ns)
{
    struct walk_trace trace = {builder->addresses, 0, MAX_STACK_FRAMES, builder->stack_pointers};
    builder->task = task;
    stack_id root = is_cut(copy_walk(walk, &trace)) ? cut_root(builder->catalog) : 0;
    return intern_user_frames(builder, root, &trace, time_ns);
}

void stack_builder_forget_task(struct stack_builder *builder, const struct task *task)
{
    joiner_forget(builder->joiner, task->generation);
}

void stack_builder_note_mapping(struct stack_builder *builder)
{
    builder->last_process = 0;
}

void stack_builder_tidy(struct stack_builder *builder)
{
    guesser_forget_generated_code(builder->guesser);
}

void stack_builder_restart(struct stack_builder *builder, struct catalog *catalog)
{
    builder->catalog = catalog;
    builder->last_process = 0;
}
