// The registers that unwinding needs, as they are at this very place.
#pragma once

#include "unwind/frame_state.h"

// The frame is that of the caller, just after this call.
void own_registers_read(uint64_t values[REGISTER_COUNT]);
