// Opening what the user named: a recording, or another tool's file or folder. "-" is standard
// input.
#pragma once

#include "import/import.h"
#include "pipeline/report.h"

// Ends with NULL.
extern const struct importer *const all_importers[];

// Like input_open(), with places to look for what a foreign input refers to.
MUST_USE struct error *input_open_with(const char *path, const struct import_options *options,
                                       struct recording **result);
// The same, with the places that a report's flags name.
MUST_USE struct error *input_open_for(const char *path, const struct report_request *request,
                                      struct recording **result);
// Converts a foreign input to a recording.
MUST_USE struct error *input_import(const char *path, const struct import_options *options,
                                    const struct file_settings *file);
