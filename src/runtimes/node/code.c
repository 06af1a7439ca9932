#include "runtimes/node/code.h"

#include "base/cursor.h"
#include "runtimes/node/heaps.h"
#include "runtimes/node/machine.h"
#include "runtimes/node/maglev_calls.h"

enum {
    MAX_INLINING = 32,
    MAX_CODE_CANDIDATES = 16,
    CODE_ALIGNMENT = 32,
    SEARCH_BYTES = 4096,

    FEEDBACK_FUNCTION = 24,
    WRAPPER_FUNCTION = 8,
    FIRST_DEOPTIMIZATION_ENTRY = 12, // each is three items, of which the second is its translation
    CODE_START = 40,
    CODE_KIND_MASK = 15,
    INLINING_BYTES = 16,   // a source position, and the index of a literal
    BYTECODE_PREFIXES = 4, // two widths, and the same for a debugger
};

static const struct v8_object *object_at(const struct v8_code_reader *reader, v8_value value)
{
    return v8_memo_object(reader->memo, reader->objects, value);
}

static struct cursor array_at(const struct v8_code_reader *reader, v8_value array)
{
    return v8_memo_bytes(reader->memo, reader->objects, array, V8_ARRAY_HEADER);
}

// An item of an array of values, as a strong reference; 0 if it has none.
static v8_value item_at(const struct v8_code_reader *reader, v8_value array, uint64_t index)
{
    const v8_value weak = 2;
    const struct v8_object *object = object_at(reader, array);
    uint64_t offset = V8_ARRAY_HEADER + V8_WORD * index;
    if (index >= v8_field(object, V8_ARRAY_LENGTH) >> 32)
        return 0;
    return ~weak & (offset < sizeof object->bytes ? v8_field(object, offset)
                                                  : v8_read_field(reader->objects, array, offset));
}

static v8_value bytecode_of(const struct v8_code_reader *reader, v8_value function)
{
    union map_value *known = map_put(&reader->memo->bytecodes, function);
    return known->number = known->number ?: v8_bytecode_of_function(reader->objects, function);
}

static const struct v8_function *function_at(const struct v8_code_reader *reader, v8_value address)
{
    return v8_function_at(reader->memo, reader->scripts, reader->objects, address);
}

// A source position has a count of characters and the number of an inlining, each plus one.
static int64_t script_position(uint64_t source_position)
{
    bool is_of_v8_itself = source_position & 1;
    return is_of_v8_itself ? -1 : (int64_t)(source_position >> 1 & (BIT(30) - 1)) - 1;
}

static uint64_t inlining_number(uint64_t source_position)
{
    return source_position >> 31 & 0xffff;
}

// The table has pairs of steps: in the code, from -1, and in the source.
static uint64_t source_position_at(const struct v8_code_reader *reader, v8_value table,
                                   int64_t offset)
{
    struct cursor in = array_at(reader, table);
    uint64_t position = 0;
    for (int64_t at = -1; cursor_left(&in);) {
        at += (uint32_t)cursor_varint(&in) >> reader->objects->file->layout->position_flag_bits;
        uint64_t step = cursor_varint(&in);
        if (at > offset || in.overrun)
            break;
        position += step >> 1 ^ -(step & 1);
    }
    return position;
}

static int64_t position_in_bytecode(const struct v8_code_reader *reader, v8_value bytecode,
                                    int64_t offset)
{
    v8_value table =
        v8_field(object_at(reader, bytecode), reader->objects->file->layout->bytecode_positions);
    return script_position(source_position_at(reader, table, offset));
}

bool v8_frame_leads_to(const struct v8_objects *objects, const struct v8_frame_words *words,
                       v8_value function)
{
    return function && (v8_function_of_closure(objects, words->closure) == function ||
                        v8_read_field(objects, words->feedback, FEEDBACK_FUNCTION) == function);
}

static v8_value owner_of_bytecode(const struct v8_code_reader *reader,
                                  const struct v8_frame_words *words, v8_value bytecode)
{
    if (!v8_is_object(bytecode))
        return 0;
    const union map_value *known = map_find(&reader->memo->owners, bytecode);
    if (known)
        return known->number;
    v8_value function = v8_function_of_closure(reader->objects, words->closure);
    if (v8_bytecode_of_function(reader->objects, function) != bytecode) {
        function = v8_read_field(reader->objects, words->feedback, FEEDBACK_FUNCTION);
        if (v8_bytecode_of_function(reader->objects, function) != bytecode)
            return 0;
    }
    return map_put(&reader->memo->owners, bytecode)->number = function;
}

static struct v8_code code_of_function(enum v8_tier tier, v8_value address,
                                       const struct v8_function *function)
{
    return (struct v8_code){.tier = tier,
                            .function = address,
                            .script_id = function->script->id,
                            .script_known_ns = function->script->known_ns};
}

static struct v8_code read_unoptimised(const struct v8_code_reader *reader, enum v8_tier tier,
                                       const struct v8_frame_words *words, v8_value bytecode,
                                       int64_t offset)
{
    v8_value owner = owner_of_bytecode(reader, words, bytecode);
    const struct v8_function *function = function_at(reader, owner);
    if (!function || offset >= v8_integer(v8_field(object_at(reader, bytecode), V8_ARRAY_LENGTH)))
        return (struct v8_code){0};
    struct v8_code code = code_of_function(tier, owner, function);
    code.bytecode = bytecode;
    code.token = v8_function_token(function, position_in_bytecode(reader, bytecode, offset),
                                   reader->tokens, 0);
    return code;
}

struct v8_code v8_code_of_bytecode(const struct v8_code_reader *reader,
                                   const struct v8_frame_words *words, int64_t offset)
{
    return read_unoptimised(reader, V8_INTERPRETED, words, words->bytecode, offset);
}

// 0 if it is not known.
static size_t bytecode_size(const struct buffer *sizes, struct cursor *in)
{
    size_t kinds = sizes->count / 3;
    size_t kind = cursor_u8(in);
    size_t width = kind < BYTECODE_PREFIXES ? 1 + kind % 2 : 0;
    if (width)
        kind = cursor_u8(in);
    return kind < kinds && !in->overrun ? sizes->items[width * kinds + kind] : 0;
}

// Baseline code has the size of the machine code of its prologue, and then of each bytecode.
static struct v8_code read_baseline(const struct v8_code_reader *reader,
                                    const struct v8_frame_words *words,
                                    const struct v8_object *object, uint64_t wanted)
{
    struct v8_objects *objects = reader->objects;
    const struct v8_layout *layout = objects->file->layout;
    v8_value bytecode = v8_field(object, layout->code_data);
    if (object_at(reader, bytecode)->type == objects->file->types.interpreter_data)
        bytecode = v8_field(object_at(reader, bytecode), V8_WORD);
    struct cursor steps = array_at(reader, v8_field(object, layout->code_positions));
    struct cursor in = v8_memo_bytes(reader->memo, objects, bytecode, layout->bytecode_header);
    const uint8_t *first = in.at;

    const int64_t unknown = -2; // before every entry of a table of positions
    int64_t offset = -1;
    for (uint64_t end = cursor_varint(&steps); end <= wanted; end += cursor_varint(&steps)) {
        offset = in.at - first;
        size_t size = bytecode_size(&objects->file->bytecode_sizes, &in);
        if (!size || !cursor_left(&steps)) {
            offset = unknown;
            break;
        }
        cursor_bytes(&in, size - 1);
    }
    struct v8_code code = read_unoptimised(reader, V8_BASELINE, words, bytecode, offset);
    code.in_baseline_prologue = offset == -1;
    return code;
}

static v8_value unwrapped(const struct v8_code_reader *reader, v8_value function)
{
    uint32_t wrapper = reader->objects->file->types.function_wrapper;
    const struct v8_object *object = object_at(reader, wrapper ? function : 0);
    return object->type == wrapper ? v8_field(object, WRAPPER_FUNCTION) : function;
}

// 0 unless a call that may run JavaScript ends just after `offset`.
static frame_token token_of_maglev_call(const struct v8_code_reader *reader,
                                        const struct v8_object *object, uint64_t offset)
{
    struct v8_objects *objects = reader->objects;
    const struct v8_layout *layout = objects->file->layout;
    uint64_t safepoints =
        v8_field(object, CODE_START) + (uint32_t)v8_field(object, layout->code_size);
    uint8_t header[V8_SAFEPOINTS_HEADER] = {0};
    target_read(objects->memory, safepoints, header, sizeof header);
    SCOPED(buffer) struct buffer bytes = {0};
    vector_extend(&bytes, v8_safepoints_size(cursor_over(header, sizeof header)));
    if (!bytes.count || !target_read(objects->memory, safepoints, bytes.items, bytes.count))
        return 0;
    int64_t entry = v8_safepoints_find(cursor_over(bytes.items, bytes.count), offset + 1);
    if (entry < 0)
        return 0;

    v8_value data = v8_field(object, layout->code_data);
    v8_value start = item_at(reader, data, FIRST_DEOPTIMIZATION_ENTRY + 3 * (uint64_t)entry + 1);
    struct cursor translations =
        array_at(reader, v8_field(object_at(reader, data), V8_ARRAY_HEADER));
    struct v8_call_frame frames[MAX_INLINING];
    size_t count = v8_translation_read(translations, start >> 32, frames, COUNT_OF(frames));
    v8_value literals =
        v8_field(object_at(reader, data), V8_ARRAY_HEADER + V8_WORD * layout->literals_index);
    frame_token token = 0;
    for (size_t i = 0; i < count; i++) {
        v8_value address = unwrapped(reader, item_at(reader, literals, frames[i].literal));
        const struct v8_function *function = function_at(reader, address);
        if (!function)
            return 0;
        int64_t position =
            position_in_bytecode(reader, bytecode_of(reader, address), frames[i].bytecode_offset);
        token = v8_function_token(function, position, reader->tokens, token);
    }
    return token;
}

// Each inlining has the source position of its call, which may be in another inlining.
static struct v8_code read_optimised(const struct v8_code_reader *reader,
                                     const struct v8_object *object, uint64_t offset)
{
    struct v8_objects *objects = reader->objects;
    const struct v8_layout *layout = objects->file->layout;
    const struct v8_object *data = object_at(reader, v8_field(object, layout->code_data));
    if (v8_integer(v8_field(data, V8_ARRAY_LENGTH)) <= (int32_t)layout->function_index + 1)
        return (struct v8_code){0};
    v8_value literals = v8_field(data, V8_ARRAY_HEADER + V8_WORD * layout->literals_index);
    size_t function_field = V8_ARRAY_HEADER + V8_WORD * layout->function_index;
    v8_value outermost = unwrapped(reader, v8_field(data, function_field));
    const struct v8_function *function = function_at(reader, outermost);
    if (!function)
        return (struct v8_code){0};

    struct {
        const struct v8_function *function;
        int64_t position;
    } inlined[MAX_INLINING];
    size_t depth = 0;
    uint64_t position =
        source_position_at(reader, v8_field(object, layout->code_positions), (int64_t)offset);
    for (; inlining_number(position); depth++) {
        struct cursor in = array_at(reader, v8_field(data, function_field + V8_WORD));
        cursor_bytes(&in, INLINING_BYTES * (inlining_number(position) - 1));
        uint64_t call = cursor_u64(&in);
        uint32_t literal = cursor_u32(&in); // none if the function was inlined into itself
        if (in.overrun || depth == MAX_INLINING)
            return (struct v8_code){0};
        inlined[depth].position = script_position(position);
        inlined[depth].function =
            literal == UINT32_MAX
                ? function
                : function_at(reader, unwrapped(reader, item_at(reader, literals, literal)));
        if (!inlined[depth].function)
            return (struct v8_code){0};
        position = call;
    }
    struct v8_code code = code_of_function(V8_OPTIMISED, outermost, function);
    code.token = v8_function_token(function, script_position(position), reader->tokens, 0);
    while (depth--)
        code.token = v8_function_token(inlined[depth].function, inlined[depth].position,
                                       reader->tokens, code.token);
    return code;
}

// Machine code follows a header that points to a Code object, which points back to it.
static struct v8_code_extent find_nearest_code(struct v8_objects *objects, uint64_t address)
{
    const struct v8_layout *layout = objects->file->layout;
    uint64_t page = address & -V8_PAGE_BYTES;
    size_t candidates = 0;
    for (uint64_t end = address & -(uint64_t)CODE_ALIGNMENT; end > page;) {
        uint64_t words[SEARCH_BYTES / V8_WORD];
        uint64_t low = (end - 1) & -(uint64_t)SEARCH_BYTES;
        if (!target_read(objects->memory, low, words, end - low))
            break;
        for (; end > low; end -= CODE_ALIGNMENT) {
            const uint64_t *stream = words + (end - layout->stream_header - low) / V8_WORD;
            if (!v8_is_object(stream[0]) || !v8_is_object(stream[1]))
                continue;
            struct v8_object code = v8_object_read(objects, stream[1]);
            if (code.type == objects->file->types.code && v8_field(&code, CODE_START) == end)
                return (struct v8_code_extent){
                    end, end + (uint32_t)v8_field(&code, layout->code_size), stream[1]};
            if (code.type != V8_NO_TYPE && ++candidates == MAX_CODE_CANDIDATES)
                return (struct v8_code_extent){0};
        }
    }
    return (struct v8_code_extent){0};
}

struct v8_code v8_code_at(const struct v8_code_reader *reader, const struct v8_frame_words *words,
                          uint64_t address, bool is_interrupted)
{
    struct v8_objects *objects = reader->objects;
    const struct v8_layout *layout = objects->file->layout;
    struct v8_code_extent extent = v8_memo_find_extent(reader->memo, address);
    if (!extent.code) {
        extent = find_nearest_code(objects, address);
        if (address >= extent.end)
            return (struct v8_code){0};
        v8_memo_add_extent(reader->memo, extent);
    }
    const struct v8_object *object = object_at(reader, extent.code);
    if (object->type != objects->file->types.code)
        return (struct v8_code){0};
    uint64_t offset = address - extent.start;
    uint64_t kind = v8_field(object, layout->code_flags) & CODE_KIND_MASK;
    uint32_t baseline = objects->file->types.baseline_kind;
    if (kind == baseline)
        return read_baseline(reader, words, object, offset);
    if (kind != baseline + 1 && kind != baseline + 2)
        return (struct v8_code){V8_STUB};
    struct v8_code code = read_optimised(reader, object, offset);
    if (is_interrupted)
        code.lacks_frame = v8_optimised_code_lacks_frame(objects->memory, extent.start, address);
    else if (code.tier && kind == baseline + 1 && layout->has_maglev_calls)
        code.token = token_of_maglev_call(reader, object, offset) ?: code.token;
    return code;
}
