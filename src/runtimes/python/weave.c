// Puts Python's frames in their places among the native ones. An entry to the interpreter leaves
// something on the C stack, which lies within exactly one native frame, so that takes no symbols.
// 3.9 leaves nothing, but has a native frame for each of Python's, and those are counted.
#include "base/text.h"
#include "model/python_names.h"
#include "runtimes/python/python.h"

// The frames of the C library that start a program, and a thread.
enum {
    PROGRAM_START_FRAMES = 3,
    THREAD_START_FRAMES = 2
};

struct weaving {
    struct python *python;
    const struct python_build *build;
    const struct python_reading *reading;
    const struct walk_trace *trace;
    bool is_cut;   // the native walk
    size_t copied; // native frames so far
    size_t woven;  // items so far
    size_t frames; // Python's, so far
};

static bool is_in(const struct python *python, struct address_range range, uint64_t word)
{
    return address_range_has(range, (word & ~WORD_IS_HIDDEN) - python->runtime.bias);
}

bool python_is_in_walk(const struct python *python, const struct walk_trace *trace)
{
    const struct python_build *build = python->runtime.file;
    size_t at = 0;
    while (at < trace->count && !is_in(python, build->code, trace->addresses[at]))
        at++;
    return at < trace->count;
}

// For a frame that is not on the native stack.
static inline void add_word(struct python *python, uint64_t word)
{
    vector_push(&python->words, word);
    vector_push(&python->stack_pointers, 0);
}

static void add_marker(struct python *python, const char *name)
{
    add_word(python, token_table_marker(python->runtime.tokens, name));
}

static void copy_native_frames(struct weaving *weaving, size_t end)
{
    struct python *python = weaving->python;
    const struct python_build *build = weaving->build;
    if (end <= weaving->copied)
        return;
    // Each may have a marker.
    vector_reserve(&python->words, 2 * (end - weaving->copied));
    vector_reserve(&python->stack_pointers, 2 * (end - weaving->copied));
    uint64_t *restrict words = python->words.items;
    uint64_t *restrict stack_pointers = python->stack_pointers.items;
    size_t count = python->words.count;
    for (size_t i = weaving->copied; i < end; i++) {
        uint64_t word = weaving->trace->addresses[i];
        if (UNLIKELY(is_in(python, build->collection[0], word) ||
                     is_in(python, build->collection[1], word))) {
            words[count] = token_table_marker(python->runtime.tokens, PYTHON_COLLECTION_MARKER);
            stack_pointers[count++] = 0;
        }
        words[count] = is_in(python, build->code, word) ? word | WORD_IS_HIDDEN : word;
        stack_pointers[count++] = weaving->trace->stack_pointers[i];
    }
    python->words.count = python->stack_pointers.count = count;
    weaving->copied = end;
}

static bool add_python_frames(struct weaving *weaving, size_t end)
{
    struct python *python = weaving->python;
    for (; weaving->woven < end; weaving->woven++) {
        const struct python_item *item = &weaving->reading->items.items[weaving->woven];
        frame_token token = 0;
        if (item->code && !python_token(python, item, &token))
            return false;
        if (token)
            add_word(python, token);
        weaving->frames += token != 0;
    }
    return true;
}

// The native frame that `address` lies in, from those not yet copied; or the count of them all.
static size_t find_holder(const struct weaving *weaving, uint64_t address)
{
    const uint64_t *stack_pointers = weaving->trace->stack_pointers;
    for (size_t i = weaving->copied; i + 1 < weaving->trace->count; i++) {
        if (address >= stack_pointers[i] && address < stack_pointers[i + 1])
            return i;
    }
    return weaving->trace->count;
}

static bool weave_by_entries(struct weaving *weaving)
{
    const struct walk_trace *trace = weaving->trace;
    const python_items *items = &weaving->reading->items;
    for (size_t i = 0; i < items->count; i++) {
        if (items->items[i].code)
            continue;
        if (weaving->woven == i) {
            weaving->woven++; // it has run nothing yet
            continue;
        }
        size_t holder = find_holder(weaving, items->items[i].address);
        if (holder == trace->count)
            return weaving->is_cut &&
                   items->items[i].address >= trace->stack_pointers[trace->count - 1];
        if (!is_in(weaving->python, weaving->build->code, trace->addresses[holder]) &&
            !weaving->build->is_in_program)
            return false;
        copy_native_frames(weaving, holder);
        if (!add_python_frames(weaving, i + 1))
            return false;
        copy_native_frames(weaving, holder + 1);
    }
    return true;
}

// In a stripped file, the cold part of the evaluating function is known only by its frame's size.
static bool is_evaluation(const struct weaving *weaving, size_t index, bool by_size)
{
    struct python *python = weaving->python;
    const struct walk_trace *trace = weaving->trace;
    uint64_t size = index + 1 < trace->count
                        ? trace->stack_pointers[index + 1] - trace->stack_pointers[index]
                        : 0;
    if (is_in(python, weaving->build->evaluation[0], trace->addresses[index])) {
        python->evaluation_bytes = max_u64(python->evaluation_bytes, size);
        return true;
    }
    return is_in(python, weaving->build->evaluation[1], trace->addresses[index]) ||
           (by_size && size && size == python->evaluation_bytes &&
            is_in(python, weaving->build->code, trace->addresses[index]));
}

size_t python_next_evaluation(struct python *python, const struct walk_trace *trace, size_t index)
{
    const struct weaving weaving = {python, python->runtime.file, .trace = trace};
    while (index < trace->count &&
           !is_evaluation(&weaving, index, !weaving.build->evaluation[1].end))
        index++;
    return index;
}

static size_t count_evaluations(const struct weaving *weaving, bool by_size)
{
    size_t count = 0;
    for (size_t i = 0; i < weaving->trace->count; i++)
        count += is_evaluation(weaving, i, by_size);
    return count;
}

static bool weave_by_counting(struct weaving *weaving)
{
    size_t wanted = weaving->reading->items.count;
    bool is_partial = weaving->is_cut || weaving->reading->flags & PYTHON_READING_IS_CUT;
    size_t count = count_evaluations(weaving, false);
    bool by_size = count < wanted && !weaving->build->evaluation[1].end;
    count = by_size ? count_evaluations(weaving, true) : count;
    // The innermost may have yet to set its frame, or have given it up.
    size_t spare = !is_partial && count == wanted + 1;
    if (!is_partial && count != wanted + spare)
        return false;
    for (size_t i = 0; i < weaving->trace->count && weaving->woven < wanted; i++) {
        if (!is_evaluation(weaving, i, by_size) || (spare && spare--))
            continue;
        copy_native_frames(weaving, i);
        if (!add_python_frames(weaving, weaving->woven + 1))
            return false;
    }
    return true;
}

static void move_last_to(u64_vector *values, size_t place)
{
    uint64_t last = values->items[values->count - 1];
    memmove(values->items + place + 1, values->items + place,
            (values->count - 1 - place) * sizeof last);
    values->items[place] = last;
}

// Where the collector's function is not known, it is inside the innermost Python frame, unless it
// has called a finalizer.
static void mark_collection(struct python *python)
{
    size_t place = SIZE_MAX;
    for (size_t i = 0; i < python->words.count; i++) {
        uint64_t word = python->words.items[i];
        if (!word_is_token(word))
            continue;
        if (text_ends_with(token_table_get(python->runtime.tokens, word).function, "__del__"))
            place = i + 1;
        else if (place == SIZE_MAX)
            place = i;
    }
    if (!place || place == SIZE_MAX)
        return;
    add_marker(python, PYTHON_COLLECTION_MARKER);
    move_last_to(&python->words, place);
    move_last_to(&python->stack_pointers, place);
}

// If the interpreter comes right after them, the C library's frames say nothing.
static void hide_start(struct python *python)
{
    const struct target_memory *memory = &python->runtime.memory;
    size_t most = memory->tid == memory->pid ? PROGRAM_START_FRAMES : THREAD_START_FRAMES;
    uint64_t *words = python->words.items;
    for (size_t count = min_u64(most, python->words.count - 1); count; count--) {
        size_t first = python->words.count - count;
        if (!word_is_hidden(words[first - 1]))
            continue;
        for (size_t i = first; i < python->words.count; i++)
            words[i] |= word_is_token(words[i]) ? 0 : WORD_IS_HIDDEN;
        return;
    }
}

// For a thread that runs no Python. If nothing else has called the interpreter, one frame stands
// for it.
static bool weave_no_frames(struct weaving *weaving)
{
    struct python *python = weaving->python;
    if (!(weaving->reading->flags & PYTHON_READING_OF_ALLOCATION) || weaving->is_cut ||
        count_evaluations(weaving, false))
        return false;
    hide_start(python);
    struct source_frame frame = {FRAME_PYTHON, FRAME_NAME_INTERPRETER};
    if (word_is_hidden(python->words.items[python->words.count - 1]))
        add_word(python, token_table_add(python->runtime.tokens, 0, &frame));
    return python->words.count <= weaving->trace->capacity;
}

// Among the interpreter's own frames, the marker is hidden with them.
static void mark_cut(struct python *python)
{
    struct source_frame marker = {FRAME_SYNTHETIC, FRAME_NAME_CUT};
    if (word_is_hidden(python->words.items[python->words.count - 1]))
        marker.flags = FRAME_OF_INTERPRETER;
    add_word(python, token_table_add(python->runtime.tokens, 0, &marker));
}

static bool weave(struct weaving *weaving)
{
    struct python *python = weaving->python;
    const struct python_reading *reading = weaving->reading;
    python->words.count = python->stack_pointers.count = 0;
    if (!weaving->trace->count || reading->flags & PYTHON_READING_IS_BROKEN ||
        !(python->layout.minor == 9 ? weave_by_counting(weaving) : weave_by_entries(weaving)))
        return false;
    bool is_cut = reading->flags & PYTHON_READING_IS_CUT;
    // What is left of a reading that is cut belongs to an entry that it does not reach.
    if (is_cut && python->layout.minor > 9) {
        size_t next = weaving->copied;
        while (next < weaving->trace->count && !is_evaluation(weaving, next, false))
            next++;
        copy_native_frames(weaving, next);
    } else if (!is_cut) {
        copy_native_frames(weaving, weaving->trace->count);
    }
    if (weaving->is_cut && python->words.count)
        mark_cut(python);
    if (!add_python_frames(weaving, reading->items.count))
        return false;
    if (!weaving->frames)
        return !is_cut && weave_no_frames(weaving);
    if (reading->flags & PYTHON_READING_COLLECTS && !weaving->build->collection[0].end)
        mark_collection(python);
    if (!weaving->is_cut && !is_cut)
        hide_start(python);
    return python->words.count <= weaving->trace->capacity;
}

void python_weave(struct python *python, const struct python_reading *reading,
                  struct runtime_walk *walk)
{
    struct walk_trace *trace = walk->trace;
    const struct python_build *build = python->runtime.file;
    struct weaving weaving = {python, build, reading, trace,
                              walk->ending == STACK_CUT_DEPTH || walk->ending == STACK_CUT_NO_RULE};
    if (reading && weave(&weaving)) {
        trace->count = python->words.count;
        memcpy(trace->addresses, python->words.items, trace->count * sizeof(uint64_t));
        memcpy(trace->stack_pointers, python->stack_pointers.items,
               trace->count * sizeof(uint64_t));
        walk->has_root = !(reading->flags & PYTHON_READING_IS_CUT);
        if (!walk->has_root)
            walk->ending = STACK_CUT_DEPTH;
        else if (!weaving.is_cut && reading->flags & PYTHON_READING_IS_LATE)
            walk->ending = STACK_READ_LATE;
    } else if (count_evaluations(&weaving, false) && trace->count < trace->capacity) {
        walk_trace_add(trace, token_table_marker(python->runtime.tokens, PYTHON_UNREAD_MARKER), 0);
        walk->ending = STACK_UNREAD;
    }
}
