// How a file throws exceptions. nongnu's libunwind lands one by writing where it found the return
// address, and a stub's is not in the stack, so a program that throws with it cannot be patched.
#pragma once

#include "capture/calls/code_file.h"

enum thrower {
    THROWER_HARMLESS, // it throws nothing, or has another unwinder inside it
    THROWER_SHARED,   // with whichever unwinder the loader finds
    THROWER_NONGNU,   // that unwinder is inside it
};

enum thrower thrower_of(struct code_file *file);
