#include "capture/probes/counter_plan.h"

#include <errno.h>
#include <linux/capability.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "capture/access.h"
#include "perf/counter.h"
#include "state/metrics.h"

struct planner {
    counter_plan *plan;
    struct error *no_hardware;
    struct error *no_names;
    struct pfm_names *names;
};

static void planner_cleanup(struct planner *planner)
{
    error_destroy(planner->no_hardware);
    error_destroy(planner->no_names);
    pfm_names_cleanup(&planner->names);
}

static bool has_names(struct planner *planner)
{
    if (!planner->names && !planner->no_names)
        planner->no_names = pfm_names_open(&planner->names);
    return planner->names;
}

struct error *counter_hardware_check(void)
{
    struct perf_access access = perf_access_probe();
    if (access.user)
        return refusal_error("perf events are refused", perf_refusal(NEED_USER, access.user));
    return access.hardware
               ? error_new("the CPU or the hypervisor offers no hardware counters (PMU)")
               : NULL;
}

static struct error *check_countable(const struct probe_counter *counter)
{
    struct perf_event_attr attributes = perf_attributes(counter->type, counter->config);
    attributes.config1 = counter->config1;
    SCOPED(fd) int fd = perf_open(&attributes, 0, -1, 0);
    return fd < 0 ? error_from_errno("this CPU cannot count it") : NULL;
}

static struct error *resolve(struct planner *planner, const char *name,
                             struct probe_counter *result)
{
    struct counter known;
    bool is_known = !error_discard(counter_find(name, &known));
    *result = (struct probe_counter){COUNTER_OF_PMU};
    if (is_known) {
        result->type = known.type;
        result->config = known.config;
        if (known.type == PERF_TYPE_SOFTWARE) {
            result->way = 0;
            return NULL;
        }
    }
    if (planner->no_hardware)
        return error_copy(planner->no_hardware);
    if (!is_known && !has_names(planner))
        return error_copy(planner->no_names);
    if (!is_known)
        TRY(pfm_names_encode(planner->names, name, result));
    return check_countable(result);
}

// The counters of a metric are added together or not at all.
static struct error *add_counters(struct planner *planner, const char *const *names)
{
    size_t count = planner->plan->count;
    for (; *names; names++) {
        bool is_there = false;
        VECTOR_EACH(planned, planner->plan)
            is_there |= counter_names_agree(planned->name, *names);
        if (is_there)
            continue;
        struct planned_counter planned = {*names};
        struct error *error = resolve(planner, *names, &planned.counter);
        if (error) {
            planner->plan->count = count;
            return error;
        }
        vector_push(planner->plan, planned);
    }
    return NULL;
}

static struct error *add_named(struct planner *planner, const char *name)
{
    bool exists = false;
    for (const struct metric_family *family = metric_families; family->name; family++) {
        if (!counter_names_agree(family->name, name))
            continue;
        exists = true;
        if (!family->pmus || planner->no_hardware || !has_names(planner) ||
            text_list_contains(family->pmus, pfm_names_cpu(planner->names)))
            return add_counters(planner, family->inputs);
    }
    if (exists)
        return error_new("sonde has no formula for this CPU, %s", pfm_names_cpu(planner->names));
    return add_counters(planner, (const char *const[]){name, NULL});
}

// Some other CPU may have any name that is in capitals or has a mask.
static bool may_exist(const char *name)
{
    for (const struct metric_family *family = metric_families; family->name; family++) {
        if (counter_names_agree(family->name, name))
            return true;
    }
    struct counter known;
    return !error_discard(counter_find(name, &known)) || strpbrk(name, ":.") ||
           (name[0] >= 'A' && name[0] <= 'Z');
}

struct error *counter_check(const char *name)
{
    SCOPED(vector) counter_plan plan = {0};
    SCOPED(planner) struct planner planner = {&plan, counter_hardware_check()};
    return add_named(&planner, name);
}

struct error *counter_plan_make(const text_vector *names, struct journal *journal,
                                counter_plan *plan)
{
    SCOPED(planner) struct planner planner = {plan, names->count ? counter_hardware_check() : NULL};
    VECTOR_EACH(name, names) {
        SCOPED(error) struct error *lack = add_named(&planner, *name);
        if (lack && !may_exist(*name))
            return error_new("there is no counter '%s'; `sonde doctor --counters` lists them",
                             *name);
        if (lack)
            journal_note(journal, "%s is not counted: %s. Times are recorded all the same.", *name,
                         lack->message);
    }
    if (plan->count > MAX_PROBE_COUNTERS)
        return error_new("--counters needs %zu counters, and at most %d can be read", plan->count,
                         MAX_PROBE_COUNTERS);
    return NULL;
}

char *counter_plan_text(const counter_plan *plan)
{
    struct buffer text = {0};
    VECTOR_EACH(planned, plan)
        buffer_format(&text, "%s%s", text.count ? "," : "", planned->name);
    return buffer_text(&text);
}

static uint64_t status_number(pid_t pid, const char *key, int base)
{
    SCOPED(memory) char *text = proc_status_field(pid, key);
    return strtoull(text ?: "0", NULL, base);
}

static bool may_count_kernel(pid_t pid)
{
    return !perf_access_probe().kernel &&
           (file_integer("/proc/sys/kernel/perf_event_paranoid", 2) <= NEED_KERNEL ||
            (status_number(pid, "CapEff", 16) & (BIT(CAP_SYS_ADMIN) | BIT(CAP_PERFMON))));
}

// Perf events count switches only with privilege, and a software one costs a system call to read.
// One getrusage() gives faults and switches to anyone.
struct probe_counter counter_for_process(const struct planned_counter *planned, pid_t pid,
                                         struct journal *journal)
{
    struct probe_counter counter = planned->counter;
    // A filter that sonde has not got itself may answer perf_event_open() with SIGSYS.
    bool is_confined =
        status_number(pid, "Seccomp_filters", 10) > status_number(getpid(), "Seccomp_filters", 10);
    if (counter.way == COUNTER_OF_PMU)
        return is_confined ? (struct probe_counter){0} : counter;
    switch (counter.config) {
    case PERF_COUNT_SW_PAGE_FAULTS:
        return (struct probe_counter){COUNTER_OF_USAGE,
                                      .config = USAGE_MINOR_FAULTS | USAGE_MAJOR_FAULTS};
    case PERF_COUNT_SW_PAGE_FAULTS_MIN:
        return (struct probe_counter){COUNTER_OF_USAGE, .config = USAGE_MINOR_FAULTS};
    case PERF_COUNT_SW_PAGE_FAULTS_MAJ:
        return (struct probe_counter){COUNTER_OF_USAGE, .config = USAGE_MAJOR_FAULTS};
    case PERF_COUNT_SW_CONTEXT_SWITCHES:
        return (struct probe_counter){COUNTER_OF_USAGE, .config = USAGE_WAITS | USAGE_PREEMPTIONS};
    case PERF_COUNT_SW_CPU_MIGRATIONS:
        if (!is_confined && may_count_kernel(pid))
            return (struct probe_counter){COUNTER_BY_SAMPLES, true, counter.type, counter.config};
        journal_note(journal,
                     "%s counts probes that were hit on another CPU than the one before, since the "
                     "program may not use the kernel's counter.",
                     planned->name);
        return (struct probe_counter){COUNTER_OF_CPU_CHANGES};
    default:
        return (struct probe_counter){COUNTER_OF_CPU_TIME};
    }
}
