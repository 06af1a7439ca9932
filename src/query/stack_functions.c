// SQL's functions on stacks. A stack is an id in an event, or in a view's table its functions from
// the outermost in, joined by ";".
#include "base/text.h"
#include "query/database.h"

struct call_site {
    struct function function;
    const char *file;
    uint32_t line;
};

// Leaf first.
struct stack {
    VECTOR(struct call_site) sites;
    char *text; // that they point into, or NULL
};

static void stack_cleanup(struct stack *stack)
{
    vector_free(&stack->sites);
    free(MOVE(stack->text));
}

static void unfold_id(struct database *database, stack_id id, struct stack *stack)
{
    const struct catalog *catalog = database->reading->catalog;
    reading_label_all_functions(database->reading);
    for (; id; id = catalog_stack(catalog, id)->parent) {
        frame_id frame = catalog_stack(catalog, id)->frame;
        struct function_list list = function_table_of_frame(database->reading->functions, frame);
        struct locations locations = catalog_locations(catalog, frame);
        for (size_t i = 0; i < list.count; i++) {
            const struct function *function =
                function_table_get(database->reading->functions, list.ids[i]);
            struct location place = i < locations.count ? locations.items[i] : (struct location){0};
            vector_push(
                &stack->sites,
                (struct call_site){*function, catalog_string(catalog, place.file), place.line});
        }
    }
}

static void add_label(struct stack *stack, const char *label)
{
    vector_push(&stack->sites, (struct call_site){{label, label, "", "", label}});
}

// Names have semicolons too, as in Rust's [u8; 4] and Java's Lapp/Main;::run, but none begins with
// what follows those.
static void unfold_text(const char *text, struct stack *stack)
{
    stack->text = string_copy(text);
    for (char *at = stack->text + strlen(text); at > stack->text; at--) {
        if (at[-1] == ';' && *at != ' ' && *at != ':') {
            add_label(stack, at);
            at[-1] = '\0';
        }
    }
    if (*text)
        add_label(stack, stack->text);
}

// Empty for a value that is no stack.
static struct stack stack_unfold(struct database *database, sqlite3_value *value)
{
    struct stack stack = {0};
    if (sqlite3_value_type(value) == SQLITE_TEXT)
        unfold_text((const char *)sqlite3_value_text(value) ?: "", &stack);
    else if ((uint64_t)sqlite3_value_int64(value) < database->reading->catalog->stacks.count)
        unfold_id(database, (stack_id)sqlite3_value_int64(value), &stack);
    return stack;
}

#define STACK_ARGUMENT(name) \
    SCOPED(stack) struct stack name = stack_unfold(sqlite3_user_data(context), values[0])

static const char *text_argument(sqlite3_value *value)
{
    return (const char *)sqlite3_value_text(value) ?: "";
}

static void give_function(sqlite3_context *context, const struct stack *stack, uint64_t depth)
{
    if (depth < stack->sites.count)
        result_text(context, stack->sites.items[depth].function.label);
}

static void sql_stack_text(sqlite3_context *context, int count, sqlite3_value **values)
{
    STACK_ARGUMENT(stack);
    const char *separator = count > 1 ? text_argument(values[1]) : ";";
    SCOPED(buffer) struct buffer text = {0};
    for (size_t depth = stack.sites.count; depth--;)
        buffer_format(&text, "%s%s", stack.sites.items[depth].function.label,
                      depth ? separator : "");
    result_text(context, buffer_text(&text));
}

static void sql_leaf(sqlite3_context *context, int count, sqlite3_value **values)
{
    STACK_ARGUMENT(stack);
    give_function(context, &stack, 0);
}

static void sql_user_leaf(sqlite3_context *context, int count, sqlite3_value **values)
{
    STACK_ARGUMENT(stack);
    size_t depth = 0;
    while (depth < stack.sites.count && stack.sites.items[depth].function.kind == STEP_KERNEL)
        depth++;
    give_function(context, &stack, depth);
}

static void sql_stack_at(sqlite3_context *context, int count, sqlite3_value **values)
{
    STACK_ARGUMENT(stack);
    int64_t depth = sqlite3_value_int64(values[1]);
    give_function(context, &stack, (uint64_t)depth + (depth < 0 ? stack.sites.count : 0));
}

static void sql_stack_depth(sqlite3_context *context, int count, sqlite3_value **values)
{
    STACK_ARGUMENT(stack);
    sqlite3_result_int64(context, (int64_t)stack.sites.count);
}

// One more than the depth of the outermost function that matches; 0 if none does.
static size_t past_outermost(const struct stack *stack, const char *pattern)
{
    size_t depth = stack->sites.count;
    while (depth && !function_matches(&stack->sites.items[depth - 1].function, pattern))
        depth--;
    return depth;
}

static void sql_stack_has(sqlite3_context *context, int count, sqlite3_value **values)
{
    STACK_ARGUMENT(stack);
    sqlite3_result_int(context, past_outermost(&stack, text_argument(values[1])) != 0);
}

static void sql_caller_of(sqlite3_context *context, int count, sqlite3_value **values)
{
    STACK_ARGUMENT(stack);
    size_t depth = past_outermost(&stack, text_argument(values[1]));
    if (depth)
        give_function(context, &stack, depth);
}

enum {
    FRAME_DEPTH,
    FRAME_FUNCTION,
    FRAME_MODULE,
    FRAME_FILE,
    FRAME_LINE,
    FRAME_LANGUAGE,
    FRAME_ARGUMENT
};

struct frame_cursor {
    sqlite3_vtab_cursor base;
    struct stack stack;
    size_t depth;
};

static int connect(sqlite3 *sqlite, void *database, int count, const char *const *words,
                   sqlite3_vtab **result, char **message)
{
    int status = sqlite3_declare_vtab(sqlite, "CREATE TABLE x(depth INTEGER, function TEXT, module "
                                              "TEXT, file TEXT, line INTEGER, language TEXT, "
                                              "of_stack HIDDEN)");
    if (status == SQLITE_OK)
        *result = memory_copy(&(struct virtual_table){.database = database},
                              sizeof(struct virtual_table));
    return status;
}

static int disconnect(sqlite3_vtab *base)
{
    free(base);
    return SQLITE_OK;
}

static int choose_plan(sqlite3_vtab *base, sqlite3_index_info *index)
{
    int status = SQLITE_OK;
    index->estimatedCost = 10;
    index->estimatedRows = 10;
    for (int i = 0; i < index->nConstraint; i++) {
        const struct sqlite3_index_constraint *test = &index->aConstraint[i];
        if (test->iColumn != FRAME_ARGUMENT || test->op != SQLITE_INDEX_CONSTRAINT_EQ)
            continue;
        status = SQLITE_CONSTRAINT;
        if (test->usable) {
            index->aConstraintUsage[i] = (struct sqlite3_index_constraint_usage){1, true};
            return SQLITE_OK;
        }
    }
    return status;
}

static int open_cursor(sqlite3_vtab *base, sqlite3_vtab_cursor **result)
{
    *result = &NEW(struct frame_cursor)->base;
    return SQLITE_OK;
}

static int close_cursor(sqlite3_vtab_cursor *base)
{
    stack_cleanup(&((struct frame_cursor *)base)->stack);
    free(base);
    return SQLITE_OK;
}

static int start(sqlite3_vtab_cursor *base, int number, const char *plan, int count,
                 sqlite3_value **values)
{
    struct frame_cursor *cursor = (struct frame_cursor *)base;
    stack_cleanup(&cursor->stack);
    if (!count) {
        base->pVtab->zErrMsg = sqlite3_mprintf("frames needs a stack, as in frames(sample.stack)");
        return SQLITE_ERROR;
    }
    cursor->stack = stack_unfold(((struct virtual_table *)base->pVtab)->database, values[0]);
    cursor->depth = 0;
    return SQLITE_OK;
}

static int advance(sqlite3_vtab_cursor *base)
{
    ((struct frame_cursor *)base)->depth++;
    return SQLITE_OK;
}

static int at_end(sqlite3_vtab_cursor *base)
{
    const struct frame_cursor *cursor = (struct frame_cursor *)base;
    return cursor->depth >= cursor->stack.sites.count;
}

static int give_column(sqlite3_vtab_cursor *base, sqlite3_context *context, int number)
{
    const struct frame_cursor *cursor = (struct frame_cursor *)base;
    const struct call_site *site = &cursor->stack.sites.items[cursor->depth];
    if (number == FRAME_DEPTH)
        sqlite3_result_int64(context, (int64_t)cursor->depth);
    else if (number == FRAME_LINE && site->line)
        sqlite3_result_int64(context, site->line);
    else if (number == FRAME_LANGUAGE)
        result_text(context, site->function.language ?: "");
    else if (number < FRAME_LINE)
        result_text(context, number == FRAME_FUNCTION ? site->function.label
                             : number == FRAME_MODULE ? site->function.module
                                                      : site->file);
    return SQLITE_OK;
}

static int give_row_id(sqlite3_vtab_cursor *base, sqlite3_int64 *id)
{
    *id = (sqlite3_int64)((struct frame_cursor *)base)->depth;
    return SQLITE_OK;
}

static const sqlite3_module frame_module = {
    .xConnect = connect,
    .xBestIndex = choose_plan,
    .xDisconnect = disconnect,
    .xOpen = open_cursor,
    .xClose = close_cursor,
    .xFilter = start,
    .xNext = advance,
    .xEof = at_end,
    .xColumn = give_column,
    .xRowid = give_row_id,
};

void stack_functions_add(struct database *database)
{
    static const struct {
        const char *name;
        int argument_count;
        void (*call)(sqlite3_context *context, int count, sqlite3_value **values);
    } functions[] = {
        {"stack_text", 1, sql_stack_text},
        {"stack_text", 2, sql_stack_text},
        {"leaf", 1, sql_leaf},
        {"user_leaf", 1, sql_user_leaf},
        {"stack_at", 2, sql_stack_at},
        {"stack_depth", 1, sql_stack_depth},
        {"stack_has", 2, sql_stack_has},
        {"caller_of", 2, sql_caller_of},
    };
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        sqlite3_create_function(database->sqlite, functions[i].name, functions[i].argument_count,
                                SQLITE_UTF8, database, functions[i].call, NULL, NULL);
    sqlite3_create_module(database->sqlite, database_claim_name(database, "frames"), &frame_module,
                          database);
}
