// Tells of libraries that will find the C library's allocator before ours.
//
// The loader searches by its caller's paths, so these must pass the call on with a jump.
#include <dlfcn.h>

#include "agent/heap/next.h"
#include "agent/heap/record_allocation.h"

EXPORTED void *dlopen(const char *path, int mode)
{
    if (path && (mode & RTLD_DEEPBIND) && !(mode & RTLD_NOLOAD))
        recording_tell(HEAP_BYPASSED);
    return NEXT(dlopen)(path, mode);
}

EXPORTED void *dlmopen(Lmid_t space, const char *path, int mode)
{
    if (path && (space != LM_ID_BASE || (mode & RTLD_DEEPBIND)) && !(mode & RTLD_NOLOAD))
        recording_tell(HEAP_BYPASSED);
    return NEXT(dlmopen)(space, path, mode);
}
