// SQL's functions on numbers: percentiles, and units for people.
#include "base/ranks.h"
#include "query/database.h"

struct percentile {
    real_vector values;
    double percent;
};

static bool is_number(sqlite3_value *value)
{
    int type = sqlite3_value_numeric_type(value);
    return type == SQLITE_INTEGER || type == SQLITE_FLOAT;
}

static void add_to_percentile(sqlite3_context *context, int count, sqlite3_value **values)
{
    struct percentile *state = sqlite3_aggregate_context(context, sizeof *state);
    if (!state)
        return;
    state->percent = sqlite3_value_double(values[1]);
    if (!is_number(values[1]) || !(state->percent >= 0 && state->percent <= 100))
        sqlite3_result_error(context, "percentile() takes a percentage from 0 to 100", -1);
    else if (is_number(values[0]))
        vector_push(&state->values, sqlite3_value_double(values[0]));
    else if (sqlite3_value_type(values[0]) != SQLITE_NULL)
        sqlite3_result_error(context, "percentile() was given a value that is no number", -1);
}

// The least value that so many of the values do not exceed, as in the views' statistics.
static void finish_percentile(sqlite3_context *context)
{
    struct percentile *state = sqlite3_aggregate_context(context, 0);
    if (!state || !state->values.count)
        return;
    vector_sort(&state->values, compare_leading_real);
    double rank = ceil(state->percent * (double)state->values.count / 100);
    double value =
        state->values.items[(size_t)fmin(fmax(rank, 1), (double)state->values.count) - 1];
    if (fabs(value) < 0x1p53 && value == floor(value))
        sqlite3_result_int64(context, (int64_t)value);
    else
        sqlite3_result_double(context, value);
    vector_free(&state->values);
}

static void give_readable(sqlite3_context *context, sqlite3_value *value,
                          struct short_text (*readable)(uint64_t))
{
    if (sqlite3_value_type(value) == SQLITE_NULL)
        return;
    int64_t number = sqlite3_value_int64(value);
    SCOPED(memory)
    char *text = string_format("%s%s", number < 0 ? "-" : "",
                               readable(number < 0 ? -(uint64_t)number : (uint64_t)number).text);
    result_text(context, text);
}

static void sql_duration_text(sqlite3_context *context, int count, sqlite3_value **values)
{
    give_readable(context, values[0], duration_text);
}

static void sql_size_text(sqlite3_context *context, int count, sqlite3_value **values)
{
    give_readable(context, values[0], size_text);
}

void value_functions_add(struct database *database)
{
    sqlite3 *sqlite = database->sqlite;
    int flags = SQLITE_UTF8 | SQLITE_DETERMINISTIC;
    sqlite3_create_function(sqlite, "percentile", 2, flags, NULL, NULL, add_to_percentile,
                            finish_percentile);
    sqlite3_create_function(sqlite, "duration_text", 1, flags, NULL, sql_duration_text, NULL, NULL);
    sqlite3_create_function(sqlite, "size_text", 1, flags, NULL, sql_size_text, NULL, NULL);
}
