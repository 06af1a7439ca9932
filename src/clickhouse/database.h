// sonde's tables in ClickHouse, which it makes and migrates itself. See docs/fleet.md.
//
// Each table NAME is a view of the cluster over the tables NAME_local of its shards. On a lone
// server, statements use NAME_local directly. ClickHouse has no transactions, so whatever takes
// several inserts is written under a random `attempt`, and counts once a last row names that
// attempt.
#pragma once

#include "clickhouse/address.h"
#include "clickhouse/client.h"

struct database {
    struct store_address address;
    struct client *client;
    size_t server; // the one that last answered
    bool is_cluster;
};

// `deadline_ns` is for client_set_deadline(), and may be NULL. A NULL `url` is that of the
// environment.
MUST_USE struct error *database_open(const char *url, const _Atomic uint64_t *deadline_ns,
                                     struct database **result);
void database_destroy(struct database *database);
DEFINE_SCOPED(database)

// In these, "{NAME}" stands for a table.
MUST_USE struct error *database_select(struct database *database, struct buffer *answer,
                                       const char *format, ...) PRINTF_LIKE(3, 4);
MUST_USE struct error *database_insert(struct database *database, const char *table_and_columns,
                                       const struct buffer *rows);
// Runs it on each server that the URL names, on that server's own part of each table.
MUST_USE struct error *database_alter(struct database *database, const char *statement);
// 0 if everything is kept.
uint64_t database_retention_ns(const struct database *database);
// Drops the days of profiles that are past the URL's retention.
MUST_USE struct error *database_prune(struct database *database);

uint64_t database_new_attempt(void);
