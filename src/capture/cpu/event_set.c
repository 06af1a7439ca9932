#include "capture/cpu/event_set.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"
#include "capture/access.h"
#include "capture/cpu/ring_reader.h"
#include "capture/machine.h"

// PERF_FORMAT_LOST, which older headers lack.
#define READ_LOST_COUNT BIT(4)
// The software clock's timer goes no faster.
enum {
    DEFAULT_FREQUENCY_HZ = 999,
    MAX_FREQUENCY_HZ = 100000,
    SWITCH_RATE_HZ = 3000, // what rings are sized for
    RAW_RATE_HZ = 10000,
    MAX_ATTACH_PASSES = 8
};

static bool can_open(struct perf_event_attr attributes, int cpu)
{
    attributes.sample_period = 1000000;
    SCOPED(fd) int fd = perf_open(&attributes, 0, cpu, 0);
    return fd >= 0;
}

static void check_core_kinds(struct event_set *set, const struct counter *counter,
                             struct journal *journal)
{
    if (!set->core_kinds.count)
        set->core_kinds = core_kinds_read();
    for (size_t i = 0; i < set->core_kinds.count; i++) {
        const u64_vector *cpus = &set->core_kinds.items[i].cpus;
        struct perf_event_attr attributes = perf_attributes(counter->type, counter->config);
        int cpu = cpus->count ? (int)cpus->items[0] : -1;
        core_kinds_aim_raw_code(&set->core_kinds, (uint64_t)cpu, &attributes);
        if (!can_open(attributes, cpu))
            journal_note(
                journal,
                "Some kinds of core cannot count %s, so what ran on them has no samples of it.",
                counter->name);
    }
    if (set->core_kinds.count && counter->type == PERF_TYPE_RAW)
        journal_note(journal,
                     "This CPU has several kinds of core, and %s may mean something else on each.",
                     counter->name);
}

static struct error *add_counter(struct event_set *set, const char *name, struct journal *journal)
{
    struct counter counter;
    TRY(counter_find(name, &counter));
    if (counter.type != PERF_TYPE_SOFTWARE &&
        !can_open(perf_attributes(counter.type, counter.config), -1)) {
        journal_note(journal,
                     "This machine has no hardware counter for %s, so time was sampled with "
                     "the software clock (cpu-clock) instead.",
                     counter.name);
        counter = known_counters[0];
    }
    if (counter.type != PERF_TYPE_SOFTWARE)
        check_core_kinds(set, &counter, journal);
    bool happens_in_kernel =
        counter.type == PERF_TYPE_SOFTWARE && (counter.config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
                                               counter.config == PERF_COUNT_SW_CPU_MIGRATIONS);
    if (happens_in_kernel && !set->samples_kernel)
        return error_wrap(
            refusal_error("that happens in the kernel", perf_refusal(NEED_KERNEL, EACCES)),
            "cannot sample %s", counter.name);
    for (size_t i = 0; i < set->counter_count; i++) {
        if (text_equals(set->counters[i].name, counter.name))
            return NULL;
    }
    if (set->counter_count == MAX_SAMPLED_EVENTS)
        return error_new("at most %d events can be sampled at once", MAX_SAMPLED_EVENTS);
    set->counters[set->counter_count++] = counter;
    return NULL;
}

static bool follows_tasks(const struct capture_settings *settings)
{
    return settings->scope == SCOPE_LAUNCHED || settings->scope == SCOPE_PROCESSES;
}

static struct error *plan(struct event_set *set, const struct capture_settings *settings,
                          struct journal *journal)
{
    struct perf_access access = perf_access_probe();
    if (access.user)
        return refusal_error("cannot sample", perf_refusal(NEED_USER, access.user));
    if (access.machine && !follows_tasks(settings))
        return refusal_error("cannot sample a cgroup or the whole machine",
                             perf_refusal(NEED_MACHINE, access.machine));
    set->samples_kernel = !access.kernel;
    struct perf_event_attr probe = perf_attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    probe.read_format = READ_LOST_COUNT;
    set->counts_losses = can_open(probe, -1);
    set->layout = (struct perf_layout){
        .sample_type = RING_SAMPLE_TYPE | PERF_SAMPLE_CALLCHAIN,
        .user_registers = perf_unwind_register_mask(),
    };

    if (set->only_tasks) {
        set->layout.sample_type = RING_SAMPLE_TYPE | PERF_SAMPLE_RAW;
        return NULL;
    }

    VECTOR_EACH(name, &settings->events)
        TRY(add_counter(set, *name, journal));
    if (!set->counter_count)
        set->counters[set->counter_count++] = known_counters[0];
    for (size_t i = set->counter_count; follows_tasks(settings) && i-- > 0;) {
        if (sampled_event_is_clock(set->counters[i].name))
            set->clock_slot = SLOT_COUNTERS + (uint32_t)i;
    }
    set->follows_switches = set->clock_slot != 0;
    set->samples_switches = settings->wall && set->samples_kernel;
    if (settings->wall && !set->follows_switches)
        return error_new("--wall needs a command or -p, and a clock among the sampled events");
    uint64_t limit_hz = min_u64(
        (uint64_t)file_integer("/proc/sys/kernel/perf_event_max_sample_rate", MAX_FREQUENCY_HZ),
        MAX_FREQUENCY_HZ);
    set->frequency_hz = settings->frequency_hz ?: DEFAULT_FREQUENCY_HZ;
    bool too_fast = set->frequency_hz > limit_hz;
    set->frequency_hz = min_u64(set->frequency_hz, limit_hz);
    if (too_fast)
        journal_note(journal,
                     "Sampling at %" PRIu64 " Hz, the most that the kernel allows now "
                     "(kernel.perf_event_max_sample_rate).",
                     limit_hz);
    return NULL;
}

struct perf_event_attr event_set_attributes(const struct event_set *set,
                                            const struct capture_settings *settings)
{
    struct perf_event_attr attributes = perf_attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
    attributes.sample_type = set->layout.sample_type;
    attributes.sample_regs_user = set->layout.user_registers;
    attributes.sample_stack_user = set->stack_bytes;
    attributes.exclude_callchain_kernel = !set->samples_kernel;
    attributes.sample_id_all = 1;
    attributes.read_format = set->counts_losses ? READ_LOST_COUNT : 0;
    attributes.inherit = follows_tasks(settings);
    attributes.enable_on_exec = settings->scope == SCOPE_LAUNCHED;
    return attributes;
}

static struct perf_event_attr attributes_for(const struct event_set *set, uint32_t slot,
                                             const struct capture_settings *settings)
{
    struct perf_event_attr attributes = event_set_attributes(set, settings);
    if (slot == SLOT_SWITCHES) {
        attributes.context_switch = 1;
        return attributes;
    }
    if (slot == SLOT_WAITS) {
        attributes.config = PERF_COUNT_SW_CONTEXT_SWITCHES;
        attributes.sample_period = 1;
        attributes.exclude_kernel = 0;
        return attributes;
    }
    if (slot == SLOT_TASKS) {
        attributes.mmap = attributes.mmap2 = attributes.comm = attributes.comm_exec = 1;
        attributes.task = 1;
        return attributes;
    }
    attributes.type = set->counters[slot - SLOT_COUNTERS].type;
    attributes.config = set->counters[slot - SLOT_COUNTERS].config;
    attributes.freq = 1;
    attributes.sample_freq = set->frequency_hz;
    attributes.exclude_kernel = !set->samples_kernel;
    attributes.exclude_idle = attributes.type == PERF_TYPE_SOFTWARE;
    return attributes;
}

static enum ring_role role_of(uint32_t slot)
{
    return slot >= SLOT_WAITS ? RING_SAMPLES : RING_TASKS;
}

static struct error *open_event(struct event_set *set, const struct capture_settings *settings,
                                uint32_t slot, const struct ring *ring, pid_t target)
{
    struct perf_event_attr attributes = attributes_for(set, slot, settings);
    if (ring->role == RING_SAMPLES)
        attributes.sample_stack_user = ring_stack_bytes(ring->size);
    core_kinds_aim_raw_code(&set->core_kinds, ring->cpu, &attributes);
    int fd = perf_open(&attributes, target, (int)ring->cpu,
                       settings->scope == SCOPE_CGROUP ? PERF_FLAG_PID_CGROUP : 0);
    // An event that is not a thread's needs its CPU online; see event_set_follow_hotplug().
    if (fd < 0 && errno == ENODEV && !follows_tasks(settings))
        return NULL;
    // check_core_kinds() has said so. A CPU that is offline is of no kind yet.
    if (fd < 0 && (errno == ENOENT || errno == EINVAL) && attributes.type != PERF_TYPE_SOFTWARE &&
        set->core_kinds.count)
        return NULL;
    if (fd < 0 && errno == EMFILE)
        return error_new(
            "following each thread on each CPU takes more descriptors than `ulimit -Hn` "
            "allows; raise it, or use --cgroup");
    if (fd < 0)
        return error_from_errno("perf_event_open on CPU %u", ring->cpu);
    vector_push(&set->events, (struct open_event){fd, slot});
    struct open_event *event = &set->events.items[set->events.count - 1];
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0 ||
        ioctl(fd, PERF_EVENT_IOC_ID, &event->id) < 0)
        return error_from_errno("connect an event to its ring");
    map_put(&set->slots, event->id)->number = slot;
    event_set_add_hooks(set, event);
    return NULL;
}

// `target` is a thread, the descriptor of a cgroup, or -1 for everything.
static struct error *open_ring_events(struct event_set *set,
                                      const struct capture_settings *settings,
                                      const struct ring *ring, pid_t target)
{
    for (uint32_t slot = 0; slot < SLOT_COUNTERS + set->counter_count; slot++) {
        if (role_of(slot) == ring->role && (slot != SLOT_SWITCHES || set->follows_switches) &&
            (slot != SLOT_WAITS || set->samples_switches))
            TRY(open_event(set, settings, slot, ring, target));
    }
    return NULL;
}

static struct error *open_all_events(struct event_set *set, const struct capture_settings *settings,
                                     pid_t target)
{
    VECTOR_EACH(ring, &set->rings)
        TRY(open_ring_events(set, settings, ring, target));
    return NULL;
}

static struct error *attach_new_threads(struct event_set *set,
                                        const struct capture_settings *settings, pid_t pid,
                                        struct map *attached)
{
    SCOPED(vector) u64_vector tids = {0};
    proc_list_threads(pid, &tids);
    VECTOR_EACH(tid, &tids) {
        if (map_put(attached, *tid)->number++)
            continue;
        SCOPED(error) struct error *error = open_all_events(set, settings, (pid_t)*tid);
        struct proc_stat stat;
        if (!error || !proc_read_stat(pid, (pid_t)*tid, &stat) || stat.exiting)
            continue;
        if (error->code != EACCES && error->code != EPERM)
            return MOVE(error);
        SCOPED(memory)
        char *what = string_format("cannot attach to process %d (%s)", pid, stat.comm);
        struct error *refused = refusal_error(what, attach_refusal(pid, error->code));
        refused->code = EACCES;
        return refused;
    }
    return NULL;
}

// Threads start while we attach, so this goes on until a pass finds no new ones.
static struct error *attach(struct event_set *set, const struct capture_settings *settings,
                            struct journal *journal)
{
    SCOPED(map) struct map attached = {0};
    for (int pass = 0; pass < MAX_ATTACH_PASSES; pass++) {
        size_t known = attached.count;
        SCOPED(vector) u64_vector pids = {0};
        VECTOR_EACH(pid, &settings->pids)
            vector_push(&pids, *pid);
        proc_add_descendants(&pids);
        for (size_t i = 0; i < pids.count; i++) {
            size_t known_threads = attached.count;
            SCOPED(error)
            struct error *error =
                attach_new_threads(set, settings, (pid_t)pids.items[i], &attached);
            if (error && (i < settings->pids.count || error->code != EACCES))
                return MOVE(error);
            if (error)
                journal_note(journal, "A descendant is left out: %s.", error->message);
            else if (attached.count > known_threads &&
                     !u64_vector_contains(&set->attached_pids, pids.items[i]))
                vector_push(&set->attached_pids, pids.items[i]);
        }
        if (attached.count == known)
            break;
        set->may_overlap = pass > 0;
    }
    return set->events.count ? NULL : error_new("the target exited before it could be attached to");
}

static int open_cgroup_folder(const struct capture_settings *settings)
{
    return open(settings->cgroup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static struct error *open_cgroup(struct event_set *set, const struct capture_settings *settings)
{
    SCOPED(fd) int group = open_cgroup_folder(settings);
    if (group < 0)
        return error_from_errno("cgroup %s", settings->cgroup);
    SCOPED(error) struct error *error = open_all_events(set, settings, group);
    if (error && error->code == EBADF)
        return error_new("%s is not a cgroup; name a folder under /sys/fs/cgroup",
                         settings->cgroup);
    // In version 2 the controller is implicit, but appears only once subtree_control is written.
    if (error && error->code == ENOENT)
        return error_new(
            "cgroup %s lacks the perf_event controller; use the hierarchy that has it, or in "
            "cgroup2, enable any controller in the root's cgroup.subtree_control",
            settings->cgroup);
    return MOVE(error);
}

struct error *event_set_open(struct event_set *set, const struct capture_settings *settings,
                             struct journal *journal)
{
    TRY(plan(set, settings, journal));
    TRY(ring_set_open(&set->rings, set->frequency_hz * set->counter_count +
                                       (set->only_tasks ? RAW_RATE_HZ : 0) +
                                       (set->samples_switches ? SWITCH_RATE_HZ : 0)));
    set->stack_bytes = ring_stack_bytes(set->rings.items[RING_SAMPLES].size);
    machine_online_cpus(&set->online_cpus);
    switch (settings->scope) {
    case SCOPE_LAUNCHED:
        return open_all_events(set, settings, (pid_t)settings->pids.items[0]);
    case SCOPE_PROCESSES:
        return attach(set, settings, journal);
    case SCOPE_CGROUP:
        return open_cgroup(set, settings);
    default:
        return open_all_events(set, settings, -1);
    }
}

struct error *event_set_enable(struct event_set *set, const struct capture_settings *settings)
{
    VECTOR_EACH(event, &set->events) {
        if (settings->scope != SCOPE_LAUNCHED && ioctl(event->fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
            return error_from_errno("enable an event");
    }
    return NULL;
}

static void enable_from(struct event_set *set, size_t first)
{
    for (size_t i = first; i < set->events.count; i++)
        ioctl(set->events.items[i].fd, PERF_EVENT_IOC_ENABLE, 0);
}

static struct error *open_new_cpu(struct event_set *set, const struct capture_settings *settings,
                                  uint64_t cpu)
{
    SCOPED(fd) int group = settings->scope == SCOPE_CGROUP ? open_cgroup_folder(settings) : -1;
    size_t first = set->events.count;
    VECTOR_EACH(ring, &set->rings) {
        if (ring->cpu == cpu)
            TRY(open_ring_events(set, settings, ring, group));
    }
    enable_from(set, first);
    return set->events.count > first ? NULL : error_new("the machine did not have it at the start");
}

void event_set_follow_hotplug(struct event_set *set, const struct capture_settings *settings,
                              struct journal *journal)
{
    if (follows_tasks(settings))
        return;
    u64_vector online = {0};
    machine_online_cpus(&online);
    VECTOR_EACH(cpu, &online) {
        if (u64_vector_contains(&set->online_cpus, *cpu))
            continue;
        SCOPED(error) struct error *error = open_new_cpu(set, settings, *cpu);
        journal_note(journal, "CPU %" PRIu64 " came online, and %s%s.", *cpu,
                     error ? "is not sampled: " : "up to its first second has no samples",
                     error ? error->message : "");
    }
    vector_free(&set->online_cpus);
    set->online_cpus = online;
}

struct error *event_set_add(struct event_set *set, pid_t pid, struct journal *journal)
{
    const struct capture_settings settings = {SCOPE_PROCESSES, {&(uint64_t){(uint64_t)pid}, 1}};
    size_t first = set->events.count;
    set->attached_pids.count = 0;
    struct error *error = attach(set, &settings, journal);
    set->may_overlap = true;
    enable_from(set, first);
    return error;
}

struct error *event_set_sample_again(struct event_set *set, pid_t tid, open_events *opened)
{
    const struct capture_settings settings = {SCOPE_MACHINE}; // whose events are not inherited
    size_t first = set->events.count;
    struct error *error = NULL;
    VECTOR_EACH(ring, &set->rings) {
        if (ring->role == RING_SAMPLES && !error)
            error = open_ring_events(set, &settings, ring, tid);
    }
    if (!error)
        enable_from(set, first);
    while (set->events.count > first)
        vector_push(opened, set->events.items[--set->events.count]);
    return error;
}

void event_set_disable(struct event_set *set)
{
    VECTOR_EACH(event, &set->events)
        ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
}

void event_set_stop_switches(struct event_set *set)
{
    VECTOR_EACH(event, &set->events) {
        if (event->slot == SLOT_SWITCHES)
            ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
    }
    set->follows_switches = false;
}

uint64_t event_set_cpu_ns(const struct event_set *set)
{
    uint64_t total_ns = 0;
    VECTOR_EACH(event, &set->events) {
        uint64_t values[2];
        if (event->slot == set->clock_slot && read(event->fd, values, sizeof values) > 0)
            total_ns += values[0];
    }
    return total_ns;
}

uint64_t event_set_lost(const struct event_set *set, enum ring_role role)
{
    uint64_t total = 0;
    VECTOR_EACH(event, &set->events) {
        uint64_t count_and_lost[2];
        if (set->counts_losses && role_of(event->slot) == role &&
            read(event->fd, count_and_lost, sizeof count_and_lost) == sizeof count_and_lost)
            total += count_and_lost[1];
    }
    return total;
}

void event_set_cleanup(struct event_set *set)
{
    VECTOR_EACH(event, &set->events)
        close(event->fd);
    vector_free(&set->events);
    vector_free(&set->attached_pids);
    vector_free(&set->online_cpus);
    core_kinds_cleanup(&set->core_kinds);
    map_cleanup(&set->slots);
    ring_set_cleanup(&set->rings);
}
