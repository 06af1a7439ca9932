#pragma once

#include "cli/command.h"

// Offsets are in struct explain_options.
extern const struct flag explain_flags[];
