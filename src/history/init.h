// The text of a first sonde.yml.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define PERUN_CONFIG_FILE ".perun/local.yml"

// With build steps guessed from the files in the current folder. `command` may be NULL.
void init_write_template(struct buffer *out, const char *command);
// From the text of Perun's configuration. `notes` gets what has no counterpart here.
MUST_USE struct error *init_convert_perun(struct buffer *out, const void *bytes, size_t size,
                                          string_list *notes);
