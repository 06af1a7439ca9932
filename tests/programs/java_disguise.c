// An agent for java -agentpath that makes the JVM claim to be of version 99.
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

static uint64_t exported(const char *name)
{
    return *(const uint64_t *)dlsym(RTLD_DEFAULT, name);
}

int Agent_OnLoad(void *jvm, char *options, void *reserved);

int Agent_OnLoad(void *jvm, char *options, void *reserved)
{
    for (char *entry = *(char **)dlsym(RTLD_DEFAULT, "gHotSpotVMStructs");;
         entry += exported("gHotSpotVMStructEntryArrayStride")) {
        const char *name = *(char **)(entry + exported("gHotSpotVMStructEntryFieldNameOffset"));
        if (!name)
            return 1;
        if (strcmp(name, "_vm_major_version") == 0) {
            **(int **)(entry + exported("gHotSpotVMStructEntryAddressOffset")) = 99;
            return 0;
        }
    }
}
