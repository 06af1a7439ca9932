// Tells the recorder where the C library leaves calls without returning from them.
#include <signal.h>
#include <ucontext.h>

#include "agent/calls/agent.h"
#include "agent/calls/return_stubs.h"

// glibc keeps the stack pointer in a jmp_buf's seventh word, scrambled with the thread's guard.
static uint64_t jump_target(const uint64_t *buffer)
{
    uint64_t guard;
    __asm__("mov %%fs:0x30, %0" : "=r"(guard));
    return (buffer[6] >> 17 | buffer[6] << 47) ^ guard;
}

static void switch_to(const uint64_t *slot, const ucontext_t *context)
{
    uint64_t next = (uint64_t)context->uc_mcontext.gregs[REG_RSP] - 8;
    record_write(TAG_SWITCH, (uintptr_t)slot / 8, &next, 1);
}

void landmark_pass(enum site_role role, uint64_t *slot, const uint64_t *arguments)
{
    const void *const *pointers = (const void *const *)arguments;
    const stack_t *stack = pointers[0];
    uint64_t real = return_stub_resolve(NULL, *slot, 0);
    if (role == ROLE_LOADER) {
        modules_update();
    } else if (role == ROLE_CATCH) {
        record_write(TAG_LAND, (uintptr_t)slot / 8, NULL, 0);
    } else if (role == ROLE_LONG_JUMP) {
        record_abandon();
        record_write(TAG_LAND, jump_target(pointers[0]) / 8 - 1, NULL, 0);
    } else if (role == ROLE_SWAP_CONTEXT && pointers[1]) {
        switch_to(slot, pointers[1]);
    } else if (role == ROLE_SET_CONTEXT && pointers[0]) {
        switch_to(NULL, pointers[0]);
    } else if (role == ROLE_SIGNAL_STACK && stack) {
        size_t size = stack->ss_flags & SS_DISABLE ? 0 : stack->ss_size;
        record_write(TAG_SIGNAL_STACK, 0, (const uint64_t[]){(uintptr_t)stack->ss_sp, size}, 2);
    } else if (role == ROLE_REAL_RETURN && real != *slot) {
        record_write(TAG_LAND, (uintptr_t)slot / 8, NULL, 0);
        *slot = real;
    }
}
