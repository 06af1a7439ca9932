#include "analysis/explain/stacks.h"

#include "base/text.h"
#include "read/called_function.h"

// The first of these that any frame of the runtime has in its name.
static const struct {
    const char *part;
    const char *object;
} objects[] = {
    {"mutex", "a mutex"},
    {"rwlock", "a read-write lock"},
    {"pthread_cond_", "a condition variable"},
    {"sem_", "a semaphore"},
    {"barrier", "a barrier"},
    {"join", "the end of a thread"},
    {"lll_lock", "a lock of the C library"},
    {"sleep", "a timer"},
};

const char *syscall_object(const char *name)
{
    if (strstr(name, "nanosleep"))
        return "a timer";
    if (text_starts_with(name, "futex"))
        return "a futex";
    if (text_list_contains("wait4,waitid,vfork", name))
        return "a child process";
    bool polls = strstr(name, "poll") || strstr(name, "select");
    return polls && !strstr(name, "_ctl") ? "any of several descriptors" : NULL;
}

static void read_kernel_frame(const char *name, struct stack_reading *reading)
{
    reading->in_kernel = true;
    reading->in_fault |= STARTS_WITH(name, "asm_exc_page_fault", "exc_page_fault",
                                     "handle_mm_fault", "do_mem_abort");
    reading->in_interrupt |=
        STARTS_WITH(name, "asm_sysvec_", "asm_common_interrupt", "el0_interrupt", "el1_interrupt");
    if (STARTS_WITH(name, "__x64_sys_", "__arm64_sys_", "__ia32_sys_", "__do_sys_"))
        reading->syscall = strstr(name, "sys_") + strlen("sys_");
}

// As programs spell it: "__GI___libc_read" is "read".
static const char *public_name(const char *name)
{
    for (const char *before = NULL; name != before;) {
        before = name;
        name += strspn(name, "_");
        name += text_starts_with(name, "GI_") ? strlen("GI_") : 0;
        name += text_starts_with(name, "libc_") ? strlen("libc_") : 0;
    }
    return name;
}

static size_t object_rank(struct function_table *functions, struct function_list list, size_t best)
{
    for (size_t i = 0; i < list.count; i++) {
        const char *name = function_table_get(functions, list.ids[i])->name;
        for (size_t rank = 0; rank < best; rank++)
            best = strstr(name, objects[rank].part) ? rank : best;
    }
    return best;
}

// The caller of the outermost frame of sonde's own, or else the stack as it is.
static stack_id without_sonde(const struct analysis_context *context, stack_id stack)
{
    stack_id outside = stack;
    for (; stack; stack = catalog_stack(context->catalog, stack)->parent) {
        const struct stack_node *node = catalog_stack(context->catalog, stack);
        struct function_list list = function_table_of_frame(context->functions, node->frame);
        if (function_table_get(context->functions, list.ids[0])->roles & FUNCTION_OF_SONDE)
            outside = node->parent;
    }
    return outside;
}

static bool has_own_source_frame(const struct analysis_context *context, stack_id stack)
{
    for (; stack; stack = catalog_stack(context->catalog, stack)->parent) {
        frame_id frame = catalog_stack(context->catalog, stack)->frame;
        const struct function *function = function_table_get(
            context->functions, function_table_of_frame(context->functions, frame).ids[0]);
        if (step_kind_is_source(function->kind) && function_is_own(function))
            return true;
    }
    return false;
}

struct stack_reading stack_read(const struct analysis_context *context, stack_id whole)
{
    stack_id stack = without_sonde(context, whole);
    struct stack_reading reading = {.in_sonde = stack != whole};
    stack_id called = stack_to_called_function(context->catalog, context->functions, stack);
    bool is_of_source = has_own_source_frame(context, stack);
    function_id innermost = 0;
    size_t rank = COUNT_OF(objects);
    for (; stack && !reading.caller; stack = catalog_stack(context->catalog, stack)->parent) {
        struct function_list list = function_table_of_frame(
            context->functions, catalog_stack(context->catalog, stack)->frame);
        function_id id = list.ids[list.count - 1];
        const struct function *function = function_table_get(context->functions, id);
        if (function->kind == STEP_KERNEL) {
            read_kernel_frame(function->name, &reading);
        } else if (is_of_source ? function_has_own_source(function)
                                : !(function->roles & FUNCTION_OF_RUNTIME)) {
            if (id != reading.function)
                *(reading.function ? &reading.caller : &reading.function) = id;
        } else if (!reading.function && function->kind != STEP_MARKER) {
            innermost = innermost && stack != called ? innermost : id;
            reading.entry = function->named ? public_name(function->name) : reading.entry;
            rank = object_rank(context->functions, list, rank);
        }
    }
    if (!reading.function) {
        reading.function = innermost;
        reading.entry = NULL;
    }
    reading.object = rank < COUNT_OF(objects) ? objects[rank].object : NULL;
    return reading;
}
