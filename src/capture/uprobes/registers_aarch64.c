#include "capture/uprobes/program.h"

// The context holds x0 to x30, sp and pc in that order.
int16_t program_register_offset(int dwarf_number)
{
    int place = dwarf_number == REGISTER_PC ? 32 : dwarf_number == REGISTER_SP ? 31 : dwarf_number;
    return (int16_t)(8 * place);
}

uint64_t uprobe_argument(const struct registers *registers, unsigned index)
{
    return index < 8 ? registers->values[index] : 0;
}

uint64_t uprobe_return_value(const struct registers *registers)
{
    return registers->values[0];
}

int uprobe_register_named(const char *name, uint8_t *shift)
{
    *shift = 0;
    if (!strcmp(name, "sp"))
        return REGISTER_SP;
    bool is_general = (*name == 'x' || *name == 'w') && name[1] >= '0' && name[1] <= '9';
    unsigned long number = is_general ? strtoul(name + 1, NULL, 10) : 31;
    return number < 31 ? (int)number : UPROBE_NO_REGISTER;
}
