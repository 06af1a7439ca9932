#include "symbols/live_code.h"

#include "symbols/agent_frames.h"
#include "symbols/jit_process.h"
#include "symbols/remapped_code.h"

struct shared_jit {
    struct jit_process *jit;
    size_t holders;
};

struct live_code {
    struct code_source source;
    struct catalog *catalog;
    struct namer *namer;
    struct image_set images;
    struct runtime_set runtimes;
    VECTOR(const struct task_table *) users;
    struct map jits;        // every shared_jit, by its address
    struct map held_jits;   // by the address of each user's struct process
    struct map latest_jits; // by pid
    uint32_t last_jit_serial;
    module_id kernel_module;
    bool has_agents;
    bool spares_interpreter_lines;
};

static struct jit_process *jit_of(struct live_code *code, const struct task *task)
{
    union map_value *held = map_put(&code->held_jits, (uintptr_t)task->process);
    if (!held->pointer) {
        union map_value *latest = map_put(&code->latest_jits, task->process->pid);
        if (!latest->pointer) {
            struct shared_jit *created = latest->pointer = NEW(struct shared_jit);
            created->jit = jit_process_create(task->process, task->tid, ++code->last_jit_serial);
            map_put(&code->jits, (uintptr_t)created)->pointer = created;
        }
        held->pointer = latest->pointer;
        ((struct shared_jit *)held->pointer)->holders++;
    }
    return ((struct shared_jit *)held->pointer)->jit;
}

static struct code_range range_of(struct code_source *source, const struct mapping *mapping)
{
    struct live_code *code = (struct live_code *)source;
    return (struct code_range){mapping->start, mapping->end, mapping->bias,
                               image_set_unwind(&code->images, mapping->image)};
}

static void ask_for_names(struct live_code *code, frame_id id, struct binary *binary)
{
    const struct frame *frame = catalog_frame(code->catalog, id);
    bool is_spared = code->spares_interpreter_lines && frame->flags & FRAME_OF_INTERPRETER;
    (is_spared ? namer_add_symbol : namer_add_native)(code->namer, id, binary, frame->offset);
}

static frame_id user_frame(struct code_source *source, const struct task *task, uint64_t address,
                           uint64_t time_ns, bool *depends_on_time)
{
    struct live_code *code = (struct live_code *)source;
    struct catalog *catalog = code->catalog;
    uint32_t flags = word_is_hidden(address) ? FRAME_OF_INTERPRETER : 0;
    address ^= flags ? WORD_IS_HIDDEN : 0;
    const struct mapping *mapping = address_space_find(&task->process->space, address);
    if (flags && (!mapping || mapping->image->is_generated))
        return catalog_intern_frame(
            catalog, (struct frame){.kind = FRAME_SYNTHETIC,
                                    .name = catalog_intern_string(catalog, FRAME_NAME_STUB),
                                    .flags = flags});
    if (!mapping)
        return catalog_intern_marker(catalog, address == AGENT_ADDRESS ? FRAME_NAME_SONDE
                                                                       : FRAME_NAME_UNKNOWN);
    struct image *image = mapping->image;
    if (image->is_generated) {
        *depends_on_time = true;
        return jit_process_frame(jit_of(code, task), catalog, address, time_ns);
    }
    struct frame frame = {
        .kind = FRAME_NATIVE,
        .module = image_module(image, catalog),
        .offset = address - mapping->start + mapping->file_offset,
        .flags = flags,
    };
    uint32_t known = catalog->frames.count;
    frame_id id = catalog_intern_frame(catalog, frame);
    if (id >= known && image->binary)
        ask_for_names(code, id, image->binary);
    return id;
}

static frame_id kernel_frame(struct code_source *source, uint64_t address)
{
    struct live_code *code = (struct live_code *)source;
    struct catalog *catalog = code->catalog;
    if (!code->kernel_module)
        code->kernel_module = catalog_intern_module(catalog, "[kernel]", NULL);
    uint32_t known = catalog->frames.count;
    frame_id id = catalog_intern_frame(
        catalog,
        (struct frame){.kind = FRAME_KERNEL, .module = code->kernel_module, .offset = address});
    if (id >= known)
        namer_add_kernel(code->namer, id, address);
    return id;
}

static void hide_frames(struct code_source *source, const struct task *task,
                        struct walk_trace *trace, bool in_kernel)
{
    if (((struct live_code *)source)->has_agents)
        agent_frames_drop(&task->process->space, trace, in_kernel);
}

struct live_code *live_code_create(struct catalog *catalog, struct namer *namer)
{
    struct live_code *code = NEW(struct live_code);
    code->source = (struct code_source){.is_live = true,
                                        .runtimes = &code->runtimes,
                                        .range_of = range_of,
                                        .user_frame = user_frame,
                                        .kernel_frame = kernel_frame,
                                        .hide_frames = hide_frames};
    code->catalog = catalog;
    code->namer = namer;
    return code;
}

void live_code_destroy(struct live_code *code)
{
    MAP_EACH(entry, &code->jits) {
        jit_process_destroy(((struct shared_jit *)entry->value.pointer)->jit);
        free(entry->value.pointer);
    }
    map_cleanup(&code->jits);
    map_cleanup(&code->held_jits);
    map_cleanup(&code->latest_jits);
    vector_free(&code->users);
    runtime_set_cleanup(&code->runtimes);
    image_set_cleanup(&code->images);
    free(code);
}

void live_code_add_user(struct live_code *code, const struct task_table *tasks)
{
    vector_push(&code->users, tasks);
}

size_t live_code_remove_user(struct live_code *code, const struct task_table *tasks)
{
    size_t kept = 0;
    VECTOR_EACH(user, &code->users) {
        if (*user != tasks)
            code->users.items[kept++] = *user;
    }
    return code->users.count = kept;
}

struct code_source *live_code_source(struct live_code *code)
{
    return &code->source;
}

struct image *live_code_map(struct live_code *code, const struct task *task,
                            const struct mapped_code *mapped)
{
    if (is_jitdump_path(mapped->path)) {
        jit_process_add_dump(jit_of(code, task), mapped->path);
        return NULL;
    }
    struct mapping mapping = {
        .start = mapped->start,
        .end = mapped->start + mapped->size,
        .file_offset = mapped->file_offset,
        .image = image_set_find(&code->images, task->tid, mapped),
    };
    mapping.file_offset -= mapping.image->member_offset;
    if (mapping.image->binary)
        mapping.bias = mapped->start - mapping.file_offset -
                       binary_code_shift(mapping.image->binary, mapping.file_offset, mapped->size);
    struct mapping copy;
    bool has_copy =
        !mapping.image->binary && remapped_code_find(&code->images, task, mapped, &copy);
    address_space_map(&task->process->space, mapping);
    runtime_set_note_image(&code->runtimes, mapping.image);
    if (has_copy) {
        address_space_map(&task->process->space, copy);
        runtime_set_note_image(&code->runtimes, copy.image);
    }
    code->has_agents |= image_is_agent(mapping.image);
    return mapping.image;
}

frame_id live_code_frame(struct live_code *code, const struct task *task, uint64_t address,
                         uint64_t time_ns)
{
    return user_frame(&code->source, task, address, time_ns, &(bool){false});
}

void live_code_spare_interpreter_lines(struct live_code *code, bool spares)
{
    code->spares_interpreter_lines = spares;
}

void live_code_name(struct live_code *code, frame_id id)
{
    struct frame frame = *catalog_frame(code->catalog, id);
    VECTOR_EACH(image, &code->images.images) {
        if (frame.kind == FRAME_NATIVE && (*image)->binary &&
            image_module(*image, code->catalog) == frame.module) {
            ask_for_names(code, id, (*image)->binary);
            return;
        }
    }
}

void live_code_forget_process(struct live_code *code, const struct process *process)
{
    runtime_set_forget_process(&code->runtimes, process);
    struct shared_jit *shared = map_pointer(&code->held_jits, (uintptr_t)process);
    // Whoever next meets that pid may meet another program. Sources that lag keep what they hold.
    if (!shared || map_pointer(&code->latest_jits, process->pid) == shared)
        map_remove(&code->latest_jits, process->pid);
    if (!shared)
        return;
    map_remove(&code->held_jits, (uintptr_t)process);
    jit_process_name_frames(shared->jit, code->namer);
    if (--shared->holders)
        return;
    map_remove(&code->jits, (uintptr_t)shared);
    jit_process_destroy(shared->jit);
    free(shared);
}

void live_code_tidy(struct live_code *code)
{
    MAP_EACH(entry, &code->jits)
        jit_process_name_frames(((struct shared_jit *)entry->value.pointer)->jit, code->namer);
    image_set_sweep(&code->images, code->users.items, code->users.count);
}

void live_code_restart(struct live_code *code, struct catalog *catalog)
{
    code->catalog = catalog;
    code->kernel_module = 0;
    image_set_forget_modules(&code->images);
    runtime_set_restart(&code->runtimes);
    MAP_EACH(entry, &code->jits)
        jit_process_forget_frames(((struct shared_jit *)entry->value.pointer)->jit);
}
