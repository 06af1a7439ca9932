#include "agent/heap/memo.h"

#include <string.h>

enum {
    MAX_CHECKS = 254,
    MAX_STACK_WORDS = sizeof(struct memo_stack) / sizeof(uint64_t) + MAX_CHECKS + 2,
};

void memo_forget(struct memo *memo)
{
    if (memo->count)
        memset(memo->links, 0, sizeof memo->links);
    memo->count = memo->used_words = 0;
}

uint32_t memo_add(struct memo *memo, enum heap_function function, const struct caller *caller,
                  struct stack_proof proof)
{
    if (proof.count > MAX_CHECKS || (proof.needs_fp && !caller->fp))
        return 0;
    if (memo->count == HEAP_MAX_STACK_NUMBER || memo->used_words > MEMO_WORDS - MAX_STACK_WORDS) {
        memo_forget(memo);
        return 0;
    }
    struct memo_stack *stack = (struct memo_stack *)&memo->words[memo->used_words];
    uint64_t *check = stack->checks;
    for (const struct stack_check *read = proof.checks + proof.count; read-- > proof.checks;) {
        uint64_t offset = (uintptr_t)read->slot - caller->sp;
        if (offset % sizeof(uint64_t) || offset / sizeof(uint64_t) >= BIT(MEMO_OFFSET_BITS))
            return 0;
        *check++ = read->value << MEMO_OFFSET_BITS | offset / sizeof(uint64_t);
    }
    *check++ = 0;
    *check++ = BIT(MEMO_OFFSET_BITS);
    stack->leaf = memo_leaf(function, caller);
    stack->sp = caller->sp;
    stack->fp = proof.needs_fp ? caller->fp : 0;
    stack->check_count = (uint32_t)proof.count;
    *memo->vacancy = memo->used_words + 1;
    memo->used_words = (uint32_t)(check - memo->words);
    return stack->number = ++memo->count;
}
