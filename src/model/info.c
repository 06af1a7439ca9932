#include "model/info.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"

void info_set(struct info *info, const char *key, const char *value)
{
    struct info_entry entry = {.key = string_pool_keep(&info->strings, key)};
    entry.value = string_pool_keep(&info->strings, value);
    vector_push(&info->entries, entry);
}

void info_format(struct info *info, const char *key, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    SCOPED(memory) char *value = string_format_list(format, arguments);
    va_end(arguments);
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

void info_cleanup(struct info *info)
{
    vector_free(&info->entries);
    string_pool_cleanup(&info->strings);
}
