#include "capture/agents/agent_sample.h"

#include "capture/agents/python_agents.h"
#include "runtimes/python/reading.h"

void agent_sample_cleanup(struct agent_sample *sample)
{
    buffer_cleanup(&sample->stack);
    buffer_cleanup(&sample->reading);
    buffer_cleanup(&sample->code_pieces);
}

static bool add_python_items(struct buffer *reading, const struct agent_record *record)
{
    struct python_reading_head head = {0};
    if (!reading->count)
        buffer_append(reading, &head, sizeof head);
    memcpy(&head, reading->items, sizeof head);
    size_t bytes = record->count * sizeof *record->words;
    head.flags |= (uint32_t)record->value;
    head.count += (uint32_t)(bytes / sizeof(struct python_item));
    if (bytes % sizeof(struct python_item) || head.count > MAX_PYTHON_ITEMS)
        return false;
    memcpy(reading->items, &head, sizeof head);
    buffer_append(reading, record->words, bytes);
    return true;
}

bool agent_sample_add(struct agent_sample *sample, struct tracker *tracker, const struct task *task,
                      const struct agent_record *record)
{
    if (python_agent_take(&sample->code_pieces, tracker, task, record))
        return false;
    size_t bytes = record->count * sizeof *record->words;
    bool was_open = sample->is_open;
    sample->is_open = false;
    if (record->tag == CPU_REGISTERS && record->count == REGISTER_COUNT) {
        memcpy(sample->registers.values, record->words, bytes);
        sample->registers.known = ALL_REGISTERS;
        sample->stack.count = sample->return_count = sample->reading.count = 0;
        sample->is_open = true;
    } else if (record->tag == CPU_STACK && sample->stack.count + bytes <= CPU_STACK_COPY_BYTES) {
        buffer_append(&sample->stack, record->words, bytes);
        sample->is_open = was_open;
    } else if (record->tag == CPU_CHAIN && record->count <= CPU_CHAIN_WORDS) {
        memcpy(sample->returns, record->words, bytes);
        sample->return_count = record->count;
        sample->is_open = was_open;
    } else if (record->tag == CPU_PYTHON) {
        sample->is_open = was_open && add_python_items(&sample->reading, record);
    } else if (record->tag == CPU_SAMPLED && record->count == CPU_SAMPLED_WORDS) {
        sample->periods = min_u64(record->words[CPU_SAMPLED_PERIODS], CPU_MAX_SAMPLED_PERIODS) ?: 1;
        return was_open;
    }
    return false;
}

struct stack_capture agent_sample_capture(const struct agent_sample *sample, uint64_t time_ns)
{
    return (struct stack_capture){
        .time_ns = time_ns,
        .has_user = true,
        .registers = sample->registers,
        .memory = {sample->stack.items, sample->registers.values[REGISTER_SP], sample->stack.count},
        .chain = {sample->returns, sample->return_count},
        .reading = cursor_over(sample->reading.items, sample->reading.count),
    };
}
