#include "runtimes/python/calls.h"

#include "base/text.h"

#define GENERATOR_TYPES "generator,coroutine,async_generator"

enum {
    MAX_SLOTS = 256,
    MAX_EXCEPTION_TABLE_BYTES = 1 << 16,
    MAX_NESTED_MANAGERS = 4,
    WORD = sizeof(uint64_t),
    REFERENCE_TAGS = 3, // from 3.14; with both set, it is a number and no reference
    METHOD_SELF = 8,    // past the header
};

// A frame is an object up to 3.10. These count from its start.
enum {
    OLD_FRAME_GLOBALS = 48,
    OLD_FRAME_VALUE_STACK = 64,
    OLD_FRAME_TOP = 72,   // 3.9; 0 while it runs
    OLD_FRAME_DEPTH = 80, // 3.10
    OLD_FRAME_STATE = 108,
    OLD_FRAME_MAX_BLOCKS = 20,
    OLD_BLOCK_BYTES = 12,
    OLD_BLOCK_DEPTH = 8,
    FRAME_TOP = 64, // an index up to 3.13, and then a pointer
};

// Past the header of a code object.
enum {
    OLD_CODE_STACK_SIZE = 16,
    OLD_CODE_NAMES = 48,
    OLD_CODE_VARIABLES = 56,
    OLD_CODE_FREE_VARIABLES = 64,
    OLD_CODE_CELLS = 72,
    CODE_NAMES = 16,
    CODE_EXCEPTION_TABLE = 24,
    CODE_VARIABLES = 80,
};

static bool name_call(struct python *python, const struct python_item *item,
                      struct python_call *call)
{
    *call = (struct python_call){*item};
    if (!python_token(python, item, &call->token) || !call->token)
        return false;
    struct source_frame source = token_table_get(python->runtime.tokens, call->token);
    const char *dot = strrchr(source.function ?: "", '.');
    call->module = source.module ?: "";
    call->function = dot ? dot + 1 : source.function ?: "";
    return true;
}

bool python_list_calls(struct python *python, uint64_t state, python_calls *calls)
{
    struct python_reading *reading = &python->reading;
    python_read_thread(python, state, reading);
    if (reading->flags & PYTHON_READING_IS_BROKEN)
        return false;
    VECTOR_EACH(item, &reading->items) {
        struct python_call call;
        if (item->code && calls->count < MAX_PYTHON_CALLS && name_call(python, item, &call))
            vector_push(calls, call);
    }
    return calls->count > 0;
}

bool python_call_is(const struct python_call *call, const char *module, const char *functions)
{
    return text_equals(call->module, module) && text_list_contains(functions, call->function);
}

bool python_call_is_plumbing(const struct python_call *call)
{
    return text_list_contains("threading,queue,selectors,contextlib", call->module) ||
           STARTS_WITH(call->module, "multiprocessing.", "concurrent.futures.", "asyncio.");
}

static uint64_t reference_at(struct python_objects *objects, uint64_t address)
{
    uint64_t word = target_word(&objects->memory, address);
    return (word & REFERENCE_TAGS) == REFERENCE_TAGS ? 0 : word & ~(uint64_t)REFERENCE_TAGS;
}

static uint64_t frame_number(struct python_objects *objects, const struct python_call *call,
                             uint64_t offset, size_t size)
{
    return target_number(&objects->memory, call->item.address + offset, size);
}

uint64_t python_call_variable(struct python_objects *objects, const struct python_call *call,
                              size_t index)
{
    uint64_t value =
        reference_at(objects, call->item.address + objects->layout->frame.locals + index * WORD);
    return object_has_type(objects, value, "cell") ? object_field(objects, value, 0) : value;
}

void python_call_list_variables(struct python_objects *objects, const struct python_call *call,
                                dict_entries *variables)
{
    static const uint64_t old_tuples[] = {OLD_CODE_VARIABLES, OLD_CODE_CELLS,
                                          OLD_CODE_FREE_VARIABLES};
    SCOPED(vector) u64_vector names = {0};
    for (size_t i = 0; objects->layout->minor < 11 && i < COUNT_OF(old_tuples); i++)
        object_list_items(objects, object_field(objects, call->item.code, old_tuples[i]), &names);
    if (objects->layout->minor >= 11)
        object_list_items(objects, object_field(objects, call->item.code, CODE_VARIABLES), &names);
    for (size_t i = 0; i < min_u64(names.count, MAX_SLOTS); i++)
        vector_push(variables,
                    (struct dict_entry){0, names.items[i], python_call_variable(objects, call, i)});
}

uint64_t python_call_globals(struct python_objects *objects, const struct python_call *call)
{
    uint32_t minor = objects->layout->minor;
    return frame_number(objects, call, minor < 11 ? OLD_FRAME_GLOBALS : minor == 11 ? 8 : 24, WORD);
}

// The address of the bottom of its value stack.
static uint64_t value_stack(struct python_objects *objects, const struct python_call *call)
{
    if (objects->layout->minor < 11)
        return frame_number(objects, call, OLD_FRAME_VALUE_STACK, WORD);
    uint64_t names = object_field(objects, call->item.code, CODE_VARIABLES);
    return call->item.address + objects->layout->frame.locals +
           object_field(objects, names, PYTHON_SIZE) * WORD;
}

static bool is_bound_method(struct python_objects *objects, uint64_t object)
{
    return object_has_type(objects, object, "method,builtin_function_or_method");
}

void python_call_list_operands(struct python_objects *objects, const struct python_call *call,
                               u64_vector *operands)
{
    uint32_t minor = objects->layout->minor;
    uint64_t size_field = minor < 11 ? OLD_CODE_STACK_SIZE : minor == 11 ? 52 : 48;
    uint64_t size = (uint32_t)object_field(objects, call->item.code, size_field);
    uint64_t bottom = value_stack(objects, call);
    for (size_t i = 0; i < min_u64(size, MAX_SLOTS); i++) {
        uint64_t operand = reference_at(objects, bottom + i * WORD);
        vector_push(operands, is_bound_method(objects, operand)
                                  ? object_field(objects, operand, METHOD_SELF)
                                  : operand);
    }
}

// Six bits to a byte, the highest first (InternalDocs/exception_handling.md).
static uint64_t read_table_number(struct cursor *table)
{
    uint64_t number = 0;
    for (uint8_t byte = 0x40; byte & 0x40 && cursor_left(table);) {
        byte = cursor_u8(table);
        number = number << 6 | (byte & 0x3f);
    }
    return number;
}

static uint64_t depth_in_table(struct python_objects *objects, const struct python_call *call)
{
    uint64_t bytes = object_field(objects, call->item.code, CODE_EXCEPTION_TABLE);
    size_t size = min_u64(object_field(objects, bytes, PYTHON_SIZE), MAX_EXCEPTION_TABLE_BYTES);
    SCOPED(memory) uint8_t *copy = size ? memory_resize(NULL, size, 1) : NULL;
    if (!size ||
        !target_read(&objects->memory, bytes + objects->layout->header_bytes + PYTHON_BYTES_DATA,
                     copy, size))
        return 0;
    uint64_t instruction = (uint64_t)call->item.offset / 2;
    for (struct cursor table = cursor_over(copy, size); cursor_left(&table);) {
        uint64_t start = read_table_number(&table);
        uint64_t length = read_table_number(&table);
        read_table_number(&table); // the handler
        uint64_t depth = read_table_number(&table) >> 1;
        if (instruction - start < length)
            return depth;
    }
    return 0;
}

// How much of the value stack an exception would leave. That part is certainly in use, and has the
// __exit__ of each `with` that has been entered, but not of one that is being entered.
static uint64_t protected_depth(struct python_objects *objects, const struct python_call *call)
{
    if (objects->layout->minor >= 11)
        return depth_in_table(objects, call);
    uint64_t count_field = objects->layout->minor == 9 ? 112 : 104;
    uint64_t count = frame_number(objects, call, count_field, sizeof(uint32_t));
    uint64_t last_block = count_field + WORD + (count - 1) * OLD_BLOCK_BYTES;
    return count && count <= OLD_FRAME_MAX_BLOCKS
               ? frame_number(objects, call, last_block + OLD_BLOCK_DEPTH, sizeof(uint32_t))
               : 0;
}

// Of a context manager that contextlib has made from a generator.
static bool find_manager_call(struct python *python, struct python_objects *objects,
                              uint64_t manager, struct python_call *call)
{
    return object_has_type(objects, manager, "_GeneratorContextManagerBase") &&
           python_generator_call(python, objects, object_attribute(objects, manager, "gen"),
                                 call) == GENERATOR_SUSPENDED;
}

static void list_managers(struct python *python, struct python_objects *objects,
                          const struct python_call *call, unsigned nesting, u64_vector *managers)
{
    uint64_t depth = min_u64(protected_depth(objects, call), MAX_SLOTS);
    uint64_t bottom = depth ? value_stack(objects, call) : 0;
    for (size_t i = 0; i < depth; i++) {
        uint64_t exit = reference_at(objects, bottom + i * WORD);
        uint64_t manager = 0;
        if (is_bound_method(objects, exit))
            manager = object_field(objects, exit, METHOD_SELF);
        else if (objects->layout->minor >= 14 && i + 1 < depth &&
                 object_has_type(objects, exit, "function,method_descriptor"))
            manager = reference_at(objects, bottom + ++i * WORD);
        if (manager)
            vector_push(managers, manager);
        struct python_call inner;
        if (nesting < MAX_NESTED_MANAGERS && find_manager_call(python, objects, manager, &inner))
            list_managers(python, objects, &inner, nesting + 1, managers);
    }
}

void python_call_list_managers(struct python *python, struct python_objects *objects,
                               const struct python_call *call, u64_vector *managers)
{
    list_managers(python, objects, call, 0, managers);
}

static bool mentions_release(struct python_objects *objects, const struct python_call *call)
{
    uint64_t field = objects->layout->minor < 11 ? OLD_CODE_NAMES : CODE_NAMES;
    SCOPED(vector) u64_vector names = {0};
    object_list_items(objects, object_field(objects, call->item.code, field), &names);
    VECTOR_EACH(name, &names) {
        SCOPED(memory) char *text = object_string(objects, *name);
        if (text && text_equals(text, "release"))
            return true;
    }
    return false;
}

bool python_calls_may_release(struct python *python, struct python_objects *objects,
                              const python_calls *calls, const struct python_call *last)
{
    SCOPED(vector) u64_vector managers = {0};
    for (const struct python_call *call = calls->items; call <= last; call++) {
        if (python_call_is_plumbing(call)) // which releases only locks of its own
            continue;
        if (mentions_release(objects, call))
            return true;
        python_call_list_managers(python, objects, call, &managers);
    }
    VECTOR_EACH(manager, &managers) {
        struct python_call inner;
        if (find_manager_call(python, objects, *manager, &inner) &&
            mentions_release(objects, &inner))
            return true;
    }
    return false;
}

static enum generator_state decode_state(uint32_t minor, int8_t state)
{
    int created = minor < 13 ? -2 : minor < 15 ? -3 : 0;
    int running = minor < 15 ? 0 : 4;
    return state == created                     ? GENERATOR_NEW
           : state == running                   ? GENERATOR_RUNNING
           : state > created && state < running ? GENERATOR_SUSPENDED
                                                : GENERATOR_FINISHED;
}

enum generator_state python_generator_call(struct python *python, struct python_objects *objects,
                                           uint64_t generator, struct python_call *call)
{
    const struct target_memory *memory = &objects->memory;
    uint32_t minor = objects->layout->minor;
    if (!object_has_type(objects, generator, GENERATOR_TYPES))
        return GENERATOR_FINISHED;
    // From 3.11 the frame is inside the generator, five bytes after its state.
    uint64_t frame = minor < 11
                         ? object_field(objects, generator, 0)
                         : generator + objects->layout->header_bytes + (minor == 11 ? 64 : 56);
    enum generator_state state = GENERATOR_FINISHED;
    if (frame && minor == 9)
        state =
            target_word(memory, frame + OLD_FRAME_TOP) ? GENERATOR_SUSPENDED : GENERATOR_RUNNING;
    else if (frame)
        state = decode_state(
            minor,
            (int8_t)target_number(memory, minor == 10 ? frame + OLD_FRAME_STATE : frame - 5, 1));
    struct python_item item;
    if (state == GENERATOR_FINISHED || !python_read_frame(python, frame, &item) ||
        !name_call(python, &item, call))
        return GENERATOR_FINISHED;
    return minor == 9 && item.offset < 0 ? GENERATOR_NEW : state;
}

// The address just past the top of a suspended frame's value stack.
static uint64_t stack_end(struct python_objects *objects, const struct python_call *call)
{
    const struct python_layout *layout = objects->layout;
    if (layout->minor == 9 || layout->minor >= 14)
        return frame_number(objects, call, layout->minor == 9 ? OLD_FRAME_TOP : FRAME_TOP, WORD);
    if (layout->minor == 10)
        return value_stack(objects, call) +
               frame_number(objects, call, OLD_FRAME_DEPTH, sizeof(uint32_t)) * WORD;
    return call->item.address + layout->frame.locals +
           frame_number(objects, call, FRAME_TOP, sizeof(uint32_t)) * WORD;
}

uint64_t python_call_awaited(struct python_objects *objects, const struct python_call *call)
{
    uint64_t end = stack_end(objects, call);
    uint64_t awaited = reference_at(objects, end - WORD);
    if (!awaited && objects->layout->minor >= 15) // which keeps room for an index above it
        awaited = reference_at(objects, end - 2 * WORD);
    if (object_has_type(objects, awaited,
                        "coroutine_wrapper,async_generator_asend,async_generator_athrow"))
        awaited = object_field(objects, awaited, 0);
    return object_has_type(objects, awaited, GENERATOR_TYPES) ? awaited : 0;
}
