// What this machine lets sonde do, why not more, and what would allow it. Everything is found by
// trying, on sonde's own process.
#pragma once

#include "model/table.h"

MUST_USE struct error *doctor_write(struct table_sink *sink);
// Lists what `record --counters` takes.
MUST_USE struct error *doctor_write_counters(struct table_sink *sink);
