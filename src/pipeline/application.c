#include "pipeline/application.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

#define RESTART_ALLOWANCE_NS SECONDS(2)
// Looking takes at most a twentieth of a CPU.
enum {
    REST_FACTOR = 20
};

// An Android package's other processes are called "PACKAGE:NAME", and a program that rewrites its
// arguments leaves "PATH --flag" or "NAME: role" in the first.
static bool name_matches(const char *pattern, const char *name)
{
    if (!name)
        return false;
    SCOPED(memory) char *program = string_copy_part(name, strcspn(name, ": "));
    return text_matches(pattern, name) || text_matches(pattern, program) ||
           text_matches(pattern, path_base(program));
}

static bool is_of_application(const char *pattern, pid_t pid, const struct proc_stat *stat)
{
    if (text_matches(pattern, stat->comm))
        return true;
    SCOPED(memory) char *first_argument = file_text("/proc/%d/cmdline", pid);
    SCOPED(memory) char *link = string_format("/proc/%d/exe", pid);
    char program[4096] = "";
    return name_matches(pattern, first_argument) ||
           (readlink(link, program, sizeof program - 1) > 0 && name_matches(pattern, program));
}

// systemd keeps a unit's processes in a cgroup of its name, or below it.
static bool is_of_unit(const char *unit, pid_t pid)
{
    SCOPED(memory) char *service = string_format("%s.service", unit);
    SCOPED(memory) char *groups = file_text("/proc/%d/cgroup", pid);
    char *rest = groups;
    for (char *line; (line = text_next_line(&rest));) {
        strsep(&line, "/");
        for (const char *folder; (folder = strsep(&line, "/"));) {
            if (text_matches(service, folder) || (strchr(unit, '.') && text_matches(unit, folder)))
                return true;
        }
    }
    return false;
}

static void list_members(const struct application *application, u64_vector *pids)
{
    // Whatever started sonde would bring sonde in as a descendant.
    SCOPED(vector) u64_vector ours = {0};
    struct proc_stat stat;
    for (pid_t pid = getpid(); pid > 0 && proc_read_stat(pid, pid, &stat); pid = stat.parent)
        vector_push(&ours, (uint64_t)pid);
    SCOPED(vector) u64_vector all = {0};
    proc_list_processes(&all);
    VECTOR_EACH(each, &all) {
        pid_t pid = (pid_t)*each;
        if (u64_vector_contains(&ours, *each) || !proc_read_stat(pid, pid, &stat) ||
            stat.kernel_thread || stat.parent == getpid() || (stat.exiting && !proc_is_alive(pid)))
            continue;
        if ((!application->pattern || is_of_application(application->pattern, pid, &stat)) &&
            (!application->unit || is_of_unit(application->unit, pid)))
            vector_push(pids, *each);
    }
}

struct error *application_find(struct application *application, u64_vector *pids)
{
    size_t known = pids->count;
    if (!application_is_named(application))
        return NULL;
    list_members(application, pids);
    application->found_count = pids->count - known;
    if (application->found_count)
        return NULL;
    if (application->pattern)
        return error_new("no running process is called '%s'%s; --app takes a program's name, an "
                         "Android package, or a glob",
                         application->pattern, application->unit ? " in that unit" : "");
    return error_new("the unit %s has no processes; see whether it runs with `systemctl status`",
                     application->unit);
}

static bool descends_from(pid_t pid, const u64_vector *pids)
{
    for (struct proc_stat stat; pid > 1 && proc_read_stat(pid, pid, &stat); pid = stat.parent) {
        if (u64_vector_contains(pids, (uint64_t)stat.parent))
            return true;
    }
    return false;
}

void application_follow(struct application *application, struct target *target,
                        struct recorder *recorder, bool is_patient)
{
    uint64_t now_ns = clock_now_ns();
    if (now_ns < application->next_look_ns)
        return;
    uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    SCOPED(vector) u64_vector members = {0};
    list_members(application, &members);
    application->next_look_ns =
        now_ns + REST_FACTOR * (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);

    u64_vector *watched = &target->watched;
    VECTOR_EACH(pid, &members) {
        if (u64_vector_contains(watched, *pid))
            continue;
        if (!descends_from((pid_t)*pid, watched))
            recorder_adopt(recorder, (pid_t)*pid);
        vector_push(watched, *pid);
    }
    size_t kept = 0;
    VECTOR_EACH(pid, watched) {
        if (proc_is_alive((pid_t)*pid))
            watched->items[kept++] = *pid;
    }
    if (kept || !application->last_seen_ns)
        application->last_seen_ns = now_ns;
    bool may_restart = is_patient || now_ns - application->last_seen_ns < RESTART_ALLOWANCE_NS;
    watched->count = kept ?: min_u64(watched->count, may_restart);
}
