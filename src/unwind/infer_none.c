// Stands in for the instruction decoder in a build without Zydis.
#include "unwind/infer.h"

struct frame_size frame_size_infer(struct code_reader *reader, uint64_t start, uint64_t end)
{
    return (struct frame_size){0};
}

struct unwind_rule rule_infer(struct code_reader *reader, uint64_t pc, bool after_call)
{
    return (struct unwind_rule){.kind = RULE_NONE};
}

struct instruction_flow instruction_flow_infer(struct cursor code, uint64_t pc)
{
    return (struct instruction_flow){0};
}
