#include "model/info.h"

#include <inttypes.h>

#include "base/command_line.h"
#include "base/text.h"
#include "base/units.h"

void info_set(struct info *info, const char *key, const char *value)
{
    // Every fact comes through here, whether it is recorded, imported, received or read from a
    // file.
    bool is_command_line = text_list_contains("command,machine.boot_parameters", key);
    SCOPED(memory) char *masked = is_command_line ? command_line_mask(value) : NULL;
    struct info_entry entry = {.key = string_pool_keep(&info->strings, key)};
    entry.value = string_pool_keep(&info->strings, masked ?: value);
    vector_push(&info->entries, entry);
}

void info_format(struct info *info, const char *key, const char *format, ...)
{
    SCOPED(memory) char *value = FORMAT_ARGUMENTS(format);
    info_set(info, key, value);
}

void info_set_number(struct info *info, const char *key, uint64_t value)
{
    info_format(info, key, "%" PRIu64, value);
}

const char *info_get(const struct info *info, const char *key)
{
    for (size_t i = info->entries.count; i-- > 0;) {
        if (text_equals(info->entries.items[i].key, key))
            return info->entries.items[i].value;
    }
    return NULL;
}

uint64_t info_number(const struct info *info, const char *key, uint64_t fallback)
{
    const char *text = info_get(info, key);
    uint64_t value;
    return !text || error_discard(count_parse(text, &value)) ? fallback : value;
}

char *info_title(const struct info *info)
{
    const char *command = info_get(info, "command") ?: "(unknown command)";
    const char *format = info_get(info, "import.format") ?: "";
    // perf stores its own command line, in which the program's cannot be told apart.
    if (text_starts_with(format, "perf"))
        return string_format("(imported from %s)", format);
    bool is_description = !text_equals(info_get(info, "scope") ?: "command", "command") ||
                          *command == '(' || text_equals(format, "ctf") ||
                          info_get(info, "fleet.uploads");
    return is_description ? string_copy(command) : command_line_program(command);
}

void info_cleanup(struct info *info)
{
    vector_free(&info->entries);
    string_pool_cleanup(&info->strings);
}
