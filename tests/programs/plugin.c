// A library whose one function is named when it is built.
#include "work.h"

#ifndef NAME
#define NAME plugin_work
#endif

static SEPARATE void NAME(long milliseconds)
{
    BURN(milliseconds);
}

void run(long milliseconds)
{
    NAME(milliseconds);
    AFTER_CALL();
}
