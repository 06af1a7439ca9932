#include "runtimes/go/go.h"

#include "base/file.h"
#include "runtimes/go/reader.h"

// A process that has ended cannot be read, but another of the same file may be.
enum {
    MAX_LAYOUT_TRIES = 4
};

static void *examine(struct binary *binary, Elf *elf)
{
    if (!elf_is_go(elf))
        return NULL;
    struct go_file *file = NEW(struct go_file);
    file->is_known = go_program_read(elf, &file->program);
    return file;
}

static void release(void *data)
{
    struct go_file *file = data;
    if (file->code)
        go_code_destroy(file->code);
    free(file);
}

static void note_version(struct runtime *runtime, unsigned minor)
{
    SCOPED(memory)
    char *cause = !minor ? string_format("is older than 1.%d", GO_OLDEST_MINOR)
                  : minor > GO_NEWEST_MINOR
                      ? string_format("is 1.%u, newer than 1.%d", minor, GO_NEWEST_MINOR)
                      : string_copy("has tables that cannot be read");
    runtime_note(runtime,
                 "The Go in %s %s, so it is read as native code, and its goroutines are not "
                 "listed. For names, build it with Go 1.%d to 1.%d, or without -ldflags='-s -w'.",
                 path_base(runtime->binary->path), cause, GO_OLDEST_MINOR, GO_NEWEST_MINOR);
}

struct go_code *go_reader_code(struct runtime *runtime)
{
    struct go_file *file = runtime->file;
    struct go_reader *reader = (struct go_reader *)runtime;
    if (file->is_known && !file->has_read_code) {
        struct go_table *table = go_table_load(&file->program, (struct binary *)runtime->binary);
        file->code = table ? go_code_create(table) : NULL;
        file->has_read_code = true;
    }
    if (!file->code && !reader->has_noted_version)
        note_version(runtime, file->program.minor);
    reader->has_noted_version = true;
    return file->code;
}

const struct go_layout *go_reader_layout(struct runtime *runtime)
{
    struct go_file *file = runtime->file;
    if (!file->has_layout && file->layout_tries < MAX_LAYOUT_TRIES && go_reader_code(runtime) &&
        target_word(&runtime->memory, file->program.table.start + runtime->bias)) {
        file->layout_tries++;
        file->has_layout = go_layout_read(go_code_table(file->code), &runtime->memory,
                                          runtime->bias, &file->layout);
    }
    return file->has_layout ? &file->layout : NULL;
}

const struct runtime_type runtime_go = {
    .name = "Go",
    .size = sizeof(struct go_reader),
    .examine = examine,
    .release = release,
    .cleanup = go_forget_c_calls,
    .owns_code = go_owns_code,
    .step = go_step,
    .finish_walk = go_add_outer_frames,
    .explain_wait = go_explain_wait,
    .list_tasks = go_list_goroutines,
    .collected_heap_bytes = go_heap_bytes,
};
