// For code inside a target that walks stacks: the calls agent, if it is loaded, puts the address of
// a stub in place of each traced call's return address.
#pragma once

#include <string.h>

#include "model/call_wire.h"

extern const uint8_t sonde_return_stubs[] __attribute__((weak, visibility("default")));

// Fits `restore_return` of struct walker.
static inline uint64_t return_stub_resolve(void *context, uint64_t address, uint64_t sp)
{
    uint64_t offset = address - (uintptr_t)sonde_return_stubs;
    if (LIKELY(offset >= (uint64_t)RETURN_STUB_COUNT * RETURN_STUB_BYTES || !sonde_return_stubs))
        return address;
    // The instruction before a stub's last one pushes the real address.
    const uint8_t *last =
        sonde_return_stubs + offset - offset % RETURN_STUB_BYTES + RETURN_STUB_LAST;
    int32_t distance;
    __builtin_memcpy(&distance, last - sizeof distance, sizeof distance);
    __builtin_memcpy(&address, last + distance, sizeof address);
    return address;
}
