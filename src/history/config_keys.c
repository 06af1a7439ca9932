#include "history/config_keys.h"

#include <math.h>
#include <strings.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"

static struct error *check_text(const struct node *node)
{
    if (node->kind == NODE_TEXT && *node->text)
        return NULL;
    return node_error(node,
                      node->kind == NODE_MAP
                          ? "expected text; put it in quotes if it holds \": \" or starts with {"
                      : node->kind == NODE_LIST ? "expected one value, not a list"
                                                : "expected a value");
}

static struct error *read_switch(const char *text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        *value = i % 2;
        if (strcasecmp(text, words[i]) == 0)
            return NULL;
    }
    return error_new("'%s' is neither true nor false", text);
}

static struct error *read_real(const char *text, bool percent, double *value)
{
    char *end;
    *value = strtod(text, &end) / (percent ? 100 : 1);
    if (end == text || !isfinite(*value) || *value < 0 ||
        !text_equals(end + strspn(end, " "), percent ? "%" : ""))
        return error_new(
            percent ? "'%s' is not a percentage; write it like 5%%" : "'%s' is not a number", text);
    return NULL;
}

static struct error *read_scalar(const char *text, enum key_type type, void *member)
{
    switch (type) {
    case KEY_SWITCH:
        return read_switch(text, member);
    case KEY_COUNT:
        return count_parse(text, member);
    case KEY_DURATION:
        TRY(duration_parse(text, member));
        return *(uint64_t *)member ? NULL : error_new("it must be more than 0");
    case KEY_PERCENT:
    case KEY_REAL:
        return read_real(text, type == KEY_PERCENT, member);
    default:
        *(const char **)member = text;
        return NULL;
    }
}

static struct error *read_value(const struct node *node, enum key_type type, void *member)
{
    if (type == KEY_OTHER || node->kind == NODE_EMPTY)
        return NULL;
    if (type != KEY_TEXTS) {
        TRY(check_text(node));
        return node_blame(node, read_scalar(node->text, type, member));
    }
    struct node_span items = node_items(node);
    VECTOR_EACH(item, &items) {
        TRY(check_text(item));
        vector_push((text_vector *)member, item->text);
    }
    return NULL;
}

static struct error *read_member(const struct node *node, const struct key_group *groups)
{
    SCOPED(vector) text_vector known = {0};
    for (; groups->keys; groups++) {
        for (const struct key *key = groups->keys; key->name; key++) {
            if (text_equals(key->name, node->key))
                return read_value(node, key->type, (char *)groups->target + key->offset);
            vector_push(&known, key->name);
        }
    }
    return error_wrap(unknown_word_error("key", node->key, &known), "line %zu", node->line);
}

struct error *keys_read(const struct node *map, const struct key_group *groups)
{
    if (map->kind != NODE_MAP)
        return node_error(map, "expected lines of `key: value`, such as `%s: ...`",
                          groups->keys->name);
    VECTOR_EACH(node, &map->children)
        TRY(read_member(node, groups));
    return NULL;
}

struct error *keys_choose(const struct node *node, const char *what, const char *const *words,
                          size_t *index)
{
    TRY(check_text(node));
    for (*index = 0; words[*index]; ++*index) {
        if (text_equals(words[*index], node->text))
            return NULL;
    }
    return node_blame(
        node, unknown_word_error(what, node->text, &(text_vector){(const char **)words, *index}));
}

struct error *keys_require(const struct node *map, const char *key, const char *example)
{
    const struct node *node = node_member(map, key);
    if (node && node->kind != NODE_EMPTY && (node->kind == NODE_TEXT || node->children.count))
        return NULL;
    return node_error(map, "`%s` is missing; add it, as in `%s: %s`", key, key, example);
}
