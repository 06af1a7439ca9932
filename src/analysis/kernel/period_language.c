#include "analysis/kernel/period_language.h"

#include <assert.h>
#include <ctype.h>

#include "base/text.h"

struct parser {
    const char *text;
    const char *at;
    const struct period_definition *period;
    bool at_end; // so `$begin` is known
    int depth;
};

static void skip_space(struct parser *parser)
{
    while (isspace((unsigned char)*parser->at))
        parser->at++;
}

static bool take(struct parser *parser, const char *word)
{
    skip_space(parser);
    if (!text_starts_with(parser->at, word))
        return false;
    parser->at += strlen(word);
    return true;
}

NEVER_NULL static struct error *expected(struct parser *parser, const char *what)
{
    skip_space(parser);
    return *parser->at ? error_new("expected %s at '%.30s'", what, parser->at)
                       : error_new("expected %s at the end", what);
}

static struct error *expect_end(struct parser *parser)
{
    skip_space(parser);
    return *parser->at ? expected(parser, "nothing more") : NULL;
}

// NULL if there is none. A field's name may have dots, for the members of a structure.
static char *take_name(struct parser *parser, bool is_field)
{
    skip_space(parser);
    const char *start = parser->at;
    if (isdigit((unsigned char)*start))
        return NULL;
    while (isalnum((unsigned char)*parser->at) || *parser->at == '_' ||
           (is_field && *parser->at == '.'))
        parser->at++;
    return parser->at > start ? string_copy_part(start, (size_t)(parser->at - start)) : NULL;
}

static struct error *parse_reference(struct parser *parser, struct operand *operand)
{
    static const char *const contexts[] = {"$ctx.", "$stream_ctx.", "$pkt_ctx.", "$header.",
                                           "$pkt_header."};
    bool of_parent = take(parser, "$parent.");
    bool of_begin = take(parser, "$begin.");
    if (of_parent && !of_begin)
        return expected(parser, "$begin.");
    if (of_parent && !parser->period->parent)
        return error_new("it refers to $parent, but has none");
    if (!take(parser, "$evt."))
        return expected(parser, "$evt.");
    operand->source = of_parent                    ? FROM_PARENT
                      : of_begin && parser->at_end ? FROM_BEGIN
                                                   : FROM_EVENT;
    if (take(parser, "$name"))
        return NULL;
    bool in_payload = take(parser, "$payload.");
    for (size_t i = 0; !in_payload && !operand->field.in_context && i < COUNT_OF(contexts); i++)
        operand->field.in_context = take(parser, contexts[i]);
    operand->field.name = take_name(parser, true);
    return operand->field.name ? NULL : expected(parser, "$name or the name of a field");
}

static struct error *parse_operand(struct parser *parser, struct operand *operand)
{
    if (take(parser, "\"")) {
        SCOPED(buffer) struct buffer text = {0};
        for (; *parser->at && *parser->at != '"'; parser->at++) {
            parser->at += parser->at[0] == '\\' && (parser->at[1] == '"' || parser->at[1] == '\\');
            vector_push(&text, (uint8_t)*parser->at);
        }
        operand->literal =
            (struct field_value){VALUE_TEXT, .text = string_copy(buffer_text(&text))};
        return take(parser, "\"") ? NULL : expected(parser, "a closing quote");
    }
    if (*parser->at == '$')
        return parse_reference(parser, operand);
    char *end = NULL;
    operand->literal = (struct field_value){VALUE_NUMBER, strtold(parser->at, &end)};
    if (end == parser->at || isalpha((unsigned char)*parser->at))
        return expected(parser, "a number, a quoted string or $evt.");
    parser->at = end;
    return NULL;
}

static struct error *parse_comparison(struct parser *parser, struct condition *condition)
{
    static const struct {
        const char *word;
        enum condition_kind kind;
    } operators[] = {{"==", CONDITION_EQUAL},   {"!=", CONDITION_UNEQUAL},  {"=*", CONDITION_GLOB},
                     {"<=", CONDITION_AT_MOST}, {">=", CONDITION_AT_LEAST}, {"<", CONDITION_LESS},
                     {">", CONDITION_GREATER}};
    TRY(parse_operand(parser, &condition->left));
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (take(parser, operators[i].word)) {
            condition->kind = operators[i].kind;
            return parse_operand(parser, &condition->right);
        }
    }
    return expected(parser, "one of == != < <= > >= =*");
}

static struct condition *add_part(struct condition *whole)
{
    struct condition *part = NEW(struct condition);
    vector_push(&whole->parts, part);
    return part;
}

// NOLINTBEGIN(misc-no-recursion): the depth is limited
static struct error *parse_any(struct parser *parser, struct condition *any);

static struct error *parse_factor(struct parser *parser, struct condition *condition)
{
    if (++parser->depth > MAX_CONDITION_DEPTH)
        return error_new("it nests more than %d deep", MAX_CONDITION_DEPTH);
    if (take(parser, "!")) {
        condition->kind = CONDITION_NOT;
        TRY(parse_factor(parser, add_part(condition)));
    } else if (take(parser, "(")) {
        TRY(parse_any(parser, condition));
        if (!take(parser, ")"))
            return expected(parser, "')'");
    } else {
        TRY(parse_comparison(parser, condition));
    }
    parser->depth--;
    return NULL;
}

static struct error *parse_any(struct parser *parser, struct condition *any)
{
    any->kind = CONDITION_ANY;
    do {
        struct condition *all = add_part(any);
        all->kind = CONDITION_ALL;
        do
            TRY(parse_factor(parser, add_part(all)));
        while (take(parser, "&&"));
    } while (take(parser, "||"));
    return NULL;
}

static void operand_cleanup(struct operand *operand)
{
    free((char *)operand->literal.text);
    field_finder_cleanup(&operand->field);
}

static void condition_destroy(struct condition *condition)
{
    if (!condition)
        return;
    VECTOR_EACH(part, &condition->parts)
        condition_destroy(*part);
    vector_free(&condition->parts);
    operand_cleanup(&condition->left);
    operand_cleanup(&condition->right);
    free(condition);
}
// NOLINTEND(misc-no-recursion)

static struct period_definition *find_period(const period_definitions *definitions,
                                             const char *name)
{
    VECTOR_EACH(period, definitions) {
        if (text_equals((*period)->name, name))
            return *period;
    }
    return NULL;
}

static struct error *parse_known_period(struct parser *parser,
                                        const period_definitions *definitions,
                                        struct period_definition **period)
{
    SCOPED(memory) char *name = take_name(parser, false);
    *period = name ? find_period(definitions, name) : NULL;
    if (*period)
        return NULL;
    return name ? error_new("no earlier --period is named '%s'", name)
                : expected(parser, "the name of a period");
}

static struct error *parse_period(struct parser *parser, period_definitions *definitions)
{
    SCOPED(memory)
    char *name = take_name(parser, false) ?: string_format("period%zu", definitions->count + 1);
    if (find_period(definitions, name))
        return error_new("there is already a period named '%s'", name);
    struct period_definition *parent = NULL;
    if (take(parser, "(")) {
        TRY(parse_known_period(parser, definitions, &parent));
        if (!take(parser, ")"))
            return expected(parser, "')'");
    }
    if (!take(parser, ":"))
        return expected(parser, "':'");
    struct period_definition *period = NEW(struct period_definition);
    *period = (struct period_definition){MOVE(name), parent, NEW(struct condition)};
    vector_push(definitions, period);
    parser->period = period;
    TRY(parse_any(parser, period->begin));
    parser->at_end = take(parser, ":");
    if (parser->at_end) {
        period->end = NEW(struct condition);
        TRY(parse_any(parser, period->end));
    }
    return expect_end(parser);
}

static struct error *parse_capture_list(struct parser *parser, struct period_definition *period)
{
    do {
        vector_push(&period->captures,
                    (struct capture){take_name(parser, false), .at_end = parser->at_end});
        struct capture *capture = &period->captures.items[period->captures.count - 1];
        if (capture->name && !take(parser, "="))
            return expected(parser, "'='");
        TRY(parse_reference(parser, &capture->operand));
        if (!capture->name)
            capture->name = string_copy(capture->operand.field.name ?: "name");
    } while (take(parser, ","));
    return NULL;
}

static struct error *parse_captures(struct parser *parser, period_definitions *definitions)
{
    struct period_definition *period = NULL;
    TRY(parse_known_period(parser, definitions, &period));
    assert(period);
    parser->period = period;
    if (!take(parser, ":"))
        return expected(parser, "':'");
    skip_space(parser);
    if (*parser->at != ':')
        TRY(parse_capture_list(parser, period));
    parser->at_end = take(parser, ":");
    if (parser->at_end)
        TRY(parse_capture_list(parser, period));
    return expect_end(parser);
}

static struct error *parse_group(struct parser *parser, period_definitions *definitions)
{
    struct period_definition *period = NULL;
    TRY(parse_known_period(parser, definitions, &period));
    SCOPED(memory) char *name = take(parser, ".") ? take_name(parser, true) : NULL;
    if (!name)
        return expected(parser, "PERIOD.CAPTURE");
    VECTOR_EACH(capture, &period->captures) {
        if (text_equals(capture->name, name)) {
            capture->groups = true;
            return expect_end(parser);
        }
    }
    return error_new("no --period-captures gives '%s' a capture named '%s'", period->name, name);
}

static struct error *parse_each(const char *flag, const text_vector *texts,
                                struct error *(*parse)(struct parser *, period_definitions *),
                                period_definitions *definitions)
{
    VECTOR_EACH(text, texts) {
        if (strlen(*text) > MAX_PERIOD_TEXT_BYTES)
            return error_new("%s is longer than %d bytes", flag, MAX_PERIOD_TEXT_BYTES);
        TRY_IN(parse(&(struct parser){*text, *text}, definitions), "%s '%.40s%s'", flag, *text,
               strlen(*text) > 40 ? "..." : "");
    }
    return NULL;
}

struct error *period_definitions_parse(const struct kernel_options *options,
                                       period_definitions *definitions)
{
    TRY(parse_each("--period", &options->periods, parse_period, definitions));
    TRY(parse_each("--period-captures", &options->captures, parse_captures, definitions));
    return parse_each("--group-by", &options->groups, parse_group, definitions);
}

void period_definitions_cleanup(period_definitions *definitions)
{
    VECTOR_EACH(each, definitions) {
        struct period_definition *period = *each;
        VECTOR_EACH(capture, &period->captures) {
            free(capture->name);
            operand_cleanup(&capture->operand);
        }
        vector_free(&period->captures);
        condition_destroy(period->begin);
        condition_destroy(period->end);
        free(period->name);
        free(period);
    }
    vector_free(definitions);
}
