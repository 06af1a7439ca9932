// `sonde probes`: the probes of files, or of all that a process has loaded.
#pragma once

#include <sys/types.h>

#include "model/table.h"

// `pid` is 0 where `paths` are given. `*count` is how many rows there were.
MUST_USE struct error *probe_list_write(const text_vector *paths, pid_t pid,
                                        struct table_sink *sink, size_t *count);
