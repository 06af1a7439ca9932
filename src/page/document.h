// The HTML file: the script, then numbered sections of data, then an index of them in JSON.
//
// Sections are deflated and in base64. So no text from a recording is ever parsed as HTML, and the
// browser unpacks only what a view needs. web/src/data/index.ts describes the index.
#pragma once

#include <stdio.h>
#include <yajl/yajl_gen.h>

#include "base/buffer.h"
#include "base/error.h"

struct json {
    yajl_gen generator;
    struct buffer clean;
};

void json_init(struct json *json);
void json_cleanup(struct json *json);
void json_text(struct json *json, const char *text);
// Exact up to 2^53, which is 104 days of nanoseconds.
void json_number(struct json *json, uint64_t number);
// Null if it is not finite.
void json_real(struct json *json, double value);
void json_text_member(struct json *json, const char *key, const char *text);
void json_number_member(struct json *json, const char *key, uint64_t number);
// `key` is NULL inside an array.
void json_begin_object(struct json *json, const char *key);
void json_begin_array(struct json *json, const char *key);
void json_end_object(struct json *json);
void json_end_array(struct json *json);

struct document {
    FILE *out;
    struct json index; // an open object
    uint32_t section_count;
};

void document_begin(struct document *document, FILE *out);
// Writes a section, and puts its number under `key` in the index.
void document_add(struct document *document, const char *key, const struct buffer *bytes);
void document_add_json(struct document *document, const char *key, const struct json *json);
MUST_USE struct error *document_finish(struct document *document);
void document_cleanup(struct document *document);
