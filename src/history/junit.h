// A comparison as JUnit XML: a test case for each row of `verdicts`.
#pragma once

#include <stdio.h>

#include "model/table.h"

// `noisy` and `incomparable` are skipped tests, or with `strict` failures.
struct table_sink *junit_sink_create(FILE *out, bool strict);
