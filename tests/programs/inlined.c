// All its time is in innermost(), three levels of inlining below holder().
#include "work.h"

#define INLINED static inline __attribute__((always_inline))

INLINED void innermost(void)
{
    BURN(250); // the hot line
}

INLINED void middle(void)
{
    innermost();
}

INLINED void outermost(void)
{
    middle();
}

static SEPARATE void holder(void)
{
    outermost(); // the calling line
}

int main(void)
{
    holder();
    return 0;
}
