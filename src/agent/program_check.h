// Whether a program that is about to be started would load this agent. These functions may run in
// the child of a vfork(), so they use nothing but a little stack. They may change errno.
#pragma once

#include <stdbool.h>

enum agent_fit {
    AGENT_FITS,    // or nothing is known against it
    AGENT_IGNORED, // a static or set-uid program takes no notice of LD_PRELOAD
    AGENT_HARMS,   // its loader would complain, or a filter or a limit might end it for the agent
};

// An agent may define this, to stay out of programs by the names of their files as if it would harm
// them. For a script, the name is its interpreter's.
__attribute__((weak, visibility("hidden"))) bool program_is_unwanted(const char *name);

// As execveat() finds the program. With `searches`, a name is looked for in PATH.
enum agent_fit program_check(const char *library, int folder_fd, const char *path, bool searches);
