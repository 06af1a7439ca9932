// Workloads, and the seeded generators that make them.
#pragma once

#include "base/error.h"
#include "base/pool.h"

enum generator_type {
    GENERATOR_LITERAL, // shell words
    GENERATOR_SINGLETON,
    GENERATOR_INTEGER,
    GENERATOR_STRING,
    GENERATOR_TEXT_FILE,
    GENERATOR_EXTERNAL,
};

enum {
    MAX_GENERATED_WORKLOADS = 1000,
    MAX_STRING_LENGTH = 30000,
    MAX_TEXT_FILE_BYTES = 1 << 30
};

struct generator {
    enum generator_type type;
    const char *id; // may be NULL
    const char *value;
    uint64_t least; // sizes, with both ends
    uint64_t greatest;
    uint64_t step;
    double factor; // if not 0, sizes are multiplied by it instead
    uint64_t seed;
    uint64_t least_columns; // of a text file's lines
    uint64_t greatest_columns;
    bool random_columns;
    const char *command; // makes files in `folder`
    const char *folder;
    const char *file_format; // their names, with {fields}
};

struct workload {
    const char *words; // for a shell; NULL where there is no workload
    const char *label;
    double size; // NaN if it has none
};

typedef VECTOR(struct workload) workload_vector;

// That its range is in order and within the limits.
MUST_USE struct error *generator_check(const struct generator *generator);

struct session;
// Appends workloads in order of size. Their strings and files last as long as the session.
MUST_USE struct error *generator_run(const struct generator *generator, struct session *session,
                                     workload_vector *workloads);
