#include "analysis/txn/selection.h"

#include <ctype.h>
#include <errno.h>

#include "base/text.h"

// Decimal, or hex after "0x".
static bool read_number(const char **at, uint64_t *number)
{
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    errno = 0;
    *number = strtoull(*at, &end, text_starts_with(*at, "0x") ? 16 : 10);
    *at = end;
    return !errno;
}

static bool read_field(const char **at, struct data_field *field)
{
    const char *dot = strchr(*at, '.');
    if (!dot || dot == *at || (dot[1] != 'a' && dot[1] != 'b'))
        return false;
    *field = (struct data_field){string_copy_part(*at, (size_t)(dot - *at)), dot[1] == 'b', 0,
                                 UINT64_MAX};
    *at = dot + 2;
    if (**at != '[')
        return true;
    uint64_t low;
    uint64_t high;
    ++*at;
    if (!read_number(at, &low) || *(*at)++ != ':' || !read_number(at, &high) || *(*at)++ != ']' ||
        low >= high || high > 64)
        return false;
    field->shift = (unsigned)low;
    field->mask = UINT64_MAX >> (64 - (high - low));
    return true;
}

static bool read_condition(const char *at, struct data_condition *condition)
{
    static const struct {
        const char *sign;
        unsigned accepted;
    } signs[] = {{"<=", 3}, {">=", 6}, {"!=", 5}, {"==", 2}, {"=", 2}, {"<", 1}, {">", 4}};
    if (!read_field(&at, &condition->field))
        return false;
    at += strspn(at, " ");
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (!text_starts_with(at, signs[i].sign))
            continue;
        condition->accepted = signs[i].accepted;
        at += strlen(signs[i].sign);
        at += strspn(at, " ");
        return read_number(&at, &condition->value) && !*at;
    }
    return false;
}

struct error *selection_init(struct selection *selection, const struct analysis_context *context,
                             size_t counter_count)
{
    const struct txn_options *options = &context->options->txn;
    *selection = (struct selection){context->catalog, context->options, counter_count};
    const char *at = options->category;
    if (at && (!read_field(&at, &selection->category) || *at))
        return error_new("--category: '%s' is not PROBE.a, PROBE.b, or bits of one such as "
                         "PROBE.a[0:8]",
                         options->category);
    VECTOR_EACH(text, &options->conditions) {
        struct data_condition condition = {0};
        bool read = read_condition(*text, &condition);
        vector_push(&selection->conditions, condition);
        if (!read)
            return error_new("--where: '%s' is not a comparison of PROBE.a or PROBE.b with a "
                             "number, such as 'parsed.a>=10'",
                             *text);
    }
    if (options->route.count == 1)
        return error_new("--route needs at least two probes, as in --route parsed,replied");
    return NULL;
}

void selection_cleanup(struct selection *selection)
{
    free(selection->category.probe);
    VECTOR_EACH(condition, &selection->conditions)
        free(condition->field.probe);
    vector_free(&selection->conditions);
    vector_free(&selection->steps);
    vector_free(&selection->counters);
}

void selection_list_patterns(const struct selection *selection, text_vector *patterns)
{
    const struct txn_options *options = &selection->options->txn;
    const char *singles[] = {options->begin, options->end, selection->category.probe};
    for (size_t i = 0; i < COUNT_OF(singles); i++) {
        if (singles[i])
            vector_push(patterns, singles[i]);
    }
    VECTOR_EACH(condition, &selection->conditions)
        vector_push(patterns, condition->field.probe);
    VECTOR_EACH(probe, &options->route)
        vector_push(patterns, *probe);
}

static bool is_named(const struct selection *selection, const struct txn_step *step,
                     const char *name)
{
    return text_equals(catalog_string(selection->catalog, step->name), name);
}

// From the first hit of the probe that has data.
static struct category field_of(const struct selection *selection, const struct data_field *field,
                                const struct transaction *transaction)
{
    for (size_t i = 0; i < transaction->step_count; i++) {
        const struct txn_step *step = &transaction->steps[i];
        if (step->has_data && is_named(selection, step, field->probe))
            return (struct category){step->data[field->word] >> field->shift & field->mask, true};
    }
    return (struct category){0};
}

// Keeps the first hits that follow the route, each with the counts since the one kept before it.
static bool project(struct selection *selection, struct transaction *transaction)
{
    const text_vector *route = &selection->options->txn.route;
    size_t width = selection->counter_count;
    selection->steps.count = selection->counters.count = 0;
    vector_extend(&selection->counters, route->count * width);
    uint16_t known = 0;
    size_t kept = 0;
    for (size_t i = 0; i < transaction->step_count && selection->steps.count < route->count; i++) {
        struct txn_step step = transaction->steps[i];
        size_t place = selection->steps.count;
        known &= step.known_counters;
        for (size_t counter = 0; place && counter < width; counter++)
            selection->counters.items[place * width + counter] +=
                transaction->counters[i * width + counter];
        if (!is_named(selection, &step, route->items[place]))
            continue;
        step.known_counters = known;
        // What lies before it is no longer only a wait in a queue.
        if (step.role == PROBE_RESUME && i != kept + 1)
            step.role = PROBE_POINT;
        kept = i;
        known = UINT16_MAX;
        vector_push(&selection->steps, step);
    }
    transaction->steps = selection->steps.items;
    transaction->step_count = selection->steps.count;
    transaction->counters = selection->counters.items;
    transaction->omitted = 0;
    return selection->steps.count == route->count;
}

bool selection_apply(struct selection *selection, struct transaction *transaction,
                     struct category *category)
{
    const struct analysis_options *options = selection->options;
    if (options->txn.id && transaction->id != options->txn.id)
        return false;
    VECTOR_EACH(condition, &selection->conditions) {
        struct category found = field_of(selection, &condition->field, transaction);
        if (!found.known ||
            !(condition->accepted >> (1 + COMPARE(found.value, condition->value)) & 1))
            return false;
    }
    *category = selection->category.probe ? field_of(selection, &selection->category, transaction)
                                          : (struct category){0};
    if (options->txn.route.count && !project(selection, transaction))
        return false;
    double duration_ns = transaction_duration_ns(transaction);
    return duration_ns >= (double)options->min_ns &&
           (!options->max_ns || duration_ns <= (double)options->max_ns);
}
