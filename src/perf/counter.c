#include "perf/counter.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name
#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define READ_MISSES(cache)                                                                \
    PERF_TYPE_HW_CACHE, (PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | \
                         PERF_COUNT_HW_CACHE_RESULT_MISS << 16)

const struct counter known_counters[] = {
    {"cpu-clock", SOFTWARE(CPU_CLOCK)},
    {"task-clock", SOFTWARE(TASK_CLOCK)},
    {"page-faults", SOFTWARE(PAGE_FAULTS), "faults"},
    {"minor-faults", SOFTWARE(PAGE_FAULTS_MIN)},
    {"major-faults", SOFTWARE(PAGE_FAULTS_MAJ)},
    {"context-switches", SOFTWARE(CONTEXT_SWITCHES), "cs"},
    {"cpu-migrations", SOFTWARE(CPU_MIGRATIONS), "migrations"},
    {"cycles", HARDWARE(CPU_CYCLES), "cpu-cycles"},
    {"ref-cycles", HARDWARE(REF_CPU_CYCLES)},
    {"instructions", HARDWARE(INSTRUCTIONS)},
    {"cache-references", HARDWARE(CACHE_REFERENCES)},
    {"cache-misses", HARDWARE(CACHE_MISSES)},
    {"branches", HARDWARE(BRANCH_INSTRUCTIONS), "branch-instructions"},
    {"branch-misses", HARDWARE(BRANCH_MISSES)},
    {"stalled-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND)},
    {"stalled-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND)},
    {"L1-dcache-load-misses", READ_MISSES(L1D)},
    {"L1-icache-load-misses", READ_MISSES(L1I)},
    {"LLC-load-misses", READ_MISSES(LL)},
    {"dTLB-load-misses", READ_MISSES(DTLB)},
    {"iTLB-load-misses", READ_MISSES(ITLB)},
    {0},
};

struct error *counter_find(const char *name, struct counter *counter)
{
    SCOPED(buffer) struct buffer names = {0};
    for (const struct counter *known = known_counters; known->name; known++) {
        if (text_equals(name, known->name) || (known->alias && text_equals(name, known->alias))) {
            *counter = *known;
            return NULL;
        }
        buffer_format(&names, "%s, ", known->name);
    }
    size_t digits = name[0] == 'r' ? strspn(name + 1, "0123456789abcdefABCDEF") : 0;
    if (!digits || digits > 16 || name[1 + digits])
        return error_new("there is no event '%s'; choose from %sor a raw code such as r01c2", name,
                         buffer_text(&names));
    *counter = (struct counter){name, PERF_TYPE_RAW, strtoull(name + 1, NULL, 16)};
    return NULL;
}

struct perf_event_attr perf_attributes(uint32_t type, uint64_t config)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = type,
        .config = config,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

int perf_open(struct perf_event_attr *attributes, pid_t pid, int cpu, unsigned long flags)
{
    return (int)syscall(SYS_perf_event_open, attributes, pid, cpu, -1,
                        flags | PERF_FLAG_FD_CLOEXEC);
}
