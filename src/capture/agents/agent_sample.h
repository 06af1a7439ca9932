// Puts a sample together from the records of one thread of the CPU agent (model/cpu_wire.h). It has
// at most CPU_STACK_COPY_BYTES of stack and MAX_PYTHON_ITEMS of Python's frames; one whose records
// are out of order or of the wrong size is dropped.
#pragma once

#include "capture/agents/hub.h"
#include "model/cpu_wire.h"

// All zeros is empty.
struct agent_sample {
    bool is_open;     // clear it where records are missing
    uint64_t periods; // that it stands for
    struct registers registers;
    struct buffer stack;
    uint64_t returns[CPU_CHAIN_WORDS];
    size_t return_count;
    struct buffer reading; // of Python's frames
    struct buffer code_pieces;
};

void agent_sample_cleanup(struct agent_sample *sample);

// Takes any record. True for a CPU_SAMPLED that completes the sample. `tracker` is the one that
// will build its stack.
bool agent_sample_add(struct agent_sample *sample, struct tracker *tracker, const struct task *task,
                      const struct agent_record *record);
// It lasts until the next record is added.
struct stack_capture agent_sample_capture(const struct agent_sample *sample, uint64_t time_ns);
