#include "page/stacks.h"

#include "page/sources.h"

enum {
    MAX_NODES = 2000000
};

void page_stacks_init(struct page_stacks *stacks, const struct analysis_context *context)
{
    *stacks = (struct page_stacks){.context = context};
    pool_init(&stacks->sites, sizeof(struct page_site));
    pool_init(&stacks->nodes, sizeof(struct page_node));
}

void page_stacks_cleanup(struct page_stacks *stacks)
{
    pool_cleanup(&stacks->sites);
    pool_cleanup(&stacks->nodes);
    vector_free(&stacks->node_of_stack);
    vector_free(&stacks->pending);
}

static uint32_t marker_site(struct page_stacks *stacks, const char *name, const char *module)
{
    return pool_intern(&stacks->sites, &(struct page_site){function_table_marker(
                                           stacks->context->functions, name, module)});
}

uint32_t page_stacks_marker(struct page_stacks *stacks, const char *name, const char *module)
{
    return pool_intern(&stacks->nodes, &(struct page_node){0, marker_site(stacks, name, module)});
}

static uint32_t add_frame(struct page_stacks *stacks, uint32_t node, frame_id frame)
{
    if (stacks->nodes.count >= MAX_NODES) {
        stacks->thinned_site = stacks->thinned_site ?: marker_site(stacks, THINNED_MARKER, "");
        const struct page_node *caller = pool_get(&stacks->nodes, node);
        return caller->site == stacks->thinned_site
                   ? node
                   : pool_intern(&stacks->nodes, &(struct page_node){node, stacks->thinned_site});
    }
    struct function_list functions = function_table_of_frame(stacks->context->functions, frame);
    struct locations locations = catalog_locations(stacks->context->catalog, frame);
    for (size_t i = functions.count; i--;) {
        struct location location = i < locations.count ? locations.items[i] : (struct location){0};
        struct page_site site = {functions.ids[i], location.line ? location.file : 0,
                                 location.file ? location.line : 0};
        node = pool_intern(&stacks->nodes,
                           &(struct page_node){node, pool_intern(&stacks->sites, &site)});
    }
    return node;
}

uint32_t page_stacks_node(struct page_stacks *stacks, stack_id stack)
{
    const struct catalog *catalog = stacks->context->catalog;
    if (!stack)
        return add_frame(stacks, 0, 0);
    vector_extend(&stacks->node_of_stack, (size_t)stack + 1);
    uint32_t *known = stacks->node_of_stack.items;
    for (; stack && !known[stack]; stack = catalog_stack(catalog, stack)->parent)
        vector_push(&stacks->pending, stack);
    uint32_t node = known[stack];
    while (stacks->pending.count) {
        stack = stacks->pending.items[--stacks->pending.count];
        node = known[stack] = add_frame(stacks, node, catalog_stack(catalog, stack)->frame);
    }
    return node;
}

void page_function_write(struct json *json, const char *name, const char *module,
                         enum step_kind kind)
{
    static const char *const kinds[] = {[STEP_USER] = "user",
                                        [STEP_KERNEL] = "kernel",
                                        [STEP_JIT] = "jit",
                                        [STEP_MARKER] = "marker"};
    json_begin_array(json, NULL);
    json_text(json, name);
    json_text(json, module);
    json_text(json, kinds[kind]);
    json_end_array(json);
}

static void write_functions(const struct page_stacks *stacks, struct document *document)
{
    struct function_table *functions = stacks->context->functions;
    function_table_label(functions);
    SCOPED(json) struct json json;
    json_init(&json);
    json_begin_array(&json, NULL);
    page_function_write(&json, "", "", STEP_MARKER);
    for (function_id id = 1; id < function_table_count(functions); id++) {
        const struct function *function = function_table_get(functions, id);
        page_function_write(&json, function->label, function->module, function->kind);
    }
    json_end_array(&json);
    document_add_json(document, "functions", &json);
}

void page_stacks_write(const struct page_stacks *stacks, struct document *document)
{
    SCOPED(buffer) struct buffer bytes = {0};
    for (uint32_t id = 0; id < stacks->sites.count; id++) {
        const struct page_site *site = pool_get(&stacks->sites, id);
        buffer_varint(&bytes, site->function);
        buffer_varint(&bytes, site->file);
        buffer_varint(&bytes, site->line);
    }
    for (uint32_t id = 0; id < stacks->nodes.count; id++)
        buffer_varint(&bytes,
                      id - ((const struct page_node *)pool_get(&stacks->nodes, id))->parent);
    for (uint32_t id = 0; id < stacks->nodes.count; id++)
        buffer_varint(&bytes, ((const struct page_node *)pool_get(&stacks->nodes, id))->site);
    json_begin_object(&document->index, "stacks");
    json_number_member(&document->index, "site_count", stacks->sites.count);
    json_number_member(&document->index, "node_count", stacks->nodes.count);
    json_number_member(&document->index, "thinned", stacks->thinned_site != 0);
    document_add(document, "section", &bytes);
    write_functions(stacks, document);
    page_sources_write(stacks, document);
    json_end_object(&document->index);
}
