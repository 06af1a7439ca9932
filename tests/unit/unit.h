// cmocka, with what it needs before it.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support.h"

#define assert_contains(text, part)                          \
    do {                                                     \
        if (!strstr(text, part))                             \
            fail_msg("expected \"%s\" in:\n%s", part, text); \
    } while (0)

#define assert_error(call, part)                                        \
    do {                                                                \
        SCOPED(error) struct error *error_ = (call);                    \
        assert_contains(error_ ? error_->message : "(no error)", part); \
    } while (0)
