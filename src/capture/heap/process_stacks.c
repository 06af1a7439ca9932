#include "capture/heap/process_stacks.h"

#include "runtimes/python/reading.h"
#include "symbols/agent_frames.h"

enum {
    MAX_STACK_WORDS = 2 * HEAP_MAX_FRAMES + 1 +
                      MAX_PYTHON_ITEMS * (sizeof(struct python_item) / sizeof(uint64_t)),
    END_WORDS = 4,
};

void process_stacks_put(struct process_stacks *stacks, uint32_t number, stack_id stack)
{
    size_t index = number % HEAP_MAX_PROCESS_STACKS;
    vector_extend(&stacks->numbered, index + 1);
    stacks->numbered.items[index] = (struct numbered_stack){number, stack};
}

void spelled_stack_cleanup(struct spelled_stack *spelled)
{
    vector_free(&spelled->parts);
    vector_free(&spelled->frames);
    vector_free(&spelled->reading);
    vector_free(&spelled->walk);
}

// A part that does not follow on from the last comes after a loss.
void spelled_stack_add_part(struct spelled_stack *spelled, const struct agent_record *part)
{
    u64_vector *words = &spelled->parts;
    if (part->value != words->count || words->count + part->count > MAX_STACK_WORDS)
        words->count = 0;
    if (part->value != words->count || !part->count)
        return;
    vector_reserve(words, part->count);
    memcpy(words->items + words->count, part->words, part->count * sizeof *part->words);
    words->count += part->count;
}

bool spelled_stack_end(struct spelled_stack *spelled, const struct agent_record *end)
{
    const uint64_t *words = spelled->parts.items;
    size_t count = spelled->parts.count, known = spelled->frames.count;
    spelled->parts.count = spelled->frames.count = 0;
    if (end->count < END_WORDS)
        return false;
    uint64_t frames = end->words[0], shared = end->words[3], fresh = frames - shared;
    if (!frames || frames > HEAP_MAX_FRAMES || shared > min_u64(frames, known) ||
        (shared ? 2 * fresh != count : 2 * fresh >= count))
        return false;
    spelled->ending = end->words[1] == STACK_WHOLE ? STACK_WHOLE : STACK_CUT_NO_RULE;
    spelled->frames.count = spelled->shared = shared;
    vector_reserve(&spelled->frames, fresh);
    spelled->frames.count = frames;
    // No address may pass for a token.
    struct spelled_frame *frame = spelled->frames.items + frames;
    for (size_t i = 0; i < fresh; i++)
        *--frame = (struct spelled_frame){words[i] & ~WORD_TAG_MASK, words[fresh + i]};
    if (!shared) {
        spelled->reading.count = 0;
        vector_reserve(&spelled->reading, count - 2 * fresh);
        spelled->reading.count = count - 2 * fresh;
        memcpy(spelled->reading.items, words + 2 * fresh, spelled->reading.count * sizeof *words);
    }
    return true;
}

stack_id spelled_stack_extend(struct spelled_stack *spelled, const struct process_stacks *stacks,
                              struct catalog *catalog)
{
    struct spelled_frame *frames = spelled->frames.items;
    stack_id stack = spelled->shared ? frames[spelled->shared - 1].callers : 0;
    for (size_t i = spelled->shared; stack && i < spelled->frames.count; i++) {
        const union map_value *known = map_find(&stacks->inner_frames, frames[i].address);
        stack = frames[i].callers =
            known ? catalog_intern_stack(catalog, stack, (frame_id)known->number) : 0;
    }
    return stack;
}

void spelled_stack_decode(struct spelled_stack *spelled, struct given_walk *walk,
                          struct cursor *reading)
{
    size_t count = spelled->frames.count;
    vector_reserve(&spelled->walk, 2 * count);
    uint64_t *restrict words = spelled->walk.items;
    for (size_t i = 0; i < count; i++) {
        words[i] = spelled->frames.items[count - 1 - i].address;
        words[count + i] = spelled->frames.items[count - 1 - i].stack_pointer;
    }
    *walk = (struct given_walk){words, count, spelled->ending, words + count};
    *reading = cursor_over(spelled->reading.items, spelled->reading.count * sizeof *words);
}

static bool is_frame_of(const struct frame *frame, const address_space *space, uint64_t address)
{
    const struct mapping *mapping = address_space_find(space, address);
    return mapping && !image_is_agent(mapping->image) &&
           frame->offset == address - mapping->start + mapping->file_offset;
}

// Inside the innermost Python frame, what a native frame becomes depends only on its address. Those
// that bring a marker, or are left out, are never learned.
void spelled_stack_learn(struct spelled_stack *spelled, struct process_stacks *stacks,
                         const struct catalog *catalog, const address_space *space, stack_id woven)
{
    size_t run = 0;
    stack_id python = woven;
    for (; catalog_frame(catalog, catalog_stack(catalog, python)->frame)->kind == FRAME_NATIVE &&
           run < spelled->frames.count;
         run++)
        python = catalog_stack(catalog, python)->parent;
    if (!python || run == spelled->frames.count ||
        catalog_frame(catalog, catalog_stack(catalog, python)->frame)->kind != FRAME_PYTHON)
        return;
    struct spelled_frame *frame = &spelled->frames.items[spelled->frames.count - 1];
    for (; woven != python; woven = catalog_stack(catalog, woven)->parent, frame--) {
        frame_id id = catalog_stack(catalog, woven)->frame;
        const union map_value *known = map_find(&stacks->inner_frames, frame->address);
        if (known ? known->number != id
                  : !is_frame_of(catalog_frame(catalog, id), space, frame->address))
            return;
        if (!known)
            map_put(&stacks->inner_frames, frame->address)->number = id;
        frame->callers = woven;
    }
    frame->callers = python;
}

void spelled_stack_forget_ids(struct spelled_stack *spelled)
{
    VECTOR_EACH(frame, &spelled->frames)
        frame->callers = 0;
}
