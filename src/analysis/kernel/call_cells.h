// How the syscalls and io views show a call.
#pragma once

#include "analysis/kernel/cells.h"

// As in "ENOENT".
struct short_text errno_text(int code);
// Unknown for a call that succeeded. `room` holds the text.
struct cell cell_errno(int64_t result, struct short_text *room);
// What the call worked on: its descriptor's file, or else the path that it was given.
const char *call_path(const struct pass *pass, const struct call_details *call);
