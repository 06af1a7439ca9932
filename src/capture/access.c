#include "capture/access.h"

#include <errno.h>
#include <linux/capability.h>
#include <sched.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "perf/counter.h"

static int try_open(struct perf_event_attr attributes, pid_t pid, int cpu)
{
    attributes.sample_period = 1000000;
    SCOPED(fd) int fd = perf_open(&attributes, pid, cpu, 0);
    return fd < 0 ? errno : 0;
}

struct perf_access perf_access_probe(void)
{
    struct perf_event_attr clock = perf_attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    struct perf_access access = {.user = try_open(clock, 0, -1)};
    access.machine = try_open(clock, -1, sched_getcpu());
    access.hardware =
        try_open(perf_attributes(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES), 0, -1);
    clock.exclude_kernel = 0;
    access.kernel = try_open(clock, 0, -1);
    return access;
}

// Capabilities inside a user namespace count for nothing with perf events.
static bool is_privileged(void)
{
    SCOPED(memory) char *effective = proc_status_field(getpid(), "CapEff");
    SCOPED(memory) char *users = file_text("/proc/self/uid_map");
    return effective && (strtoull(effective, NULL, 16) & (BIT(CAP_SYS_ADMIN) | BIT(CAP_PERFMON))) &&
           (!users || strstr(users, " 4294967295"));
}

static bool has_seccomp_filter(void)
{
    SCOPED(memory) char *mode = proc_status_field(getpid(), "Seccomp");
    return mode && text_equals(mode, "2");
}

struct refusal perf_refusal(enum perf_need need, int code)
{
    const long long absent = -100;
    long long paranoid = file_integer("/proc/sys/kernel/perf_event_paranoid", absent);
    bool too_paranoid = paranoid > need && !is_privileged();
    // The sysctl refuses with EACCES. Filters mostly use EPERM or ENOSYS.
    if (has_seccomp_filter() && paranoid != absent && (code != EACCES || !too_paranoid))
        return (struct refusal){
            string_copy("a seccomp filter refuses perf_event_open"),
            string_copy("allow that system call (in Docker: --cap-add PERFMON)"),
        };
    if (paranoid == absent && code == ENOSYS)
        return (struct refusal){string_copy("this kernel has no perf events")};
    if (too_paranoid && (code == EACCES || code == EPERM))
        return (struct refusal){
            string_format("kernel.perf_event_paranoid is %lld", paranoid),
            string_format("run sonde with sudo, or: sudo sysctl kernel.perf_event_paranoid=%d",
                          need),
        };
    if (code == EACCES || code == EPERM)
        return (struct refusal){string_copy("a security module refuses perf_event_open"),
                                string_copy("look for the denial in the audit log")};
    return (struct refusal){string_format("perf_event_open: %s", strerror(code))};
}

struct refusal attach_refusal(pid_t pid, int code)
{
    if (code != EACCES && code != EPERM)
        return (struct refusal){string_format("perf_event_open: %s", strerror(code))};
    SCOPED(memory) char *uids = proc_status_field(pid, "Uid");
    bool own = uids && strtoul(uids, NULL, 10) == getuid();
    return (struct refusal){
        string_copy(own ? "it has changed its privileges or made itself non-dumpable"
                        : "it belongs to another user"),
        string_copy("run sonde with sudo"),
    };
}

void refusal_cleanup(struct refusal *refusal)
{
    free(refusal->cause);
    free(refusal->remedy);
}

struct error *refusal_error(const char *what, struct refusal refusal)
{
    struct error *error = error_new("%s: %s%s%s", what, refusal.cause, refusal.remedy ? "; " : "",
                                    refusal.remedy ? refusal.remedy : "");
    refusal_cleanup(&refusal);
    return error;
}
