#include "history/document.h"

#include "base/text.h"

void node_cleanup(struct node *node)
{
    VECTOR_EACH(child, &node->children)
        node_cleanup(child);
    vector_free(&node->children);
}

const struct node *node_member(const struct node *map, const char *key)
{
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->children.count; i++) {
        if (text_equals(map->children.items[i].key, key))
            return &map->children.items[i];
    }
    return NULL;
}

struct error *node_blame(const struct node *node, struct error *error)
{
    if (!error)
        return NULL;
    return error_wrap(error, "line %zu%s%s", node->line, node->key ? ": " : "", node->key ?: "");
}

struct error *node_error(const struct node *node, const char *format, ...)
{
    SCOPED(memory) char *text = FORMAT_ARGUMENTS(format);
    return node_blame(node, error_new("%s", text));
}

struct node_span node_items(const struct node *node)
{
    if (node && node->kind == NODE_LIST)
        return (struct node_span){node->children.items, node->children.count};
    return (struct node_span){node, node && node->kind != NODE_EMPTY};
}

#if SONDE_HAS_YAML
#include <yaml.h>

enum {
    MAX_DEPTH = 32,
    MAX_NODES = 100000,
    MAX_MAP_KEYS = 2000
};

struct anchor {
    const char *name;
    struct node node;
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *bytes;
    struct string_pool *strings;
    VECTOR(struct anchor) anchors;
    size_t nodes;
};

static void reader_cleanup(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    VECTOR_EACH(anchor, &reader->anchors)
        node_cleanup(&anchor->node);
    vector_free(&reader->anchors);
}

static struct error *advance(struct reader *reader)
{
    yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(parser, &reader->event))
        return NULL;
    if (parser->error == YAML_READER_ERROR) {
        size_t line = 1;
        for (size_t i = 0; i < parser->problem_offset; i++)
            line += reader->bytes[i] == '\n';
        return error_new("line %zu: %s; save the file as UTF-8", line, parser->problem);
    }
    SCOPED(memory)
    char *context = parser->context ? string_format(" (%s from line %zu)", parser->context,
                                                    parser->context_mark.line + 1)
                                    : string_copy("");
    return error_new("line %zu: %s%s; indent with spaces, and quote a value that holds \": \" or "
                     "starts with a symbol",
                     parser->problem_mark.line + 1, parser->problem ?: "not YAML", context);
}

static struct error *count_node(struct reader *reader, int depth)
{
    size_t line = reader->event.start_mark.line + 1;
    if (depth > MAX_DEPTH)
        return error_new("line %zu: nested more than %d deep", line, MAX_DEPTH);
    if (++reader->nodes > MAX_NODES)
        return error_new("line %zu: more than %d values", line, MAX_NODES);
    return NULL;
}

static struct error *copy_node(struct reader *reader, const struct node *from, struct node *to,
                               int depth)
{
    TRY(count_node(reader, depth));
    *to = (struct node){from->kind, from->line, from->key, from->text};
    vector_extend(&to->children, from->children.count);
    for (size_t i = 0; i < from->children.count; i++)
        TRY(copy_node(reader, &from->children.items[i], &to->children.items[i], depth + 1));
    return NULL;
}

static struct error *read_alias(struct reader *reader, struct node *node, int depth)
{
    const char *name = string_pool_keep(reader->strings, (char *)reader->event.data.alias.anchor);
    for (size_t i = reader->anchors.count; i--;) {
        if (reader->anchors.items[i].name == name)
            return copy_node(reader, &reader->anchors.items[i].node, node, depth);
    }
    return node_error(node, "no &%s comes before *%s; quote a value that starts with *", name,
                      name);
}

static struct error *merge(struct node *map, struct node *merged)
{
    if (merged->kind != NODE_MAP)
        return node_error(merged, "only one map can be merged");
    VECTOR_EACH(child, &merged->children) {
        if (node_member(map, child->key))
            continue;
        vector_push(&map->children, *child);
        *child = (struct node){0};
    }
    return NULL;
}

static struct error *read_node(struct reader *reader, struct node *node, int depth);

static struct error *read_map(struct reader *reader, struct node *map, int depth)
{
    SCOPED(node) struct node merged = {0};
    for (;;) {
        TRY(advance(reader));
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return merged.key ? merge(map, &merged) : NULL;
        SCOPED(node) struct node key = {0};
        TRY(read_node(reader, &key, depth + 1));
        if (key.kind != NODE_TEXT)
            return node_error(&key, "a key must be a word");
        bool merges = text_equals(key.text, "<<");
        const struct node *earlier = merges && merged.key ? &merged : node_member(map, key.text);
        if (earlier)
            return node_error(&key, "'%s' is already set on line %zu", key.text, earlier->line);
        if (map->children.count == MAX_MAP_KEYS)
            return node_error(&key, "more than %d keys", MAX_MAP_KEYS);
        if (!merges)
            vector_push(&map->children, (struct node){0});
        struct node *value = merges ? &merged : &map->children.items[map->children.count - 1];
        TRY(advance(reader));
        TRY(read_node(reader, value, depth + 1));
        value->key = key.text;
        value->line = key.line;
    }
}

static struct error *read_list(struct reader *reader, struct node *list, int depth)
{
    for (;;) {
        TRY(advance(reader));
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return NULL;
        vector_push(&list->children, (struct node){0});
        TRY(read_node(reader, &list->children.items[list->children.count - 1], depth + 1));
    }
}

static struct error *read_scalar(struct reader *reader, struct node *node)
{
    const yaml_event_t *event = &reader->event;
    const char *text = (char *)event->data.scalar.value;
    if (strlen(text) != event->data.scalar.length)
        return node_error(node, "a value holds a NUL");
    bool is_null = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                   (!*text || text_equals(text, "~") || text_equals(text, "null"));
    node->kind = is_null ? NODE_EMPTY : NODE_TEXT;
    node->text = is_null ? NULL : string_pool_keep(reader->strings, text);
    return NULL;
}

// Starts at the node's first event, and ends at its last.
static struct error *read_node(struct reader *reader, struct node *node, int depth)
{
    const yaml_event_t *event = &reader->event;
    yaml_event_type_t type = event->type;
    node->line = event->start_mark.line + 1;
    TRY(count_node(reader, depth));
    if (type == YAML_ALIAS_EVENT)
        return read_alias(reader, node, depth);
    const yaml_char_t *mark = type == YAML_SCALAR_EVENT ? event->data.scalar.anchor
                              : type == YAML_MAPPING_START_EVENT
                                  ? event->data.mapping_start.anchor
                                  : event->data.sequence_start.anchor;
    const char *anchor = mark ? string_pool_keep(reader->strings, (char *)mark) : NULL;
    node->kind = type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    TRY(type == YAML_SCALAR_EVENT ? read_scalar(reader, node)
        : node->kind == NODE_MAP  ? read_map(reader, node, depth)
                                  : read_list(reader, node, depth));
    if (!anchor)
        return NULL;
    vector_push(&reader->anchors, (struct anchor){anchor});
    return copy_node(reader, node, &reader->anchors.items[reader->anchors.count - 1].node, depth);
}

struct error *document_parse(const void *bytes, size_t size, struct string_pool *strings,
                             struct node *root)
{
    SCOPED(reader) struct reader reader = {.bytes = size ? bytes : "", .strings = strings};
    yaml_parser_initialize(&reader.parser);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)reader.bytes, size);
    *root = (struct node){.line = 1};
    TRY(advance(&reader));
    TRY(advance(&reader));
    if (reader.event.type == YAML_STREAM_END_EVENT)
        return NULL;
    TRY(advance(&reader));
    TRY(read_node(&reader, root, 0));
    TRY(advance(&reader));
    TRY(advance(&reader));
    if (reader.event.type != YAML_STREAM_END_EVENT)
        return error_new("line %zu: a second document begins; remove the ---",
                         reader.event.start_mark.line + 1);
    return NULL;
}

#else

struct error *document_parse(const void *bytes, size_t size, struct string_pool *strings,
                             struct node *root)
{
    return error_new("this sonde was built without libyaml-dev (SONDE_WITH_YAML)");
}

#endif
