#include "fleet/lookup.h"

#include <inttypes.h>

// So many fit in ClickHouse's usual max_query_size.
enum {
    HASHES_PER_QUERY = 10000
};

// In order, each query reads its own stretch of the table.
struct error *lookup_hashes(struct database *database, const char *table, const char *columns,
                            const struct map *hashes, struct buffer *rows)
{
    SCOPED(vector) u64_vector sorted = {0};
    MAP_EACH(entry, hashes)
        vector_push(&sorted, map_entry_key(entry));
    vector_sort(&sorted, compare_leading_u64);
    SCOPED(buffer) struct buffer answer = {0};
    for (size_t first = 0; first < sorted.count; first += HASHES_PER_QUERY) {
        SCOPED(buffer) struct buffer list = {0};
        for (size_t i = first; i < min_u64(first + HASHES_PER_QUERY, sorted.count); i++)
            buffer_format(&list, "%s%" PRIu64, i > first ? "," : "", sorted.items[i]);
        TRY(database_select(database, &answer,
                            "SELECT %s FROM %s WHERE hash IN (%s) LIMIT 1 BY hash", columns, table,
                            buffer_text(&list)));
        buffer_append(rows, answer.items, answer.count);
    }
    return NULL;
}
