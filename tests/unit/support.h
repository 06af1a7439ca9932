// Building recordings and reading reports, for unit tests and fuzzers.
#pragma once

#include <stdio.h>

#include "pipeline/report.h"
#include "store/writer.h"

// Aborts with the message if there is an error.
void require(struct error *error);

// A small seeded generator, so that failures repeat.
uint64_t next_random(uint64_t *state);

// A recording under construction, in a folder of its own.
struct draft_recording {
    char *folder;
    char *path;
    struct output *output;
    struct writer *writer;
};

void draft_recording_begin(struct draft_recording *draft, struct file_settings settings);
// Finishes the file and gives its bytes.
struct buffer draft_recording_end(struct draft_recording *draft);
// A stack of name-only frames, from "outermost;...;leaf".
stack_id intern_path(struct catalog *catalog, const char *path);
// A sample of one millisecond.
void emit_sample(struct writer *writer, uint32_t stream, uint64_t time_ns, const char *comm,
                 stack_id stack);

MUST_USE struct error *recording_from_bytes(const void *bytes, size_t size,
                                            struct recording **result);
// What the sink writes for the request. The caller frees it.
char *report_to_text(struct recording *recording, const struct report_request *request,
                     struct table_sink *(*create)(FILE *out));
struct table_sink *plain_text_sink(FILE *out);
struct table_sink *plain_json_sink(FILE *out);
struct table_sink *plain_csv_sink(FILE *out);
