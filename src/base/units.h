// Numbers as people write and read them.
#pragma once

#include "base/error.h"
#include "base/vector.h"

// "250us", "1.5s", "2m"; also ns, ms, h and d. A bare number is seconds.
MUST_USE struct error *duration_parse(const char *text, uint64_t *ns);
// "512", "64K", "1.5M", "2G"; powers of 1024, with an optional "B" or "iB".
MUST_USE struct error *size_parse(const char *text, uint64_t *bytes);
// Decimal digits only.
MUST_USE struct error *count_parse(const char *text, uint64_t *count);
// Appends the numbers of a list such as "0,2-5": at most 65,536 of them, each below 2^31.
MUST_USE struct error *number_list_parse(const char *text, u64_vector *numbers);

// Short text returned by value: `duration_text(ns).text` lasts to the end of the full expression.
struct short_text {
    char text[32];
};

struct short_text duration_text(uint64_t ns);
struct short_text size_text(uint64_t bytes);
// With thousands separators.
struct short_text count_text(uint64_t count);
// Four significant digits; whole numbers from 10,000 up have thousands separators.
struct short_text real_text(double value);
// One decimal, and never "100.0%" or "0.0%" unless that is exact.
struct short_text percent_text(double ratio);
