// Intel VTune's reports and result folders.
#pragma once

#include "import/import.h"

extern const struct importer importer_vtune_result;

// VTune's command line program, under its new or its old name. The caller frees it.
MUST_USE struct error *vtune_find_program(char **path);
// Reads a hotspots or top-down report in CSV from `input`, which need not be the import's own.
MUST_USE struct error *vtune_read_report(struct import *import, struct input *input);
