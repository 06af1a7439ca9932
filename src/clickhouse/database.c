#include "clickhouse/database.h"

#include <inttypes.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cursor.h"

// An insert returns only when every shard has its rows, and a shard that is away is an error.
// Inserts and queries go to the same replica for as long as it is up.
#define SETTINGS "&insert_distributed_sync=1&skip_unavailable_shards=0&load_balancing=in_order"
// A replica that has lacked a row for a second or more does not answer.
#define NO_LATE_REPLICA                            \
    "&max_replica_delay_for_distributed_queries=1" \
    "&fallback_to_stale_replicas_for_distributed_queries=0"

enum {
    CATCH_UP_SECONDS = 30
};

uint64_t database_new_attempt(void)
{
    uint64_t attempt = 0;
    while (!attempt && getrandom(&attempt, sizeof attempt, 0) < 0)
        continue;
    return attempt;
}

static char *name_tables(const struct database *database, const char *statement, bool locally)
{
    struct buffer sql = {0};
    for (const char *at = statement; *at; at++) {
        if (*at == '{')
            buffer_format(&sql, "`%s`.", database->address.database);
        else if (*at == '}')
            buffer_format(&sql, "%s%s", database->layout == LAYOUT_REPLICATED ? "_replicated" : "",
                          locally || database->layout == LAYOUT_LONE ? "_local" : "");
        else
            vector_push(&sql, (uint8_t)*at);
    }
    return buffer_text(&sql);
}

static struct error *run_on_any(struct database *database, const char *statement,
                                const struct buffer *rows, struct buffer *answer)
{
    const string_list *servers = &database->address.servers;
    SCOPED(memory) char *sql = name_tables(database, statement, false);
    for (size_t tries = 1;; tries++) {
        struct error *error =
            client_run(database->client, servers->items[database->server], sql, rows, answer);
        if (!error || error->code != CLIENT_NO_CONNECTION || tries == servers->count)
            return error;
        error_destroy(error);
        database->server = (database->server + 1) % servers->count;
    }
}

struct error *database_select(struct database *database, struct buffer *answer, const char *format,
                              ...)
{
    SCOPED(memory) char *query = FORMAT_ARGUMENTS(format);
    SCOPED(memory) char *statement = string_format("%s FORMAT RowBinary", query);
    for (int waited = 0;; waited++) {
        struct error *error = run_on_any(database, statement, NULL, answer);
        if (!error || error->code != CLIENT_ALL_REPLICAS_ARE_STALE)
            return error;
        if (waited == CATCH_UP_SECONDS)
            return error_wrap(error, "each replica of a shard lacks rows that another has, or has "
                                     "lost ZooKeeper or Keeper");
        error_destroy(error);
        sleep(1);
    }
}

static struct error *not_clickhouse(const struct database *database)
{
    return error_new("%s does not answer as ClickHouse does",
                     database->address.servers.items[database->server]);
}

struct error *database_select_number(struct database *database, uint64_t *number,
                                     const char *format, ...)
{
    SCOPED(memory) char *query = FORMAT_ARGUMENTS(format);
    SCOPED(buffer) struct buffer answer = {0};
    TRY(database_select(database, &answer, "%s", query));
    struct cursor in = cursor_over(answer.items, answer.count);
    *number = answer.count ? cursor_u64(&in) : 0;
    return in.overrun || cursor_left(&in) ? not_clickhouse(database) : NULL;
}

struct error *database_insert(struct database *database, const char *table_and_columns,
                              const struct buffer *rows)
{
    SCOPED(memory)
    char *statement = string_format("INSERT INTO %s FORMAT RowBinary", table_and_columns);
    return rows->count ? run_on_any(database, statement, rows, NULL) : NULL;
}

struct error *database_run_on(struct database *database, size_t server, struct buffer *answer,
                              const char *format, ...)
{
    SCOPED(memory) char *given = FORMAT_ARGUMENTS(format);
    SCOPED(memory)
    char *statement = string_format("%s%s", given, answer ? " FORMAT RowBinary" : "");
    SCOPED(memory) char *sql = name_tables(database, statement, true);
    return client_run(database->client, database->address.servers.items[server], sql, NULL, answer);
}

struct error *database_run_on_each(struct database *database, const char *format, ...)
{
    SCOPED(memory) char *statement = FORMAT_ARGUMENTS(format);
    for (size_t server = 0; server < database->address.servers.count; server++)
        TRY(database_run_on(database, server, NULL, "%s", statement));
    return NULL;
}

static struct error *unless_replica_is_away(const struct database *database, struct error *error)
{
    if (!error || error->code != CLIENT_NO_CONNECTION || database->layout != LAYOUT_REPLICATED)
        return error;
    error_destroy(error);
    return NULL;
}

struct error *database_alter(struct database *database, const char *statement)
{
    for (size_t server = 0; server < database->address.servers.count; server++)
        TRY(unless_replica_is_away(database,
                                   database_run_on(database, server, NULL, "%s", statement)));
    return NULL;
}

static struct error *choose_settings(struct database *database)
{
    SCOPED(buffer) struct buffer answer = {0};
    TRY(database_select(
        database, &answer,
        "SELECT max(name = 'readonly' AND value = '1'), "
        "max(name = 'skip_unavailable_shards' AND value != '0'), "
        "max(name = 'max_replica_delay_for_distributed_queries' AND value = '1') AND "
        "max(name = 'fallback_to_stale_replicas_for_distributed_queries' AND value = '0') "
        "FROM system.settings"));
    if (answer.count != 3)
        return not_clickhouse(database);
    database->has_fixed_settings = answer.items[0];
    database->skips_shards = answer.items[0] && answer.items[1];
    database->avoids_late_replicas = answer.items[2];
    if (!database->has_fixed_settings)
        client_set_settings(database->client, SETTINGS);
    return NULL;
}

struct error *database_connect(const char *url, const _Atomic uint64_t *deadline_ns,
                               struct database **result)
{
    SCOPED(database) struct database *database = NEW(struct database);
    TRY(store_address_choose(url, &database->address));
    TRY(client_create(&database->client));
    client_set_deadline(database->client, deadline_ns);
    TRY_IN(choose_settings(database), "the store");
    *result = MOVE(database);
    return NULL;
}

void database_destroy(struct database *database)
{
    if (database->client)
        client_destroy(database->client);
    store_address_cleanup(&database->address);
    free(database);
}

bool database_await_replicas(struct database *database)
{
    if (database->layout != LAYOUT_REPLICATED)
        return true;
    if (!database->has_fixed_settings) {
        client_set_settings(database->client, SETTINGS NO_LATE_REPLICA);
        database->avoids_late_replicas = true;
    }
    // ClickHouse counts a replica's delay in whole seconds.
    sleep(1);
    return database->avoids_late_replicas;
}

uint64_t database_retention_ns(const struct database *database)
{
    return database->address.retention_ns;
}

static struct error *drop_days(struct database *database, size_t server, const char *table,
                               uint64_t first_kept)
{
    SCOPED(buffer) struct buffer days = {0};
    TRY(database_run_on(database, server, &days,
                        "SELECT DISTINCT toUInt64(toYYYYMMDD(day)) FROM {%s} "
                        "WHERE day < toDate(%" PRIu64 ")",
                        table, first_kept));
    for (struct cursor in = cursor_over(days.items, days.count);
         cursor_left(&in) >= sizeof(uint64_t);)
        TRY(database_run_on(database, server, NULL,
                            "ALTER TABLE {%s} DROP PARTITION ID '%" PRIu64 "'", table,
                            cursor_u64(&in)));
    return NULL;
}

// An upload goes before its samples, so that none is ever seen without them.
struct error *database_prune(struct database *database)
{
    const struct store_address *address = &database->address;
    if (!address->retention_ns)
        return NULL;
    uint64_t first_kept =
        excess_u64(clock_read_ns(CLOCK_REALTIME), address->retention_ns) / SECONDS(86400);
    for (size_t server = 0; server < address->servers.count; server++)
        TRY(unless_replica_is_away(database,
                                   drop_days(database, server, "uploads", first_kept)
                                       ?: drop_days(database, server, "samples", first_kept)));
    return NULL;
}
