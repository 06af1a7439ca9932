#include "read/source_lines.h"

struct calling_frames *calling_frames_find(const struct call_tree *tree,
                                           const struct catalog *catalog,
                                           const struct function_table *functions)
{
    const u32_vector *calls = &tree->call_of_stack;
    struct calling_frames *by_stack = NEW_ARRAY(struct calling_frames, calls->count + 1);
    for (stack_id id = 1; id < calls->count; id++) {
        if (!calls->items[id])
            continue;
        const struct stack_node *node = catalog_stack(catalog, id);
        const struct function *function =
            function_table_get(functions, call_tree_get(tree, calls->items[id])->function);
        by_stack[id] = by_stack[node->parent];
        if (!step_kind_is_source(function->kind))
            continue;
        if (function_is_own(function))
            by_stack[id] = (struct calling_frames){.own = node->frame};
        else
            by_stack[id].library = node->frame;
    }
    return by_stack;
}

uint32_t line_key_intern(struct pool *keys, const struct catalog *catalog,
                         struct function_table *functions, frame_id frame)
{
    struct locations locations = catalog_locations(catalog, frame);
    if (!locations.count || !locations.items->file || !locations.items->line)
        return 0;
    return pool_intern(keys, &(struct line_key){locations.items->file, locations.items->line,
                                                function_table_of_frame(functions, frame).ids[0]});
}
