#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static void *require(void *block)
{
    if (!block)
        abort();
    return block;
}

void *memory_zeroed(size_t count, size_t size)
{
    return require(calloc(count ? count : 1, size ? size : 1));
}

void *memory_resize(void *block, size_t count, size_t size)
{
    return require(reallocarray(block, count ? count : 1, size ? size : 1));
}

void *memory_copy(const void *data, size_t size)
{
    void *copy = memory_resize(NULL, size, 1);
    if (size)
        memcpy(copy, data, size);
    return copy;
}

char *string_copy(const char *text)
{
    return require(strdup(text));
}

char *string_copy_part(const char *text, size_t length)
{
    return require(strndup(text, length));
}

char *string_format_list(const char *format, va_list arguments)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    return text;
}

char *string_format(const char *format, ...)
{
    return FORMAT_ARGUMENTS(format);
}
