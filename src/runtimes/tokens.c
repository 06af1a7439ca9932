#include "runtimes/tokens.h"

enum {
    MAX_KEPT_TOKENS = 1 << 19
};

// Ids are in the table's own pools.
struct token {
    uint32_t inlined_in;
    uint32_t depth; // of inlining
    uint16_t kind;
    uint16_t flags;
    uint32_t function;
    uint32_t module;
    uint32_t file;
    uint32_t line;
    uint32_t first_line;
};

void token_table_cleanup(struct token_table *table)
{
    string_pool_cleanup(&table->strings);
    pool_cleanup(&table->tokens);
    vector_free(&table->frames);
    *table = (struct token_table){0};
}

// 0 if the table does not have it.
static uint32_t id_of(const struct token_table *table, frame_token token)
{
    uint64_t id = (token ^ WORD_IS_TOKEN) - table->first;
    return id < table->tokens.count ? (uint32_t)id : 0;
}

static const struct token *token_at(const struct token_table *table, uint32_t id)
{
    static const struct token none = {.kind = FRAME_SYNTHETIC};
    return id ? pool_get(&table->tokens, id) : &none;
}

static uint32_t intern_text(struct token_table *table, const char *text)
{
    return text ? string_pool_intern(&table->strings, text) : 0;
}

frame_token token_table_add(struct token_table *table, frame_token inlined_in,
                            const struct source_frame *frame)
{
    if (!table->tokens.count)
        pool_init(&table->tokens, sizeof(struct token));
    struct token token = {.inlined_in = id_of(table, inlined_in), .kind = (uint16_t)frame->kind};
    token.depth = token_at(table, token.inlined_in)->depth + 1;
    if (token.depth > MAX_FRAME_LOCATIONS)
        return inlined_in;
    token.function = intern_text(table, frame->function);
    token.module = intern_text(table, frame->module);
    token.file = intern_text(table, frame->file);
    token.line = frame->line;
    token.first_line = frame->first_line;
    token.flags = (uint16_t)frame->flags;
    return WORD_IS_TOKEN | (table->first + pool_intern(&table->tokens, &token));
}

frame_token token_table_marker(struct token_table *table, const char *name)
{
    return token_table_add(table, 0, &(struct source_frame){FRAME_SYNTHETIC, name});
}

struct source_frame token_table_get(const struct token_table *table, frame_token token)
{
    uint32_t id = id_of(table, token);
    const struct token *found = token_at(table, id);
    return (struct source_frame){
        .kind = (enum frame_kind)found->kind,
        .function = id ? string_pool_get(&table->strings, found->function) : FRAME_NAME_UNKNOWN,
        .module = string_pool_get(&table->strings, found->module),
        .file = string_pool_get(&table->strings, found->file),
        .line = found->line,
        .first_line = found->first_line,
        .flags = found->flags,
    };
}

static frame_id frame_of(struct token_table *table, struct catalog *catalog, uint32_t id)
{
    vector_extend(&table->frames, (size_t)id + 1);
    if (table->frames.items[id])
        return table->frames.items[id];
    struct source_frame source = token_table_get(table, WORD_IS_TOKEN | (table->first + id));
    struct frame frame = {.offset = source.line,
                          .kind = source.kind,
                          .generation = source.first_line,
                          .flags = source.flags};
    frame.module = *source.module ? catalog_intern_module(catalog, source.module, NULL) : 0;
    frame.name = catalog_intern_string(catalog, source.function);
    frame.file = catalog_intern_string(catalog, source.file);
    return table->frames.items[id] = catalog_intern_frame(catalog, frame);
}

stack_id token_table_extend_stack(struct token_table *table, struct catalog *catalog,
                                  stack_id caller, frame_token token)
{
    uint32_t ids[MAX_FRAME_LOCATIONS];
    size_t count = 0;
    for (uint32_t id = id_of(table, token); id || !count; id = token_at(table, id)->inlined_in)
        ids[count++] = id;
    while (count)
        caller = catalog_intern_stack(catalog, caller, frame_of(table, catalog, ids[--count]));
    return caller;
}

bool token_table_restart(struct token_table *table)
{
    table->frames.count = 0;
    if (table->tokens.count < MAX_KEPT_TOKENS)
        return false;
    uint64_t first = table->first + table->tokens.count;
    token_table_cleanup(table);
    table->first = first;
    return true;
}
