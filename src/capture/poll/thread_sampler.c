#include "capture/poll/thread_sampler.h"

void sample_output_emit(const struct sample_output *output, struct task *task,
                        struct built_stack stack, uint64_t weight_ns, uint64_t time_ns)
{
    struct sample_event sample = {
        .stack = stack.stack,
        .ending = stack.ending,
        .cpu = UNKNOWN_CPU,
        .event = catalog_intern_string(writer_catalog(output->writer), "cpu-clock"),
        .weight = weight_ns,
        .holds = stack.held_lock,
    };
    writer_emit(output->writer, output->stream, schema_of(EVENT_SAMPLE), time_ns,
                tracker_thread_id(output->tracker, task), &sample);
}
