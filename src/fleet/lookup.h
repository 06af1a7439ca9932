// Reading the rows of many hashes.
#pragma once

#include "base/map.h"
#include "clickhouse/database.h"

// Appends to `rows` those columns of the row of each hash that is a key of `hashes` and is in the
// table. `table` is as in database_select().
MUST_USE struct error *lookup_hashes(struct database *database, const char *table,
                                     const char *columns, const struct map *hashes,
                                     struct buffer *rows);
