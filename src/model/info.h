// Facts about a recording as a whole (the command, the machine, the settings) and the warnings
// raised while it was made. docs/format.md lists the keys. All zeros is empty.
#pragma once

#include "base/pool.h"

// The key that may repeat: each value is one warning.
#define INFO_NOTE "note"

struct info_entry {
    const char *key;
    const char *value;
};

struct info {
    VECTOR(struct info_entry) entries; // in the order they came
    struct string_pool strings;
};

// A later value of a key overrides an earlier one.
void info_set(struct info *info, const char *key, const char *value);
void info_format(struct info *info, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
void info_set_number(struct info *info, const char *key, uint64_t value);
// NULL if absent.
const char *info_get(const struct info *info, const char *key);
uint64_t info_number(const struct info *info, const char *key, uint64_t fallback);
void info_cleanup(struct info *info);
