#include "symbols/runtime_set.h"

#include "symbols/image_set.h"

struct runtime_file {
    size_t references;
    const struct runtime_type *type;
    struct binary *binary;
    void *data;
};

typedef VECTOR(struct runtime *) runtime_vector;

struct process_runtimes {
    uint64_t map_count; // the set's, when these were looked for
    runtime_vector runtimes;
    VECTOR(struct runtime_file *) files; // one for each
};

void runtime_file_release(struct runtime_file *file)
{
    if (!file || --file->references)
        return;
    file->type->release(file->data);
    binary_destroy(file->binary);
    free(file);
}

static struct runtime_file *examine(struct binary *binary)
{
    if (!binary || !binary->is_64_bit || binary->machine != NATIVE_ELF_MACHINE)
        return NULL;
    SCOPED(elf) Elf *elf = binary_begin_elf(binary);
    for (const struct runtime_type *const *type = all_runtimes; elf && *type; type++) {
        void *data = (*type)->examine(binary, elf);
        if (data)
            return memory_copy(&(struct runtime_file){1, *type, binary_share(binary), data},
                               sizeof(struct runtime_file));
    }
    return NULL;
}

void runtime_set_note_image(struct runtime_set *set, struct image *image)
{
    if (!image->is_examined)
        image->runtime = examine(image->binary);
    image->is_examined = true;
    set->map_count += set->map_count || image->runtime;
}

static void process_runtimes_cleanup(struct process_runtimes *own)
{
    for (size_t i = 0; i < own->runtimes.count; i++) {
        struct runtime *runtime = own->runtimes.items[i];
        if (runtime && runtime->type->cleanup)
            runtime->type->cleanup(runtime);
        free(runtime);
        runtime_file_release(own->files.items[i]);
    }
    vector_free(&own->runtimes);
    vector_free(&own->files);
}

// Where the reader of the mapping's runtime is listed, or NULL.
static struct runtime **find_reader(const struct process_runtimes *own,
                                    const struct mapping *mapping)
{
    VECTOR_EACH(runtime, &own->runtimes) {
        if (*runtime && (*runtime)->file == mapping->image->runtime->data &&
            (*runtime)->bias == mapping->bias)
            return runtime;
    }
    return NULL;
}

static struct runtime *create_reader(struct runtime_set *set, const struct mapping *mapping)
{
    const struct runtime_file *file = mapping->image->runtime;
    struct runtime *runtime = (struct runtime *)NEW_ARRAY(uint8_t, file->type->size);
    *runtime = (struct runtime){.type = file->type,
                                .file = file->data,
                                .binary = file->binary,
                                .bias = mapping->bias,
                                .tokens = &set->tokens,
                                .notes = &set->notes};
    return runtime;
}

// Keeps the readers whose files are still mapped.
static void look_again(struct runtime_set *set, const struct process *process,
                       struct process_runtimes *own)
{
    struct process_runtimes found = {.map_count = set->map_count};
    VECTOR_EACH(mapping, &process->space) {
        if (!mapping->image->runtime || find_reader(&found, mapping))
            continue;
        struct runtime **known = find_reader(own, mapping);
        vector_push(&found.runtimes, known ? MOVE(*known) : create_reader(set, mapping));
        vector_push(&found.files, mapping->image->runtime);
        mapping->image->runtime->references++;
    }
    process_runtimes_cleanup(own);
    *own = found;
}

struct runtime_list runtime_set_find(struct runtime_set *set, const struct task *task,
                                     uint64_t time_ns)
{
    if (!set->map_count)
        return (struct runtime_list){0};
    union map_value *slot = map_put(&set->processes, (uintptr_t)task->process);
    struct process_runtimes *own = slot->pointer = slot->pointer ?: NEW(struct process_runtimes);
    if (own->map_count != set->map_count)
        look_again(set, task->process, own);
    VECTOR_EACH(runtime, &own->runtimes) {
        (*runtime)->memory = target_memory_of((pid_t)task->process->pid, (pid_t)task->tid);
        (*runtime)->time_ns = time_ns;
    }
    return (struct runtime_list){own->runtimes.items, own->runtimes.count};
}

void runtime_set_forget_process(struct runtime_set *set, const struct process *process)
{
    SCOPED(memory) struct process_runtimes *own = map_pointer(&set->processes, (uintptr_t)process);
    if (own)
        process_runtimes_cleanup(own);
    map_remove(&set->processes, (uintptr_t)process);
}

static void forget_processes(struct runtime_set *set)
{
    MAP_EACH(entry, &set->processes) {
        process_runtimes_cleanup(entry->value.pointer);
        free(entry->value.pointer);
    }
    map_cleanup(&set->processes);
}

void runtime_set_restart(struct runtime_set *set)
{
    if (token_table_restart(&set->tokens))
        forget_processes(set);
}

void runtime_set_cleanup(struct runtime_set *set)
{
    forget_processes(set);
    token_table_cleanup(&set->tokens);
    string_list_cleanup(&set->notes);
}
