// The commands and flags of a shared store.
#pragma once

#include "cli/command.h"

extern const struct command command_push;
extern const struct command command_fleet;

// Offsets are in struct continuous_settings.
extern const struct flag continuous_flags[];

#define FLEET_STORE_FLAG(offset)                                                         \
    {                                                                                    \
        "store", 0, FLAG_TEXT, offset, "URL",                                            \
            "the ClickHouse store, as in http://host:8123/sonde (default: $SONDE_STORE)" \
    }
