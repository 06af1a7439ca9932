// Runs an entry's call frame instructions (DWARF 5, section 6.4.2).
#include <dwarf.h>

#include "unwind/cfi.h"

enum {
    USUAL_REMEMBERED_ROWS = 1,
    MAX_REMEMBERED_ROWS = 8,
};

struct machine {
    const struct cfi_section *section;
    const struct cfi_entry *entry;
    struct cursor in;
    uint64_t location;
    struct cfi_row *row;
    const struct cfi_row *initial_row;
    struct cfi_row *remembered;
    size_t remembered_count;
    size_t remembered_capacity;
};

// Registers that a walk has no use for, such as vector registers, are dropped.
static void set_rule(struct machine *machine, uint64_t number, struct cfi_rule rule)
{
    if (number < REGISTER_COUNT)
        machine->row->registers[number] = rule;
}

static void restore_rule(struct machine *machine, uint64_t number)
{
    if (number < REGISTER_COUNT)
        machine->row->registers[number] = machine->initial_row->registers[number];
}

static int64_t read_factored(struct machine *machine, bool is_signed)
{
    uint64_t value =
        is_signed ? (uint64_t)cursor_signed_varint(&machine->in) : cursor_varint(&machine->in);
    return (int64_t)(value * (uint64_t)machine->entry->data_factor);
}

static uint16_t read_register(struct machine *machine)
{
    return (uint16_t)min_u64(cursor_varint(&machine->in), UINT16_MAX);
}

static void read_offset_rule(struct machine *machine, uint64_t number, enum cfi_how how,
                             bool is_signed)
{
    set_rule(machine, number,
             (struct cfi_rule){.how = (uint16_t)how, .offset = read_factored(machine, is_signed)});
}

static struct cfi_rule read_expression(struct machine *machine, enum cfi_how how)
{
    struct cursor expression = cursor_slice(&machine->in, cursor_varint(&machine->in));
    return (struct cfi_rule){.how = (uint16_t)how,
                             .expression = expression.at,
                             .expression_size = (uint32_t)cursor_left(&expression)};
}

static bool run_register_instruction(struct machine *machine, uint8_t opcode)
{
    uint16_t number = read_register(machine);
    switch (opcode) {
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        read_offset_rule(machine, number, CFI_AT_OFFSET, opcode == DW_CFA_offset_extended_sf);
        return true;
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        read_offset_rule(machine, number, CFI_IS_OFFSET, opcode == DW_CFA_val_offset_sf);
        return true;
    case DW_CFA_GNU_negative_offset_extended:
        set_rule(
            machine, number,
            (struct cfi_rule){.how = CFI_AT_OFFSET,
                              .offset = (int64_t)(0 - (uint64_t)read_factored(machine, false))});
        return true;
    case DW_CFA_restore_extended:
        restore_rule(machine, number);
        return true;
    case DW_CFA_undefined:
        set_rule(machine, number, (struct cfi_rule){.how = CFI_UNDEFINED});
        return true;
    case DW_CFA_same_value:
        set_rule(machine, number, (struct cfi_rule){.how = CFI_SAME});
        return true;
    case DW_CFA_register:
        set_rule(machine, number,
                 (struct cfi_rule){.how = CFI_IN_REGISTER, .number = read_register(machine)});
        return true;
    case DW_CFA_expression:
        set_rule(machine, number, read_expression(machine, CFI_AT_EXPRESSION));
        return true;
    case DW_CFA_val_expression:
        set_rule(machine, number, read_expression(machine, CFI_IS_EXPRESSION));
        return true;
    default:
        return false;
    }
}

static bool run_cfa_instruction(struct machine *machine, uint8_t opcode)
{
    struct cfi_rule *cfa = &machine->row->cfa;
    if (opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_sf ||
        opcode == DW_CFA_def_cfa_register) {
        cfa->how = CFI_IN_REGISTER;
        cfa->number = read_register(machine);
    }
    switch (opcode) {
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_offset:
        cfa->offset = (int64_t)cursor_varint(&machine->in);
        return true;
    case DW_CFA_def_cfa_sf:
    case DW_CFA_def_cfa_offset_sf:
        cfa->offset = read_factored(machine, true);
        return true;
    case DW_CFA_def_cfa_register:
        return true;
    case DW_CFA_def_cfa_expression: {
        // Hand-written code goes back to a register afterwards, and counts on the old offset.
        int64_t offset = cfa->offset;
        *cfa = read_expression(machine, CFI_IS_EXPRESSION);
        cfa->offset = offset;
        return true;
    }
    default:
        return run_register_instruction(machine, opcode);
    }
}

static void advance(struct machine *machine, uint64_t delta)
{
    machine->location += delta * machine->entry->code_factor;
}

static bool run_instruction(struct machine *machine, uint8_t opcode)
{
    // Three instructions keep their operand in the low six bits.
    uint8_t operand = opcode & 0x3f;
    switch (opcode & 0xc0 ? opcode & 0xc0 : opcode) {
    case DW_CFA_advance_loc:
        advance(machine, operand);
        return true;
    case DW_CFA_offset:
        read_offset_rule(machine, operand, CFI_AT_OFFSET, false);
        return true;
    case DW_CFA_restore:
        restore_rule(machine, operand);
        return true;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        advance(machine, cursor_fixed(&machine->in, (size_t)1 << (opcode - DW_CFA_advance_loc1)));
        return true;
    case DW_CFA_set_loc:
        machine->location =
            cfi_read_pointer(&machine->in, machine->entry->pointer_encoding, machine->section);
        return true;
    case DW_CFA_remember_state:
        if (machine->remembered_count == machine->remembered_capacity)
            return false;
        machine->remembered[machine->remembered_count++] = *machine->row;
        return true;
    case DW_CFA_restore_state:
        if (!machine->remembered_count)
            return false;
        *machine->row = machine->remembered[--machine->remembered_count];
        return true;
    case DW_CFA_GNU_args_size:
        cursor_varint(&machine->in);
        return true;
    case DW_CFA_AARCH64_negate_ra_state: // every return address is stripped, signed or not
    case DW_CFA_nop:
        return true;
    default:
        return run_cfa_instruction(machine, opcode);
    }
}

static bool run_program(struct machine *machine, struct cursor program, uint64_t address)
{
    machine->in = program;
    while (cursor_left(&machine->in) && machine->location <= address) {
        if (!run_instruction(machine, cursor_u8(&machine->in)))
            return false;
    }
    return !machine->in.overrun;
}

// A function saves the link register inside its own frame. The rules of glibc 2.36's
// _dl_runtime_resolve leave out what the PLT has pushed, and so put it above.
static void enclose_link(const struct cfi_entry *entry, struct cfi_row *row)
{
    const struct cfi_rule *link = &row->registers[entry->return_register];
    if (entry->return_register != REGISTER_LINK || entry->is_signal_frame ||
        row->cfa.how != CFI_IN_REGISTER || link->how != CFI_AT_OFFSET || link->offset != 8)
        return;
    const uint64_t pushed = 16;
    row->cfa.offset = (int64_t)((uint64_t)row->cfa.offset + pushed);
    for (struct cfi_rule *rule = row->registers; rule < row->registers + REGISTER_COUNT; rule++)
        rule->offset = (int64_t)((uint64_t)rule->offset - pushed);
}

static bool find_row(const struct cfi_section *section, const struct cfi_entry *entry,
                     uint64_t address, struct cfi_row *row, struct cfi_row *remembered,
                     size_t capacity)
{
    *row = (struct cfi_row){0};
    struct machine machine = {
        .section = section,
        .entry = entry,
        .location = entry->start,
        .row = row,
        .initial_row = row,
        .remembered = remembered,
        .remembered_capacity = capacity,
    };
    if (entry->return_register >= REGISTER_COUNT ||
        !run_program(&machine, entry->initial_program, address))
        return false;
    const struct cfi_row initial_row = *row;
    machine.initial_row = &initial_row;
    if (!run_program(&machine, entry->program, address))
        return false;
    if (HAS_LINK_REGISTER)
        enclose_link(entry, row);
    return row->cfa.how != CFI_UNSPECIFIED;
}

__attribute__((noinline)) static bool find_nested_row(const struct cfi_section *section,
                                                      const struct cfi_entry *entry,
                                                      uint64_t address, struct cfi_row *row)
{
    struct cfi_row remembered[MAX_REMEMBERED_ROWS];
    return find_row(section, entry, address, row, remembered, COUNT_OF(remembered));
}

// This also runs on a target's stack, which may be small, and compilers do not nest states.
bool cfi_row_at(const struct cfi_section *section, const struct cfi_entry *entry, uint64_t address,
                struct cfi_row *row)
{
    struct cfi_row remembered[USUAL_REMEMBERED_ROWS];
    return find_row(section, entry, address, row, remembered, COUNT_OF(remembered)) ||
           find_nested_row(section, entry, address, row);
}
