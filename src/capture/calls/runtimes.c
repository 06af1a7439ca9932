#include "capture/calls/runtimes.h"

#include "base/text.h"
#include "elf/linking.h"

// V8's builtins take over a megabyte. An add-on has some of V8's inline functions, and none of
// them.
#define LEAST_BYTES KIB(256)

// A JIT's output, saved as a library by Mono or Dart.
static bool is_all_generated(const struct code_file *file)
{
    static const char *const marks[] = {"mono_aot_file_info", "_kDart*SnapshotInstructions", NULL};
    return file->elf && elf_exports(file->elf, marks);
}

const char *runtime_refusal(const struct code_file *file)
{
    if (section_find(file->elf, ".go.buildinfo", NULL) ||
        section_find(file->elf, ".gopclntab", NULL))
        return "Go moves its stacks and reads the return addresses in them";
    // The sections are those of GraalVM's and .NET's native programs.
    bool collects = is_all_generated(file) || section_find(file->elf, ".svm_heap", NULL) ||
                    section_find(file->elf, "__managedcode", NULL);
    VECTOR_EACH(symbol, &file->symbols.symbols)
        collects |=
            text_equals(symbol->name, "caml_start_program") || text_equals(symbol->name, "StgRun");
    return collects ? "its garbage collector reads return addresses" : NULL;
}

static bool has_v8(const struct code_file *file)
{
    VECTOR_EACH(symbol, &file->names) {
        if (text_starts_with(symbol->name, "_ZN2v8"))
            return true;
    }
    return false;
}

// Takes the code between one unwind entry's start, or a segment's, and the next.
static void consider(const struct cfi_section *section, uint64_t start, uint64_t end,
                     struct code_stretch *widest)
{
    struct cfi_entry entry;
    if (end - start >= LEAST_BYTES && cfi_find_entry(section, start, &entry))
        start = min_u64(entry.end, end);
    if (end - start >= max_u64(LEAST_BYTES, widest->size))
        *widest = (struct code_stretch){start, end - start};
}

// The builtins' symbols may be stripped. They are the widest stretch with no unwind entry.
struct code_stretch runtime_embedded_code(struct code_file *file)
{
    if (is_all_generated(file))
        return (struct code_stretch){0, UINT64_MAX};
    struct code_stretch widest = {0};
    if (!has_v8(file))
        return widest;
    const struct cfi_section *section = &code_file_unwind(file)->eh_frame;
    VECTOR_EACH(segment, &file->binary->segments) {
        if (!segment->executable)
            continue;
        uint64_t at = segment->address;
        uint64_t end = at + segment->file_bytes;
        for (size_t i = 0; i < section->index_count; i++) {
            uint64_t next = section->start_base + (uint64_t)section->index[i].start;
            if (next > at && next < end) {
                consider(section, at, next, &widest);
                at = next;
            }
        }
        consider(section, at, end, &widest);
    }
    return widest;
}
