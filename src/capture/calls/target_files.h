// The files of code that the target has, or for a command, that it will start with.
#pragma once

#include "capture/source.h"

struct target_file {
    struct binary *binary;
    bool is_program;
};

// All zeros is empty.
struct target_files {
    VECTOR(struct target_file) files;
    bool takes_agent;   // the command is linked with glibc's loader, or is a script
    bool may_load_more; // it may load other libraries, or run other programs
};

// A command that cannot be found has no files: running it gives the better error.
void target_files_find(struct target_files *target, const struct capture_settings *settings);
void target_files_cleanup(struct target_files *target);
