#include "capture/cpu/cpu_meter.h"

struct occupant {
    uint32_t tid; // 0: none of ours
    uint64_t since_ns;
};

struct tally {
    thread_id thread;
    uint32_t cpu;
    uint64_t first_ns;
    uint64_t cpu_ns;
};

struct cpu_meter {
    struct tracker *tracker;
    struct writer *writer;
    uint32_t stream;
    uint64_t total_ns;
    VECTOR(struct occupant) cpus;
    VECTOR(struct tally) tallies;
    struct map places; // by thread and CPU; index + 1
};

struct cpu_meter *cpu_meter_create(struct tracker *tracker, struct writer *writer, uint32_t stream)
{
    struct cpu_meter *meter = NEW(struct cpu_meter);
    meter->tracker = tracker;
    meter->writer = writer;
    meter->stream = stream;
    return meter;
}

void cpu_meter_destroy(struct cpu_meter *meter)
{
    vector_free(&meter->cpus);
    vector_free(&meter->tallies);
    map_cleanup(&meter->places);
    free(meter);
}

static struct occupant *occupant_of(struct cpu_meter *meter, uint32_t cpu)
{
    vector_extend(&meter->cpus, (size_t)cpu + 1);
    return &meter->cpus.items[cpu];
}

static void count_until(struct cpu_meter *meter, uint32_t cpu, uint64_t time_ns)
{
    struct occupant *occupant = occupant_of(meter, cpu);
    struct task *task = occupant->tid ? tracker_find(meter->tracker, occupant->tid) : NULL;
    if (!task || task->ended_ns || time_ns <= occupant->since_ns)
        return;
    tracker_follow_name(meter->tracker, task, time_ns);
    thread_id thread = tracker_thread_id(meter->tracker, task);
    union map_value *place = map_put(&meter->places, key_pair(thread, cpu));
    if (!place->number) {
        vector_push(&meter->tallies, (struct tally){thread, cpu, occupant->since_ns, 0});
        place->number = meter->tallies.count;
    }
    meter->tallies.items[place->number - 1].cpu_ns += time_ns - occupant->since_ns;
    occupant->since_ns = time_ns;
}

void cpu_meter_enter(struct cpu_meter *meter, uint32_t cpu, uint32_t tid, uint64_t time_ns)
{
    *occupant_of(meter, cpu) = (struct occupant){tid, time_ns};
}

void cpu_meter_observe(struct cpu_meter *meter, uint32_t cpu, uint32_t tid, uint64_t time_ns)
{
    if (occupant_of(meter, cpu)->tid == tid)
        count_until(meter, cpu, time_ns);
    else
        cpu_meter_enter(meter, cpu, tid, time_ns);
}

void cpu_meter_leave(struct cpu_meter *meter, uint32_t cpu, uint32_t tid, uint64_t time_ns)
{
    cpu_meter_observe(meter, cpu, tid, time_ns);
    cpu_meter_forget(meter, cpu);
}

void cpu_meter_forget(struct cpu_meter *meter, uint32_t cpu)
{
    occupant_of(meter, cpu)->tid = 0;
}

uint64_t cpu_meter_total_ns(const struct cpu_meter *meter)
{
    return meter->total_ns;
}

void cpu_meter_emit(struct cpu_meter *meter, uint64_t time_ns)
{
    for (uint32_t cpu = 0; cpu < meter->cpus.count; cpu++)
        count_until(meter, cpu, time_ns);
    VECTOR_EACH(tally, &meter->tallies) {
        struct cpu_time_event event = {excess_u64(time_ns, tally->first_ns), tally->cpu_ns,
                                       tally->cpu};
        writer_emit(meter->writer, meter->stream, schema_of(EVENT_CPU_TIME), time_ns, tally->thread,
                    &event);
        meter->total_ns += tally->cpu_ns;
    }
    meter->tallies.count = 0;
    map_cleanup(&meter->places);
}
