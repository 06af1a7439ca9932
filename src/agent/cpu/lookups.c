// A program that looks a function up in the C library itself, as Python's ctypes does, would get
// past the agent. It could then install a seccomp filter that the agent knows nothing of, and be
// killed for the next sample. So it is given the agent's function, as if it had been linked.
//
// These definitions have glibc's versions and no default one, so musl's loader passes over them.
#include <dlfcn.h>
#include <string.h>

#include "agent/cpu/sampler.h"

#ifdef __x86_64__
#define FIRST_VERSION "GLIBC_2.2.5"
#else
#define FIRST_VERSION "GLIBC_2.17"
#endif

#pragma weak dlvsym

typedef void *lookup_function(void *library, const char *name);
EXPORTED lookup_function sonde_dlsym, sonde_dlsym_2_34;
__asm__(".symver sonde_dlsym, dlsym@" FIRST_VERSION);
__asm__(".symver sonde_dlsym_2_34, dlsym@GLIBC_2.34");

static lookup_function *next_dlsym;

static bool is_watched(const char *name)
{
    return strcmp(name, "prctl") == 0 || strcmp(name, "syscall") == 0 ||
           strcmp(name, "sigaltstack") == 0;
}

__attribute__((noinline)) static void *look_up_watched(void *library, const char *name)
{
    void *found = next_dlsym(library, name);
    Dl_info place;
    return found && dladdr(found, &place) && strstr(place.dli_fname, "/libc.so")
               ? next_dlsym(RTLD_DEFAULT, name)
               : found;
}

// The loader searches from its caller's place, so the call is passed on with a jump.
void *sonde_dlsym(void *library, const char *name)
{
    if (!next_dlsym)
        next_dlsym = (lookup_function *)dlvsym(RTLD_NEXT, "dlsym", FIRST_VERSION);
    if (library != RTLD_NEXT && library != RTLD_DEFAULT && sampler_is_on() && is_watched(name))
        return look_up_watched(library, name);
    return next_dlsym(library, name);
}

void *sonde_dlsym_2_34(void *library, const char *name)
{
    return sonde_dlsym(library, name);
}
