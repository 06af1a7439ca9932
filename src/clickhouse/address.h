// Where a ClickHouse store is:
//
//     http[s]://HOST[:PORT][,HOST[:PORT]...][/DATABASE][?cluster=NAME][&retention=DURATION]
//
// Limits: 256 hosts. Names are letters, digits and "_", so they can stand in SQL as they are.
#pragma once

#include "base/error.h"
#include "base/vector.h"

#define STORE_VARIABLE "SONDE_STORE"

struct store_address {
    string_list servers; // each as "http://host:port"
    char *database;
    char *cluster;         // NULL if it is not named
    uint64_t retention_ns; // 0 keeps everything
};

// `address` needs cleaning up even after a failure. No error repeats the URL, which may have a
// password in it.
MUST_USE struct error *store_address_parse(const char *url, struct store_address *address);
// The same, and a NULL `url` is that of the environment.
MUST_USE struct error *store_address_choose(const char *url, struct store_address *address);
void store_address_cleanup(struct store_address *address);
