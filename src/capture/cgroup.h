// The limits that cgroups, of either version, put on a process.
#pragma once

#include <sys/types.h>

#include "base/memory.h"

// Each member is NULL where there is no limit.
struct cgroup_limits {
    char *cpu_max;    // "QUOTA PERIOD", in microseconds
    char *cpu_folder; // of the nearest group that has a quota
    char *memory_max;
};

struct cgroup_limits cgroup_limits_of(pid_t pid);
void cgroup_limits_cleanup(struct cgroup_limits *limits);
// How long the quota has held the group back, added up over CPUs.
uint64_t cgroup_throttled_ns(const struct cgroup_limits *limits);
