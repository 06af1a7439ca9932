// Facts about a recording as a whole (the command, the machine, the settings) and the warnings
// raised while it was made. docs/format.md lists the keys. All zeros is empty.
#pragma once

#include "base/pool.h"

// The key that may repeat: each value is one warning.
#define INFO_NOTE "note"

// How running threads were sampled where there were no perf events; otherwise it is absent.
#define INFO_CPU_METHOD "cpu.method"
#define CPU_METHOD_TIMER "timer"
#define CPU_METHOD_STOPS "ptrace"
#define CPU_METHOD_NONE "none"
// What would have given perf events.
#define INFO_CPU_REMEDY "cpu.remedy"
// 1 if stops that came at a system call were left out.
#define INFO_CPU_STOPS_IN_USER_CODE "cpu.stops_in_user_code"
// The CPU time that timers watched, and the part of it that ran in step with the scheduler's tick.
#define INFO_CPU_TIMED_NS "cpu.timed_ns"
#define INFO_CPU_ALIASED_NS "cpu.aliased_ns"
// Who made the recording, and where: account_user_key().
#define INFO_USER_KEY "machine.user_key"
// With timers: all of the target's CPU time, and the part of it in the kernel.
#define INFO_CPU_TOTAL_NS "cpu.total_ns"
#define INFO_CPU_SYSTEM_NS "cpu.system_ns"

struct info_entry {
    const char *key;
    const char *value;
};

struct info {
    VECTOR(struct info_entry) entries; // in the order they came
    struct string_pool strings;
};

// A later value of a key overrides an earlier one. Plain secrets in command lines are masked.
void info_set(struct info *info, const char *key, const char *value);
void info_format(struct info *info, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
void info_set_number(struct info *info, const char *key, uint64_t value);
// NULL if absent.
const char *info_get(const struct info *info, const char *key);
uint64_t info_number(const struct info *info, const char *key, uint64_t fallback);
// What was recorded, with only the name of a program in place of its command line. The caller
// frees it.
char *info_title(const struct info *info);
void info_cleanup(struct info *info);
