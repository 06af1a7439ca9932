// Turns babeltrace's fields into numbers and strings. The members of a structure become fields
// named "outer.inner"; an array, variant or option becomes text.
#pragma once

#include <babeltrace2/babeltrace.h>

#include "import/ctf/wire.h"

// Each appends what follows the head of its message.
void flatten_class(const bt_event *event, struct buffer *out);
void flatten_event(const bt_event *event, struct buffer *out);
// Cut to CTF_MAX_TEXT_BYTES, with its NUL.
void flatten_text(const char *text, struct buffer *out);
