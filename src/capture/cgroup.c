#include "capture/cgroup.h"

#include "base/file.h"
#include "base/text.h"

#define MOUNT "/sys/fs/cgroup"

// The first limit on the way from the group up to the root. `folder` may be NULL.
static char *find_limit(const char *mount, const char *group, const char *file, char **folder)
{
    SCOPED(memory) char *path = string_copy(group);
    for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
        *slash = 0;
        SCOPED(memory) char *limit = file_text("%s%s/%s", mount, path, file);
        // Version 1 writes "no limit" as -1 or as a number near 2^63.
        if (!limit || text_starts_with(limit, "max") || limit[0] == '-' || strlen(limit) >= 19)
            continue;
        if (folder)
            *folder = string_format("%s%s", mount, path);
        return MOVE(limit);
    }
    return NULL;
}

static void read_group(struct cgroup_limits *limits, const char *controllers, const char *group)
{
    bool unified = !*controllers;
    if (!limits->memory_max && unified)
        limits->memory_max = find_limit(MOUNT, group, "memory.max", NULL);
    else if (!limits->memory_max && text_list_contains(controllers, "memory"))
        limits->memory_max = find_limit(MOUNT "/memory", group, "memory.limit_in_bytes", NULL);

    if (!limits->cpu_max && unified) {
        limits->cpu_max = find_limit(MOUNT, group, "cpu.max", &limits->cpu_folder);
    } else if (!limits->cpu_max && text_list_contains(controllers, "cpu")) {
        SCOPED(memory)
        char *quota = find_limit(MOUNT "/cpu", group, "cpu.cfs_quota_us", &limits->cpu_folder);
        SCOPED(memory)
        char *period = quota ? file_text("%s/cpu.cfs_period_us", limits->cpu_folder) : NULL;
        limits->cpu_max = quota ? string_format("%s %s", quota, period ?: "100000") : NULL;
    }
}

struct cgroup_limits cgroup_limits_of(pid_t pid)
{
    struct cgroup_limits limits = {0};
    SCOPED(memory) char *groups = file_text("/proc/%d/cgroup", pid);
    char *rest = groups;
    // Each line is "ID:CONTROLLERS:PATH", with no controllers in version 2.
    for (char *line; (line = text_next_line(&rest));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line)
            read_group(&limits, controllers, line);
    }
    return limits;
}

void cgroup_limits_cleanup(struct cgroup_limits *limits)
{
    free(limits->cpu_max);
    free(limits->cpu_folder);
    free(limits->memory_max);
}

uint64_t cgroup_throttled_ns(const struct cgroup_limits *limits)
{
    SCOPED(memory)
    char *stat = limits->cpu_folder ? file_text("%s/cpu.stat", limits->cpu_folder) : NULL;
    const char *microseconds = stat ? strstr(stat, "throttled_usec ") : NULL;
    const char *line = microseconds ?: stat ? strstr(stat, "throttled_time ") : NULL;
    return line ? strtoull(strchr(line, ' '), NULL, 10) * (microseconds ? 1000 : 1) : 0;
}
