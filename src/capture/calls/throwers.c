#include "capture/calls/throwers.h"

#include "base/file.h"
#include "base/text.h"
#include "elf/linking.h"

// The file may be stripped, so this looks for two instructions of the hand-written code by which
// that unwinder resumes a frame: fldenv (%r8), and ldmxcsr 24(%r8).
static bool has_nongnu_code(struct code_file *file)
{
    static const uint8_t resuming[] = {0x41, 0xd9, 0x20, 0x41, 0x0f, 0xae, 0x50, 0x18};
    VECTOR_EACH(segment, &file->binary->segments) {
        struct cursor code = code_file_at(file, segment->address);
        if (cursor_left(&code) && memmem(code.at, cursor_left(&code), resuming, sizeof resuming))
            return true;
    }
    return false;
}

enum thrower thrower_of(struct code_file *file)
{
    const char *name = path_base(file->binary->path);
    if (!file->elf || text_starts_with(name, "libunwind") || text_starts_with(name, "libc.so") ||
        text_starts_with(name, "libsonde-"))
        return THROWER_HARMLESS;
    if (elf_imports(file->elf, (const char *[]){"_Unwind_RaiseException", NULL}))
        return THROWER_SHARED;
    bool has_own_unwinder = section_find(file->elf, ".gcc_except_table", NULL) &&
                            !elf_imports(file->elf, (const char *[]){"_Unwind_Resume", NULL});
    return has_own_unwinder && has_nongnu_code(file) ? THROWER_NONGNU : THROWER_HARMLESS;
}
