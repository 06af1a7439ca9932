// The launcher's own process, and what passes between it and sonde.
#pragma once

#include "history/launcher.h"

// Files in the scratch folder.
#define OUTPUT_FILE "output"
#define ERRORS_FILE "errors"
#define SERVER_FILE "server"

enum order_kind {
    ORDER_RUN,
    ORDER_START_SERVER,
    ORDER_STOP_SERVER,
    ORDER_CANCEL, // has no answer of its own
};

struct order {
    enum order_kind kind;
    struct launch_settings settings;
    // The command, the folder and each variable, with their NULs; then an empty string.
    char text[MAX_LAUNCH_TEXT_BYTES];
};

struct answer {
    int start_errno;
    int wait_status;
    bool timed_out;
    bool server_ended;
    struct run_cost cost;
};

// Carries out orders until the channel closes, then cleans up.
_Noreturn void launcher_serve(int channel, const char *scratch);
