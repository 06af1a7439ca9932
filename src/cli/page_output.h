// Pages in files, for the commands that can write one beside their usual output.
#pragma once

#include "cli/command.h"
#include "page/page.h"

// Sets a `const char *` at that offset.
#define PAGE_FLAG(offset)                                                             \
    {                                                                                 \
        "html", 0, FLAG_PATH, offset, "FILE", "also write the report as an HTML page" \
    }

// For one report. Closing the sink finishes the file.
MUST_USE struct error *page_file_open(const char *path, struct table_sink **sink);
// See page_write().
MUST_USE struct error *page_file_write(const char *path, struct recording *recording,
                                       const struct report_request *request);
