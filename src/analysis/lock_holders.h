// Charges the time that threads waited for a lock to the lines that held it. The holder's own
// samples and waits say where it was, so each wait is shared among those that fall within it.
#pragma once

#include "analysis/analysis.h"

// clang-format off
#define LOCK_HOLDERS_TABLE(flags)                                           \
    {"holders", "Who held a lock while others waited for it", (const struct column[]){ \
        {"lock", COLUMN_TEXT, COLUMN_KEY},                                  \
        {"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},               \
        {"file", COLUMN_TEXT, COLUMN_KEY | COLUMN_DETAIL},                  \
        {"line", COLUMN_ID, COLUMN_KEY},                                    \
        {"caused_ns", COLUMN_NS, COLUMN_MEASURE}, LANGUAGE_DETAIL_COLUMN, {0}}, flags}
// clang-format on

// Reads the recording again. The filters choose the waits; any thread may be their holder.
void lock_holders_write(const struct analysis_context *context, struct table_sink *sink);
