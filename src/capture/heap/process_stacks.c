#include "capture/heap/process_stacks.h"

#include "runtimes/python/reading.h"

enum {
    MAX_STACK_WORDS = 2 * HEAP_MAX_FRAMES + 1 +
                      MAX_PYTHON_ITEMS * (sizeof(struct python_item) / sizeof(uint64_t)),
    END_WORDS = 3,
};

void process_stacks_put(struct process_stacks *stacks, uint32_t number, stack_id stack)
{
    size_t index = number % HEAP_MAX_PROCESS_STACKS;
    vector_extend(&stacks->numbered, index + 1);
    stacks->numbered.items[index] = (struct numbered_stack){number, stack};
}

// A part that does not follow on from the last comes after a loss.
void process_stack_add_part(u64_vector *words, const struct agent_record *part)
{
    if (part->value != words->count || words->count + part->count > MAX_STACK_WORDS)
        words->count = 0;
    if (part->value != words->count || !part->count)
        return;
    vector_reserve(words, part->count);
    memcpy(words->items + words->count, part->words, part->count * sizeof *part->words);
    words->count += part->count;
}

bool process_stack_decode(u64_vector *words, const struct agent_record *end,
                          struct given_walk *walk, struct cursor *reading)
{
    size_t count = words->count;
    words->count = 0;
    uint64_t frames = end->count >= END_WORDS ? end->words[0] : 0;
    if (!frames || frames > HEAP_MAX_FRAMES || 2 * frames >= count)
        return false;
    // No address may pass for a token.
    for (uint64_t *word = words->items, *last = word + frames; word < last; word++)
        *word &= ~WORD_TAG_MASK;
    uint64_t ending = end->words[1];
    *walk = (struct given_walk){
        .addresses = words->items,
        .count = frames,
        .ending = ending == STACK_WHOLE ? STACK_WHOLE : STACK_CUT_NO_RULE,
        .stack_pointers = words->items + frames,
    };
    *reading = cursor_over(words->items + 2 * frames, (count - 2 * frames) * sizeof *words->items);
    return true;
}
