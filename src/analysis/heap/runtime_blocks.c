// The C and C++ libraries and Python allocate some blocks once and keep them for the life of the
// process. Those are no leaks, so they are suppressed. A process that has more of a sort than its
// library needs, such as a buffer for each file that it never closed, has them all reported.
#include "analysis/heap/profile.h"
#include "base/text.h"
#include "model/python_names.h"

static const struct {
    const char *title;
    const char *function; // how the name of a function on the stack ends
    double most_blocks;
} sorts[] = {
    {"[libstdc++'s reserve for exceptions]", "eh_alloc.cc", 8},
    {"[the code of the modules that Python has imported]", NULL, INFINITY},
    {"[Python's interpreter]", NULL, INFINITY},
    {"[buffers of the standard streams]", "_IO_file_doallocate", 3},
    {"[buffers of the standard C++ streams]", "ios_base::sync_with_stdio", 6},
    {"[tables of threads that run on, or whose stacks are cached]", "_dl_allocate_tls", 32},
    {"[the locale]", "setlocale", 500},
};

enum {
    EXCEPTION_RESERVE = 0,
    IMPORTS = 1, // by the importer itself, and not by the lines of a module
    INTERPRETER = 2,
    NO_SORT = COUNT_OF(sorts)
};

static size_t sort_of(const struct analysis_context *context, stack_id stack)
{
    const char *callee_module = "";
    for (; stack; stack = catalog_stack(context->catalog, stack)->parent) {
        struct function_list list = function_table_of_frame(
            context->functions, catalog_stack(context->catalog, stack)->frame);
        for (size_t i = 0; i < list.count; i++) {
            const struct function *function = function_table_get(context->functions, list.ids[i]);
            if (text_equals(function->name, FRAME_NAME_INTERPRETER))
                return INTERPRETER;
            if (function->kind == STEP_PYTHON)
                return text_starts_with(function->unit, "<frozen importlib.") ? IMPORTS : NO_SORT;
            for (size_t sort = 0; sort < COUNT_OF(sorts); sort++) {
                if (sorts[sort].function && text_ends_with(function->name, sorts[sort].function))
                    return sort;
            }
            if (heap_is_library_start(callee_module, function))
                return EXCEPTION_RESERVE;
            callee_module = function->module;
        }
    }
    return NO_SORT;
}

void runtime_blocks_suppress(struct heap_profile *profile)
{
    const struct analysis_context *context = profile->context;
    SCOPED(map) struct map blocks = {0}; // by process and sort
    SCOPED(memory) uint64_t *keys = NEW_ARRAY(uint64_t, profile->cells.count + 1);
    for (size_t i = 0; i < profile->cells.count; i++) {
        const struct heap_cell *cell = &profile->cells.items[i];
        uint64_t live = heap_round(cell->holder.tally.of[HEAP_LIVE_BLOCKS]);
        keys[i] = key_pair(catalog_thread(context->catalog, cell->thread)->pid,
                           (uint32_t)(live ? sort_of(context, cell->stack) : NO_SORT));
        map_put(&blocks, keys[i])->number += live;
    }
    size_t rules[COUNT_OF(sorts)] = {0}; // from 1
    for (size_t i = 0; i < profile->cells.count; i++) {
        size_t sort = (uint32_t)keys[i];
        if (sort >= NO_SORT || (double)map_put(&blocks, keys[i])->number > sorts[sort].most_blocks)
            continue;
        if (!rules[sort]) {
            vector_push(&profile->suppressions.rules,
                        (struct suppression){string_copy(sorts[sort].title)});
            rules[sort] = profile->suppressions.rules.count;
        }
        heap_suppress(profile, &profile->cells.items[i], rules[sort] - 1);
    }
}
