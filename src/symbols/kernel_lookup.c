#include "symbols/kernel_lookup.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/text.h"

// The kernel refuses attributes whose unused bytes are not zero.
#define ZEROED_ATTRIBUTES(name) \
    union bpf_attr name;        \
    memset(&(name), 0, sizeof(name))

static int bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
    return (int)syscall(SYS_bpf, command, attributes, sizeof *attributes);
}

// bpf_snprintf() takes its format only from a map that can no longer change.
static int create_format_map(void)
{
    static const char format[8] = "%ps";
    static const uint32_t key = 0;
    ZEROED_ATTRIBUTES(create);
    create.map_type = BPF_MAP_TYPE_ARRAY;
    create.key_size = sizeof key;
    create.value_size = sizeof format;
    create.max_entries = 1;
    create.map_flags = BPF_F_RDONLY_PROG;
    SCOPED(fd) int map = bpf(BPF_MAP_CREATE, &create);

    ZEROED_ATTRIBUTES(freeze);
    freeze.map_fd = (uint32_t)map;
    union bpf_attr update = freeze;
    update.key = (uintptr_t)&key;
    update.value = (uintptr_t)format;
    bool made =
        map >= 0 && bpf(BPF_MAP_UPDATE_ELEM, &update) == 0 && bpf(BPF_MAP_FREEZE, &freeze) == 0;
    return made ? fd_move(&map) : -1;
}

int kernel_lookup_open(void)
{
    SCOPED(fd) int map = create_format_map();
    if (map < 0)
        return -1;
    // bpf_snprintf(query->name, sizeof query->name, "%ps", &query->address, 8); return 0;
    const uint8_t set = BPF_ALU64 | BPF_MOV | BPF_K;
    const struct bpf_insn instructions[] = {
        {BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_4, BPF_REG_1},
        {BPF_ALU64 | BPF_ADD, BPF_REG_1, .imm = offsetof(struct kernel_query, name)},
        {set, BPF_REG_2, .imm = sizeof((struct kernel_query *)NULL)->name},
        {BPF_DW | BPF_IMM, BPF_REG_3, BPF_PSEUDO_MAP_VALUE, .imm = map},
        {0}, // the second half of that load
        {set, BPF_REG_5, .imm = sizeof(uint64_t)},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_snprintf},
        {set, BPF_REG_0, .imm = 0},
        {BPF_JMP | BPF_EXIT},
    };
    ZEROED_ATTRIBUTES(load);
    load.prog_type = BPF_PROG_TYPE_SYSCALL;
    load.prog_flags = BPF_F_SLEEPABLE;
    load.insns = (uintptr_t)instructions;
    load.insn_cnt = COUNT_OF(instructions);
    load.license = (uintptr_t) "Dual MIT/GPL";
    strcpy(load.prog_name, "sonde_name");
    return bpf(BPF_PROG_LOAD, &load);
}

bool kernel_lookup(int program, struct kernel_query *query)
{
    ZEROED_ATTRIBUTES(run);
    run.test.prog_fd = (uint32_t)program;
    run.test.ctx_in = (uintptr_t)query;
    run.test.ctx_size_in = sizeof *query;
    query->name[0] = 0;
    if (bpf(BPF_PROG_TEST_RUN, &run) < 0)
        return false;
    // " [module]" may follow, and an unknown address comes back as a number.
    query->name[strcspn(query->name, " ")] = 0;
    return query->name[0] && !text_starts_with(query->name, "0x");
}
