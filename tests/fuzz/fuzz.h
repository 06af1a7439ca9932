// The entry point that libFuzzer calls.
#pragma once

#include <assert.h>

#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
