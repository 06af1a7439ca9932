// What the recorder makes of the records of a CPU agent. The first byte chooses the settings, and
// whether the agent has timers or clocks.
#include "agents/stand_in_hub.h"
#include "capture/cpu/clock_feed.h"
#include "capture/poll/thread_sampler.h"
#include "model/cpu_wire.h"
#include "runtimes/python/agent_wire.h"

// It stands in for the CPU source, which needs perf events.
struct clocked_source {
    struct source source;
    struct clock_feed *feed;
    struct sample_output output;
    uint64_t time_ns;
};

static void take_sample(void *context, struct task *task, const struct stack_capture *capture,
                        uint32_t cpu, uint64_t weight_ns)
{
    struct clocked_source *own = context;
    sample_output_emit(&own->output, task, tracker_stack(own->output.tracker, task, capture),
                       weight_ns, capture->time_ns);
}

static void take_loss(void *context, uint64_t count, uint64_t since_ns)
{
}

static struct error *start(struct source *source, struct writer *writer, struct namer *namer)
{
    struct clocked_source *own = (struct clocked_source *)source;
    own->output.writer = writer;
    own->output.stream = writer_add_stream(writer);
    own->output.tracker = tracker_create(writer, own->output.stream, namer, own->output.journal);
    clock_feed_start(own->feed, writer, namer, own->output.tracker, -1);
    return NULL;
}

static struct error *drain(struct source *source)
{
    struct clocked_source *own = (struct clocked_source *)source;
    clock_feed_drain(own->feed);
    uint64_t until_ns = hub_time_ns(clock_feed_hub(own->feed));
    clock_feed_play(own->feed, own->time_ns, until_ns);
    own->time_ns = until_ns;
    MAP_EACH(entry, tracker_tasks(own->output.tracker))
        clock_feed_covers(own->feed, entry->value.pointer);
    return NULL;
}

static void settle(struct source *source)
{
    const struct clocked_source *own = (struct clocked_source *)source;
    if (own->feed)
        hub_settle(clock_feed_hub(own->feed));
}

static void checkpoint(struct source *source)
{
    struct clocked_source *own = (struct clocked_source *)source;
    hub_checkpoint(clock_feed_hub(own->feed));
    tracker_checkpoint(own->output.tracker, own->time_ns);
}

static struct error *stop(struct source *source)
{
    struct clocked_source *own = (struct clocked_source *)source;
    clock_feed_stop(own->feed);
    TRY(drain(source));
    clock_feed_destroy(MOVE(own->feed));
    tracker_destroy(own->output.tracker);
    return NULL;
}

static void destroy(struct source *source)
{
    free(source);
}

static struct error *open_clocked(const struct capture_settings *settings, struct journal *journal,
                                  struct source **result)
{
    struct clocked_source *own = NEW(struct clocked_source);
    own->source = (struct source){.start = start,
                                  .drain = drain,
                                  .settle = settle,
                                  .checkpoint = checkpoint,
                                  .stop = stop,
                                  .destroy = destroy};
    own->output.journal = journal;
    own->feed = clock_feed_open(settings, settings->frequency_hz, &own->source, journal,
                                (struct clock_feed_output){own, take_sample, take_loss});
    *result = &own->source;
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct source_type source_clocked = {"cpu", open_clocked};
    struct cursor in = cursor_over(data, size);
    struct capture_settings settings = {.frequency_hz = cursor_u8(&in)};
    const struct fuzzed_source cpu = {
        settings.frequency_hz % 2 ? &source_clocked : &source_poll,
        &analysis_cpu,
        sizeof(struct cpu_mailbox),
        .shapes = {{CPU_REGISTERS, REGISTER_COUNT},
                   {CPU_REGISTERS, REGISTER_COUNT},
                   {CPU_REGISTERS, REGISTER_COUNT},
                   {CPU_STACK, 12},
                   {CPU_STACK, CPU_STACK_PART_WORDS},
                   {CPU_SAMPLED, CPU_SAMPLED_WORDS},
                   {CPU_SAMPLED, CPU_SAMPLED_WORDS},
                   {CPU_SAMPLED, CPU_SAMPLED_WORDS},
                   {CPU_PYTHON, 8},
                   {CPU_PYTHON, WIRE_MAX_PAYLOAD_WORDS - 3},
                   {PYTHON_CODE_PIECE, 9},
                   {PYTHON_CODE_END, 2},
                   {CPU_CLOCK_WANTED, 2},
                   {CPU_CLOCKS_UNWANTED},
                   {CPU_UNSAMPLED}},
    };
    stand_in_hub_play(&cpu, &settings, in);
    return 0;
}
