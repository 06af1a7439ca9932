#include "capture/python/python_samples.h"

#include <errno.h>

#include "base/clock.h"
#include "capture/agents/python_agents.h"
#include "capture/poll/stopper.h"
#include "capture/python/late_reader.h"
#include "capture/python/sampler.h"

// The kernel stamps a sample just before the program runs, or before Linux 6.3 just after.
#define PAIRING_NS MILLISECONDS(1)
#define KEPT_NS SECONDS(1)
// Every sample wakes the late reader, not only Python's. It is turned off while others' are more
// than this many in a second, and this many for each of Python's.
enum {
    FREE_WAKE_UPS = 2000,
    WAKE_UPS_PER_READING = 8,
    // It is also turned off once the agent has taken the place of this many samples in a row.
    PASSED_OVER_TO_REST = 32,
};

struct python_process {
    uint32_t generation;
    uint64_t added_ns;
    bool is_instant; // it is neither of these if it is gone, or may not be read
    bool is_late;
};

struct python_samples {
    struct event_set *events;
    struct ring_reader *rings;
    struct tracker *tracker;
    struct journal *journal;
    struct map processes; // by pid
    bool has_noted_refusal;

    bool has_tried_sampler;
    struct python_sampler *sampler;
    struct thread_queues instant_readings;
    struct second_events second;

    struct late_reader *late;
    struct thread_queues late_readings;
    bool is_waking;
    uint64_t passed_over;  // since the last sample that needed a late reading
    uint64_t sample_count; // these two since it was last tidied
    uint64_t late_count;
};

struct python_samples *python_samples_create(struct event_set *events, struct ring_reader *rings,
                                             struct tracker *tracker, struct journal *journal)
{
    struct python_samples *samples = NEW(struct python_samples);
    *samples =
        (struct python_samples){events, rings, tracker, journal, .late = late_reader_create()};
    return samples;
}

void python_samples_destroy(struct python_samples *samples)
{
    MAP_EACH(entry, &samples->processes)
        free(entry->value.pointer);
    map_cleanup(&samples->processes);
    second_events_cleanup(&samples->second);
    if (samples->sampler)
        python_sampler_destroy(samples->sampler);
    late_reader_destroy(samples->late);
    thread_queues_cleanup(&samples->instant_readings);
    thread_queues_cleanup(&samples->late_readings);
    free(samples);
}

static void set_waking(struct python_samples *samples, bool is_waking)
{
    if (is_waking == samples->is_waking)
        return;
    samples->is_waking = is_waking;
    pid_t tid =
        ring_reader_watch(samples->rings, is_waking ? late_reader_watcher(samples->late) : NULL);
    event_set_signal_samples(samples->events, is_waking ? tid : 0);
}

static void load_sampler(struct python_samples *samples)
{
    // Whoever may load it may also sample the kernel.
    if (!samples->has_tried_sampler && samples->events->samples_kernel)
        samples->sampler = python_sampler_load(&samples->instant_readings);
    if (!samples->has_tried_sampler && samples->sampler &&
        !event_set_attach_program(samples->events, python_sampler_fd(samples->sampler)))
        python_sampler_destroy(MOVE(samples->sampler));
    samples->has_tried_sampler = true;
}

void python_samples_expect(struct python_samples *samples, const char *command)
{
    if (samples->events->samples_kernel && python_is_command(command))
        load_sampler(samples);
}

static void remove_process(struct python_samples *samples, uint32_t pid)
{
    SCOPED(memory) struct python_process *process = map_pointer(&samples->processes, pid);
    if (!process)
        return;
    if (process->is_instant)
        python_sampler_remove(samples->sampler, pid);
    if (process->is_late)
        late_reader_remove(samples->late, pid);
    map_remove(&samples->processes, pid);
}

static struct python *python_of(struct python_samples *samples, const struct task *task)
{
    struct runtime_list runtimes = tracker_runtimes(samples->tracker, task, 0);
    return python_among(runtimes.items, runtimes.count);
}

static bool can_read(struct python_samples *samples, const struct task *task,
                     const struct runtime *runtime)
{
    const struct python_build *build = runtime->file;
    uint8_t byte;
    if (target_read(&runtime->memory, runtime->bias + build->evaluation[0].start, &byte, 1))
        return true;
    if (errno == EPERM && !samples->has_noted_refusal) {
        note_ptrace_refusal(samples->journal, task, "Python's frames");
        samples->has_noted_refusal = true;
    }
    return false;
}

// NULL if its Python is of an unknown version, or is still being loaded.
static const struct python_process *find_process(struct python_samples *samples,
                                                 const struct task *task, struct python *python)
{
    uint32_t pid = task->process->pid;
    struct python_process *process = map_pointer(&samples->processes, pid);
    if (process && process->generation == task->process->generation)
        return process;
    remove_process(samples, pid);
    const struct python_layout *layout = python_layout(python);
    if (!layout)
        return NULL;
    load_sampler(samples);
    layout = python_layout(python);
    bool is_readable = can_read(samples, task, &python->runtime);
    if (is_readable && !(layout->runtime_address && layout->code_type_address))
        return NULL;
    process = map_put(&samples->processes, pid)->pointer = NEW(struct python_process);
    process->generation = task->process->generation;
    process->is_instant =
        is_readable && samples->sampler && python_sampler_add(samples->sampler, python);
    process->is_late = is_readable && !process->is_instant;
    process->added_ns = clock_now_ns();
    if (process->is_late) {
        late_reader_add(samples->late, python);
        samples->passed_over = 0;
        if (samples->sample_count < FREE_WAKE_UPS)
            set_waking(samples, true);
    }
    return process;
}

void python_samples_notice(struct python_samples *samples, const struct task *task)
{
    struct python *python = python_of(samples, task);
    if (python)
        find_process(samples, task, python);
}

void python_samples_forget(struct python_samples *samples, const struct task *task)
{
    second_events_forget(&samples->second, task->tid);
    const struct python_process *process = map_pointer(&samples->processes, task->process->pid);
    if (process && process->generation != task->process->generation)
        remove_process(samples, task->process->pid);
}

enum sample_standing python_samples_judge(struct python_samples *samples,
                                          const struct perf_record *sample, uint32_t slot)
{
    samples->sample_count++;
    return samples->second.ids.count
               ? second_events_judge(&samples->second, tracker_find(samples->tracker, sample->tid),
                                     sample, slot)
               : SAMPLE_IS_ORDINARY;
}

void python_samples_pass_over(struct python_samples *samples)
{
    if (++samples->passed_over == PASSED_OVER_TO_REST)
        set_waking(samples, false);
}

static struct cursor contents_of(const struct python_record *record)
{
    return cursor_over(record + 1, record->size - sizeof *record);
}

static uint64_t fingerprint_of(const struct registers *registers)
{
    uint64_t sum = 0;
    for (unsigned number = 0; number < REGISTER_COUNT; number++)
        sum += register_fingerprint(registers->values[number]);
    return sum;
}

// The one that was made on the sample's CPU with the same registers, and nearest to it in time.
static const struct python_record *find_pair(const struct thread_queues *queues,
                                             const struct perf_record *sample)
{
    uint64_t fingerprint = fingerprint_of(&sample->sample.registers);
    const struct python_record *best = NULL;
    uint64_t best_ns = PAIRING_NS;
    for (const struct python_record *record = NULL;
         (record = thread_queues_next(queues, sample->tid, record)) &&
         record->start_ns < sample->time_ns + PAIRING_NS;) {
        uint64_t apart_ns = excess_u64(record->start_ns, sample->time_ns) +
                            excess_u64(sample->time_ns, record->end_ns);
        if (record->type == PYTHON_RECORD_READING && record->cpu == sample->cpu &&
            record->fingerprint == fingerprint && apart_ns < best_ns) {
            best = record;
            best_ns = apart_ns;
        }
    }
    return best;
}

// Learns the code that was copied for this sample, and for those before it that were lost.
static const struct python_record *take_instant_reading(struct python_samples *samples,
                                                        struct python *python,
                                                        const struct perf_record *sample)
{
    struct thread_queues *queues = &samples->instant_readings;
    python_sampler_collect(samples->sampler);
    const struct python_record *pair = find_pair(queues, sample);
    for (const struct python_record *record;
         (record = thread_queues_next(queues, sample->tid, NULL)) &&
         (pair ? record <= pair : record->start_ns + PAIRING_NS < sample->time_ns);) {
        if (record->type == PYTHON_RECORD_CODE) {
            struct cursor in = contents_of(record);
            const void *frame = cursor_bytes(&in, sizeof(struct python_item));
            python_learn_pieces(python, in, frame);
        }
        thread_queues_drop_first(queues, sample->tid);
    }
    return pair;
}

// The first since the sample. It may serve the next sample too.
static const struct python_record *find_late_reading(struct python_samples *samples,
                                                     const struct perf_record *sample)
{
    struct thread_queues *queues = &samples->late_readings;
    late_reader_collect(samples->late, queues);
    const struct python_record *record;
    while ((record = thread_queues_next(queues, sample->tid, NULL)) &&
           record->start_ns < sample->time_ns)
        thread_queues_drop_first(queues, sample->tid);
    return record;
}

struct cursor python_samples_reading(struct python_samples *samples, const struct task *task,
                                     const struct perf_record *sample)
{
    struct python *python = python_of(samples, task);
    if (!python || !sample->sample.stack.size)
        return cursor_over(NULL, 0);
    const struct python_process *process = find_process(samples, task, python);
    const struct python_record *record =
        samples->sampler ? take_instant_reading(samples, python, sample) : NULL;
    if (process && process->is_instant && sample->time_ns > process->added_ns)
        second_events_note_sample(&samples->second, samples->events, task, record != NULL);
    if (process && process->is_late && !record) {
        samples->late_count++;
        if (samples->passed_over >= PASSED_OVER_TO_REST)
            set_waking(samples, true);
        samples->passed_over = 0;
        record = find_late_reading(samples, sample);
    }
    return record ? contents_of(record) : cursor_over(NULL, 0);
}

void python_samples_tidy(struct python_samples *samples, uint64_t time_ns)
{
    SCOPED(vector) u64_vector gone = {0};
    bool has_late = false;
    MAP_EACH(entry, &samples->processes) {
        const struct python_process *known = entry->value.pointer;
        const struct process *process =
            map_pointer(tracker_processes(samples->tracker), map_entry_key(entry));
        if (!process || process->generation != known->generation)
            vector_push(&gone, map_entry_key(entry));
        else
            has_late |= known->is_late;
    }
    VECTOR_EACH(pid, &gone)
        remove_process(samples, (uint32_t)*pid);
    set_waking(samples, has_late && samples->passed_over < PASSED_OVER_TO_REST &&
                            samples->sample_count <
                                FREE_WAKE_UPS + WAKE_UPS_PER_READING * samples->late_count);
    samples->sample_count = samples->late_count = 0;
    if (samples->sampler)
        python_sampler_collect(samples->sampler);
    late_reader_collect(samples->late, &samples->late_readings);
    thread_queues_expire(&samples->instant_readings, excess_u64(time_ns, KEPT_NS));
    thread_queues_expire(&samples->late_readings, excess_u64(time_ns, KEPT_NS));
}
