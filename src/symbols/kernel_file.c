#include "symbols/kernel_file.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/text.h"
#include "symbols/symbol_table.h"

static bool has_anchor(const struct kernel_symbols *symbols, const char *anchor)
{
    const char *space = strchr(anchor, ' ');
    uint64_t address = space ? strtoull(space, NULL, 16) : 0;
    if (!address)
        return true;
    // Parsing has cut the text after each name, and left the start of its line.
    SCOPED(memory) char *name = string_format(" %.*s", (int)(space - anchor), anchor);
    const char *text = (const char *)symbols->text.items;
    const char *line = text ? memmem(text, symbols->text.count, name, strlen(name) + 1) : NULL;
    if (!line)
        return true;
    while (line > text && line[-1] && line[-1] != '\n')
        line--;
    return strtoull(line, NULL, 16) == address;
}

bool kernel_symbols_fit(const struct kernel_symbols *symbols, const struct info *info,
                        const struct catalog *catalog)
{
    if (!has_anchor(symbols, info_get(info, INFO_KERNEL_ANCHOR) ?: ""))
        return false;
    size_t agreeing = 0;
    size_t total = 0;
    for (frame_id id = 1; id < catalog->frames.count; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        if (frame->kind != FRAME_KERNEL)
            continue;
        const char *name = kernel_symbols_find(symbols, frame->offset);
        struct locations known = catalog_locations(catalog, id);
        bool is_named = known.count && !(known.items[0].flags & LOCATION_UNNAMED);
        total++;
        agreeing +=
            name && (!is_named || strncmp(name, catalog_string(catalog, known.items[0].symbol),
                                          symbol_source_length(name)) == 0);
    }
    // Aliases and BPF programs account for a few.
    return 4 * agreeing >= 3 * total;
}

char *kernel_file_name(void)
{
    SCOPED(memory) char *boot = file_text("/proc/sys/kernel/random/boot_id");
    SCOPED(memory) char *modules = file_text("/proc/modules");
    uint64_t hash = 0;
    char *rest = modules;
    // "NAME SIZE USERS DEPENDENTS STATE ADDRESS"
    for (const char *line; (line = text_next_line(&rest));) {
        const char *address = strstr(line, " 0x") ?: "";
        hash = XXH3_64bits_withSeed(line, strcspn(line, " "), hash);
        hash = XXH3_64bits_withSeed(address, strlen(address), hash);
    }
    return boot ? string_format("kallsyms-%s-%016" PRIx64, boot, hash) : NULL;
}
