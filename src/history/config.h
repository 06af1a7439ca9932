// sonde.yml: how to build a project and what to measure. docs/history.md lists its keys.
#pragma once

#include "history/benchmark.h"
#include "history/document.h"

#define CONFIG_FILE "sonde.yml"

// All zeros is empty.
struct config {
    text_vector build;
    const char *base;  // may be NULL
    const char *store; // likewise
    VECTOR(struct benchmark) benchmarks;
    struct string_pool strings;
};

// An error gives the line, and what was probably meant.
MUST_USE struct error *config_parse(struct config *config, const void *bytes, size_t size);
void config_cleanup(struct config *config);

// One item of `workloads`.
MUST_USE struct error *config_read_generator(const struct node *node, struct generator *generator);
// Whether a generator of any type takes that key.
bool config_is_generator_key(const char *key);
