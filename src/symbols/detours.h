// Where a tracer sends a process's threads through code of its own, what the stack would be
// without.
#pragma once

#include "unwind/frame_state.h"

struct detours {
    // Gives `address` itself unless it stands for another return address.
    uint64_t (*real_return)(const struct detours *detours, uint32_t pid, uint64_t address);
    // Corrects the pc and stack pointer of a thread that was stopped in a detour.
    void (*real_place)(const struct detours *detours, uint32_t pid, struct registers *registers);
};
