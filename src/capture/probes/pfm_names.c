#include "capture/probes/pfm_names.h"

#if SONDE_HAS_PFM

#include <dlfcn.h>
#include <perfmon/pfmlib_perf_event.h>

#define FUNCTIONS(X)           \
    X(pfm_initialize)          \
    X(pfm_strerror)            \
    X(pfm_get_pmu_info)        \
    X(pfm_get_event_next)      \
    X(pfm_get_event_info)      \
    X(pfm_get_event_attr_info) \
    X(pfm_get_os_event_encoding)
#define DECLARE(name) __typeof__(name) *(name);
#define LOAD(name) found &= (names->name = dlsym(library, #name)) != NULL;

struct pfm_names {
    FUNCTIONS(DECLARE)
    pfm_pmu_info_t cpu;
};

// The architectural events of x86 are a PMU of their own, which any such CPU has.
static bool find_cpu(struct pfm_names *names)
{
    for (int pmu = PFM_PMU_NONE; pmu < PFM_PMU_MAX; pmu++) {
        pfm_pmu_info_t info = {.size = sizeof info};
        if (names->pfm_get_pmu_info((pfm_pmu_t)pmu, &info) == PFM_SUCCESS && info.is_present &&
            info.type == PFM_PMU_TYPE_CORE && info.nevents > names->cpu.nevents)
            names->cpu = info;
    }
    return names->cpu.name;
}

struct error *pfm_names_open(struct pfm_names **result)
{
    SCOPED(pfm_names) struct pfm_names *names = NEW(struct pfm_names);
    void *library = dlopen("libpfm.so.4", RTLD_NOW | RTLD_LOCAL);
    bool found = library;
    if (library) {
        FUNCTIONS(LOAD)
    }
    if (!found)
        return error_new("the CPU's own counter names need the package libpfm4");
    if (names->pfm_initialize() != PFM_SUCCESS || !find_cpu(names))
        return error_new("libpfm4 does not know this CPU; use generic names such as cycles, or raw "
                         "codes such as r01c2");
    *result = MOVE(names);
    return NULL;
}

const char *pfm_names_cpu(const struct pfm_names *names)
{
    return names->cpu.name;
}

struct error *pfm_names_encode(const struct pfm_names *names, const char *name,
                               struct probe_counter *counter)
{
    struct perf_event_attr attributes = {.size = sizeof attributes};
    pfm_perf_encode_arg_t request = {.attr = &attributes, .size = sizeof request};
    int code = names->pfm_get_os_event_encoding(name, PFM_PLM3, PFM_OS_PERF_EVENT, &request);
    if (code != PFM_SUCCESS)
        return error_new("libpfm4 cannot find it for this CPU, %s (%s)", names->cpu.name,
                         names->pfm_strerror(code));
    if (attributes.type == PERF_TYPE_SOFTWARE || attributes.type == PERF_TYPE_TRACEPOINT)
        return error_new("it is no counter of the CPU");
    counter->type = attributes.type;
    counter->config = attributes.config;
    counter->config1 = attributes.config1;
    return NULL;
}

void pfm_names_list(const struct pfm_names *names,
                    void (*visit)(void *context, const char *name, const char *summary),
                    void *context)
{
    for (int index = names->cpu.first_event; index != -1;
         index = names->pfm_get_event_next(index)) {
        pfm_event_info_t event = {.size = sizeof event};
        if (names->pfm_get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
            continue;
        bool has_masks = false;
        for (int i = 0; i < event.nattrs; i++) {
            pfm_event_attr_info_t mask = {.size = sizeof mask};
            if (names->pfm_get_event_attr_info(index, i, PFM_OS_NONE, &mask) != PFM_SUCCESS ||
                mask.type != PFM_ATTR_UMASK)
                continue;
            SCOPED(memory) char *name = string_format("%s:%s", event.name, mask.name);
            visit(context, name, mask.desc);
            has_masks = true;
        }
        if (!has_masks)
            visit(context, event.name, event.desc);
    }
}

#else

struct error *pfm_names_open(struct pfm_names **result)
{
    return error_new("the CPU's own counter names need a sonde built with libpfm4-dev");
}

const char *pfm_names_cpu(const struct pfm_names *names)
{
    abort();
}

struct error *pfm_names_encode(const struct pfm_names *names, const char *name,
                               struct probe_counter *counter)
{
    abort();
}

void pfm_names_list(const struct pfm_names *names,
                    void (*visit)(void *context, const char *name, const char *summary),
                    void *context)
{
    abort();
}

#endif

void pfm_names_destroy(struct pfm_names *names)
{
    free(names);
}
