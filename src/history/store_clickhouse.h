// A history store that a team shares.
#pragma once

#include "history/store.h"

MUST_USE struct error *clickhouse_store_open(const char *url, struct history_store **result);
