// Heap allocation that cannot fail. Every size that comes from input is checked against a stated
// limit first, so running out of memory is not an input error: it aborts.
#pragma once

#include <stdarg.h>
#include <stdlib.h>

#include "base/macros.h"

#define NEVER_NULL __attribute__((returns_nonnull, warn_unused_result))

NEVER_NULL void *memory_zeroed(size_t count, size_t size);
NEVER_NULL void *memory_resize(void *block, size_t count, size_t size);
NEVER_NULL void *memory_copy(const void *data, size_t size);
NEVER_NULL char *string_copy(const char *text);
NEVER_NULL char *string_copy_part(const char *text, size_t length);
NEVER_NULL char *string_format(const char *format, ...) PRINTF_LIKE(1, 2);
NEVER_NULL char *string_format_list(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

// In a function that takes a format and then "...": their text. The caller frees it.
#define FORMAT_ARGUMENTS(format)                              \
    ({                                                        \
        va_list arguments_;                                   \
        va_start(arguments_, format);                         \
        char *text_ = string_format_list(format, arguments_); \
        va_end(arguments_);                                   \
        text_;                                                \
    })

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)memory_zeroed(count, sizeof(type)))

// SCOPED(memory) frees any heap pointer.
static inline void memory_cleanup(void *variable)
{
    free(*(void **)variable);
}
