// Errors are heap objects, and NULL is success. Whoever receives one returns it or destroys it.
#pragma once

#include "base/memory.h"

struct error {
    char *message; // one line: outer context first, then the cause, then any remedy
    int code;      // the errno behind it, or 0
};

NEVER_NULL struct error *error_new(const char *format, ...) PRINTF_LIKE(1, 2);
// "<formatted>: <strerror(errno)>"
NEVER_NULL struct error *error_from_errno(const char *format, ...) PRINTF_LIKE(1, 2);
// Puts "<formatted>: " in front of the message and returns the same error.
NEVER_NULL struct error *error_wrap(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
NEVER_NULL struct error *error_copy(const struct error *error);
void error_destroy(struct error *error);
DEFINE_SCOPED(error)

// For callers that have a fallback: destroys `error` and says whether there was one.
bool error_discard(struct error *error);
// Keeps the earlier of two failures.
MUST_USE struct error *error_first(struct error *earlier, struct error *later);

#define TRY(call)                       \
    do {                                \
        struct error *failed_ = (call); \
        if (failed_)                    \
            return failed_;             \
    } while (0)

#define TRY_IN(call, ...)                            \
    do {                                             \
        struct error *failed_ = (call);              \
        if (failed_)                                 \
            return error_wrap(failed_, __VA_ARGS__); \
    } while (0)
