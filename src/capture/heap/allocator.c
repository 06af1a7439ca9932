#include "capture/heap/allocator.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "elf/linking.h"
#include "model/sanitizer.h"
#include "symbols/symbol_table.h"

enum {
    PROGRAM_SEEN = 1,
    PROGRAM_PROBED = 2
};

static const struct {
    const char *name;
    enum allocator_call call;
} known_calls[] = {
    {"malloc", ALLOCATOR_MALLOC},
    {"valloc", ALLOCATOR_MALLOC},
    {"pvalloc", ALLOCATOR_MALLOC},
    {"mallocx", ALLOCATOR_MALLOC},
    {"calloc", ALLOCATOR_CALLOC},
    {"realloc", ALLOCATOR_REALLOC},
    {"rallocx", ALLOCATOR_REALLOC},
    {"memalign", ALLOCATOR_ALIGNED},
    {"aligned_alloc", ALLOCATOR_ALIGNED},
    {"posix_memalign", ALLOCATOR_POSIX_MEMALIGN},
    {"free", ALLOCATOR_FREE},
    {"cfree", ALLOCATOR_FREE},
    {"free_sized", ALLOCATOR_FREE},
    {"free_aligned_sized", ALLOCATOR_FREE},
    {"dallocx", ALLOCATOR_FREE},
    {"sdallocx", ALLOCATOR_FREE},
};

// jemalloc, mimalloc and tcmalloc are often built under these, beside the C library's allocator,
// which has a second set of names too.
static const char *without_prefix(const char *name)
{
    static const char *const prefixes[] = {"je_", "_rjem_", "mi_", "tc_", "__libc_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (text_starts_with(name, prefixes[i]))
            return name + strlen(prefixes[i]);
    }
    return name;
}

bool allocator_name_has_prefix(const char *name)
{
    return without_prefix(name) != name;
}

bool allocator_call_is_known(const char *name)
{
    const char *plain = without_prefix(name);
    for (size_t i = 0; i < COUNT_OF(known_calls); i++) {
        if (*plain == *known_calls[i].name && text_equals(plain, known_calls[i].name))
            return true;
    }
    return false;
}

static void consider(const struct binary *binary, const char *name, uint64_t address,
                     struct allocator *allocator)
{
    name = without_prefix(name);
    for (size_t i = 0; i < COUNT_OF(known_calls); i++) {
        const struct segment *segment =
            text_equals(name, known_calls[i].name) ? binary_segment_at(binary, address) : NULL;
        if (!segment)
            continue;
        uint64_t offset = address - segment->address + segment->file_offset;
        VECTOR_EACH(entry, &allocator->entries) {
            if (entry->file_offset == offset)
                return;
        }
        vector_push(&allocator->entries, (struct allocator_entry){offset, known_calls[i].call});
    }
}

static bool has_function(const struct symbol_table *functions, const char *name)
{
    VECTOR_EACH(symbol, &functions->symbols) {
        if (text_equals(symbol->name, name))
            return true;
    }
    return false;
}

void allocator_find(struct binary *binary, struct allocator *allocator)
{
    SCOPED(elf) Elf *elf = binary_begin_elf(binary);
    // It is left unfinished, and so keeps every alias.
    SCOPED(symbol_table) struct symbol_table functions = {0};
    symbol_table_add_section(&functions, elf, SHT_SYMTAB);
    symbol_table_add_section(&functions, elf, SHT_DYNSYM);
    // CPython has its own copy of mimalloc, behind the allocators that the agent wraps.
    bool is_python = has_function(&functions, "PyMem_SetAllocator");
    VECTOR_EACH(symbol, &functions.symbols) {
        if (symbol->type == STT_FUNC && !(is_python && text_starts_with(symbol->name, "mi_")))
            consider(binary, symbol->name, symbol->start, allocator);
    }
    allocator->has_own_strdup =
        allocator->entries.count && has_function(&functions, "strdup") &&
        (has_function(&functions, "mi_strdup") ||
         (elf && elf_interpreter(elf) && !has_function(&functions, LIBC_MARK)));
    allocator->is_static = elf && elf_is_static(elf);
    allocator->has_sanitizer = has_function(&functions, SANITIZER_INSTALL_HOOKS) &&
                               has_function(&functions, SANITIZER_ALLOCATOR_MARK) &&
                               !has_function(&functions, SANITIZER_SCUDO_MARK);
}

void allocator_cleanup(struct allocator *allocator)
{
    vector_free(&allocator->entries);
}

uint64_t allocator_file_key(const struct stat *file)
{
    uint64_t version = hash_u64(timespec_ns(file->st_mtim)) ^ (uint64_t)file->st_size;
    return hash_u64(file->st_ino ^ hash_u64(file->st_dev ^ hash_u64(version))) >> 1;
}

static uint64_t *mark_of(struct allocator_watch *watch, const struct stat *file)
{
    return &map_put(&watch->programs, allocator_file_key(file))->number;
}

bool allocator_knows_program(const struct allocator_watch *watch, const struct binary *binary)
{
    struct stat file;
    return fstat(binary->fd, &file) == 0 && map_find(&watch->programs, allocator_file_key(&file));
}

void allocator_mark_probed(struct allocator_watch *watch, const struct binary *program)
{
    struct stat file;
    if (fstat(program->fd, &file) == 0)
        *mark_of(watch, &file) = PROGRAM_PROBED;
}

// NULL if the process is gone, or its program has been looked at or is probed.
static struct binary *open_new_program(struct allocator_watch *watch, uint32_t pid)
{
    SCOPED(memory) char *path = string_format("/proc/%u/exe", pid);
    struct stat file;
    struct binary *binary = NULL;
    if (watch->all_are_probed || stat(path, &file) < 0 || *mark_of(watch, &file))
        return NULL;
    *mark_of(watch, &file) = PROGRAM_SEEN;
    error_discard(binary_open_path(path, &binary));
    return binary;
}

void allocator_check_process(struct allocator_watch *watch, uint32_t pid)
{
    SCOPED(binary) struct binary *program = open_new_program(watch, pid);
    SCOPED(allocator) struct allocator allocator = {0};
    if (program)
        allocator_find(program, &allocator);
    if (!allocator.entries.count || allocator.has_sanitizer)
        return;
    SCOPED(memory) char *comm = file_text("/proc/%u/comm", pid);
    journal_note(
        watch->journal,
        "%s has an allocator linked into it, whose blocks are not seen; only the memory "
        "that it maps is. Record that program itself, with sudo, to see them through uprobes.",
        comm ? comm : "A program");
}

void allocator_note_no_agent(struct allocator_watch *watch, uint32_t pid)
{
    SCOPED(memory) char *path = string_format("/proc/%u/exe", pid);
    struct stat file;
    if (watch->all_are_probed ||
        (stat(path, &file) == 0 && *mark_of(watch, &file) == PROGRAM_PROBED))
        return;
    SCOPED(memory) char *comm = file_text("/proc/%u/comm", pid);
    journal_note(
        watch->journal,
        "The heap of %s is not seen: it has no agent. It is static or set-uid, cannot read "
        "the agent's library, or was started without it.",
        comm ? comm : "a process");
}

void allocator_watch_cleanup(struct allocator_watch *watch)
{
    map_cleanup(&watch->programs);
}
