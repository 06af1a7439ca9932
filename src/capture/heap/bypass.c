#include "capture/heap/bypass.h"

#include <xxhash.h>

#include "base/file.h"
#include "base/text.h"
#include "elf/linking.h"
#include "symbols/image_set.h"

// The functions of that kind that a file wants and has.
struct linked_names {
    string_list imported;
    string_list exported;
};

static void read_names(const struct binary *binary, struct linked_names *names)
{
    SCOPED(elf) Elf *elf = binary_begin_elf(binary);
    size_t table = elf ? elf_dynamic_symbols(elf) : 0;
    GElf_Sym symbol;
    const char *name;
    for (size_t i = 1; table && (name = elf_symbol(elf, table, i, &symbol)); i++) {
        if (allocator_call_passes_agent(name))
            string_list_add_once(symbol.st_shndx == SHN_UNDEF ? &names->imported : &names->exported,
                                 string_copy(name));
    }
}

static const struct linked_names *names_of(struct bypass_watch *watch, const struct binary *binary)
{
    static const struct linked_names none;
    if (!binary || !binary->identity)
        return &none;
    union map_value *slot =
        map_put(&watch->files, XXH3_64bits(binary->identity, strlen(binary->identity)) >> 1);
    if (!slot->pointer)
        read_names(binary, slot->pointer = NEW(struct linked_names));
    return slot->pointer;
}

// NULL if there is none, as for a weak reference.
static const struct image *find_exporter(struct bypass_watch *watch, const address_space *space,
                                         const char *name)
{
    VECTOR_EACH(mapping, space) {
        VECTOR_EACH(each, &names_of(watch, mapping->image->binary)->exported) {
            if (text_equals(*each, name))
                return mapping->image;
        }
    }
    return NULL;
}

void bypass_check(struct bypass_watch *watch, const struct allocator_watch *allocators,
                  const address_space *space)
{
    VECTOR_EACH(mapping, space) {
        VECTOR_EACH(name, &names_of(watch, mapping->image->binary)->imported) {
            const struct image *exporter = find_exporter(watch, space, *name);
            // An allocator in the program itself is probed, or has a note of its own.
            if (!exporter || allocator_knows_program(allocators, exporter->binary))
                continue;
            journal_note(
                allocators->journal,
                "%s uses %s's own functions, such as %s, which are not seen. " BYPASS_ADVICE,
                path_base(mapping->image->path), path_base(exporter->path), *name);
            break;
        }
    }
}

void bypass_watch_cleanup(struct bypass_watch *watch)
{
    MAP_EACH(entry, &watch->files) {
        struct linked_names *names = entry->value.pointer;
        string_list_cleanup(&names->imported);
        string_list_cleanup(&names->exported);
        free(names);
    }
    map_cleanup(&watch->files);
}
