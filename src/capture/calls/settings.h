// What the user asked of --calls, --usdt and --at.
#pragma once

#include "base/vector.h"

struct call_settings {
    text_vector patterns;
    text_vector excluded;
    text_vector every;          // "N" or "PATTERN=N"
    text_vector size_arguments; // "PATTERN=N"
    uint64_t min_ns;
    uint64_t depth;  // 0 for no limit
    double budget;   // the share of the time that hooks may take; 0 for no limit
    bool by_uprobes; // even where the agent could be used
    text_vector static_probes;
    text_vector lines; // "FILE:LINE"
};

struct source_type;
extern const struct source_type source_calls;
extern const struct source_type source_marks;
