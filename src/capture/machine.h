// Facts about this machine that bear on a measurement.
#pragma once

#include <sys/types.h>

#include "model/info.h"

// Adds the "machine." keys, and the "cgroup." keys for the limits on process `pid`.
void machine_describe(struct info *info, pid_t pid);
// Appends the numbers of the CPUs that are online.
void machine_online_cpus(u64_vector *cpus);
