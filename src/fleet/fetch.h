// Has the store add up the chosen uploads, and makes a recording of the sums, so that every table,
// export and diff works on it. Memory follows the distinct stacks of the answer.
#pragma once

#include "clickhouse/database.h"

// An upload must match every key, and of one key's values, any.
struct selection {
    text_vector labels; // "KEY=VALUE"
    uint64_t since_unix_ns;
    uint64_t until_unix_ns; // 0: no bound
};

// "2026-12-25", "2026-12-25T08:30" or with seconds, in UTC; or a duration, for that long ago.
MUST_USE struct error *selection_parse_time(const char *text, uint64_t *unix_ns);
// Writes into `fd`, an empty file.
MUST_USE struct error *fetch_recording(struct database *database, const struct selection *selection,
                                       int fd);
