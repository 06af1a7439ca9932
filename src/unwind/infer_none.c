// Stands in for the instruction decoder in a build without Zydis.
#include "unwind/infer.h"

struct unwind_rule rule_infer(struct code_reader *reader, uint64_t pc, bool after_call)
{
    return (struct unwind_rule){.kind = RULE_NONE};
}
