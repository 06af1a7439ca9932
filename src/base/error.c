#include "base/error.h"

#include <errno.h>
#include <string.h>

struct error *error_new(const char *format, ...)
{
    struct error *error = NEW(struct error);
    error->message = FORMAT_ARGUMENTS(format);
    return error;
}

static void prepend(struct error *error, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
static void prepend(struct error *error, const char *format, va_list arguments)
{
    char *context = string_format_list(format, arguments);
    char *cause = error->message;
    error->message = string_format("%s: %s", context, cause);
    free(context);
    free(cause);
}

struct error *error_from_errno(const char *format, ...)
{
    int code = errno;
    struct error *error = error_new("%s", strerror(code));
    error->code = code;
    va_list arguments;
    va_start(arguments, format);
    prepend(error, format, arguments);
    va_end(arguments);
    return error;
}

struct error *error_wrap(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    prepend(error, format, arguments);
    va_end(arguments);
    return error;
}

struct error *error_copy(const struct error *error)
{
    struct error *copy = error_new("%s", error->message);
    copy->code = error->code;
    return copy;
}

void error_destroy(struct error *error)
{
    if (!error)
        return;
    free(error->message);
    free(error);
}

bool error_discard(struct error *error)
{
    bool failed = error != NULL;
    error_destroy(error);
    return failed;
}

struct error *error_first(struct error *earlier, struct error *later)
{
    if (!earlier)
        return later;
    error_destroy(later);
    return earlier;
}
