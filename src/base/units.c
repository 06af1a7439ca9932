#include "base/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

enum {
    MAX_LIST_NUMBERS = 65536
};

struct unit {
    const char *suffix;
    long double scale;
};

static bool parse_scaled(const char *text, const struct unit *units,
                         int (*compare)(const char *, const char *), uint64_t *result)
{
    size_t length = strspn(text, "0123456789.");
    char *end;
    long double number = strtold(text, &end);
    if (!length || end != text + length)
        return false;
    for (; units->suffix; units++) {
        if (compare(end, units->suffix) != 0)
            continue;
        long double scaled = number * units->scale + 0.5L;
        if (scaled >= (long double)INT64_MAX)
            return false;
        *result = (uint64_t)scaled;
        return true;
    }
    return false;
}

struct error *duration_parse(const char *text, uint64_t *ns)
{
    static const struct unit units[] = {
        {"ns", 1},   {"us", 1e3},   {"µs", 1e3},   {"ms", 1e6},    {"s", 1e9}, {"", 1e9},
        {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}, {0},
    };
    if (!parse_scaled(text, units, strcmp, ns))
        return error_new("'%s' is not a duration; write it like 250us, 1.5s or 2m", text);
    return NULL;
}

struct error *size_parse(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {"", 1},         {"B", 1},       {"K", 0x1p10},   {"KB", 0x1p10},
        {"KiB", 0x1p10}, {"M", 0x1p20},  {"MB", 0x1p20},  {"MiB", 0x1p20},
        {"G", 0x1p30},   {"GB", 0x1p30}, {"GiB", 0x1p30}, {0},
    };
    if (!parse_scaled(text, units, strcasecmp, bytes))
        return error_new("'%s' is not a size; write it like 512K, 20M or 1.5G", text);
    return NULL;
}

static bool read_number(const char **at, uint64_t *number)
{
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    errno = 0;
    *number = strtoull(*at, &end, 10);
    *at = end;
    return errno == 0;
}

struct error *count_parse(const char *text, uint64_t *count)
{
    const char *at = text;
    if (!read_number(&at, count) || *at)
        return error_new("'%s' is not a whole number", text);
    return NULL;
}

struct error *number_list_parse(const char *text, u64_vector *numbers)
{
    for (const char *at = text;; at++) {
        uint64_t first;
        if (!read_number(&at, &first))
            break;
        uint64_t last = first;
        if (*at == '-') {
            at++;
            if (!read_number(&at, &last))
                break;
        }
        if (last < first || last > INT32_MAX || (*at && *at != ','))
            break;
        if (numbers->count + (last - first) >= MAX_LIST_NUMBERS)
            return error_new("'%s' lists more than %d numbers", text, MAX_LIST_NUMBERS);
        for (uint64_t number = first; number <= last; number++)
            vector_push(numbers, number);
        if (!*at)
            return NULL;
    }
    return error_new("'%s' is not a list of numbers; write it like 3 or 1,4-7", text);
}

// Three significant digits, in the largest unit that leaves at least 1. `units` ascends.
static struct short_text scaled_text(uint64_t value, const struct unit *units)
{
    const struct unit *unit = units;
    while (unit[1].suffix && (long double)value >= unit[1].scale)
        unit++;
    double scaled = (double)((long double)value / unit->scale);
    int decimals = unit == units || scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals, scaled, unit->suffix);
    return result;
}

struct short_text duration_text(uint64_t ns)
{
    static const struct unit units[] = {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {0}};
    return scaled_text(ns, units);
}

struct short_text size_text(uint64_t bytes)
{
    static const struct unit units[] = {
        {"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {0},
    };
    return scaled_text(bytes, units);
}

struct short_text count_text(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    struct short_text result = {0};
    char *out = result.text;
    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return result;
}

struct short_text real_text(double value)
{
    if (value >= 9999.5 && value < 1e15)
        return count_text((uint64_t)(value + 0.5));
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.4g", value);
    return result;
}

struct short_text percent_text(double ratio)
{
    if (ratio > 0 && ratio < 0.0005)
        return (struct short_text){"<0.1%"};
    if (ratio > 0.999 && ratio < 1)
        ratio = 0.999;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.1f%%", 100 * ratio);
    return result;
}
