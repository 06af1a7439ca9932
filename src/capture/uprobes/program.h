// The BPF program that runs at each hit, and its ties to places in files. The program takes the
// probe's values and writes a sample to the current CPU's event in a map.
#pragma once

#include "base/cursor.h"
#include "capture/uprobes/uprobes.h"

// A map from each CPU's number to the descriptor of a perf event, which is -1 where there is none.
MUST_USE struct error *output_map_create(const int *events, size_t cpu_limit, int *map);

MUST_USE struct error *program_load(int output_map, const struct uprobe_fetch *fetches,
                                    size_t fetch_count, bool for_many, int *program);
// Fills in the cookie and the values of a hit from what the program wrote.
bool program_decode(struct cursor raw, struct uprobe_hit *hit);

// Whether one link can hold many probes of one process (Linux 6.10, and some older ones).
bool program_links_many(void);

// Probes in one file that share a program.
struct probe_group {
    struct binary *binary;
    int program;
    bool for_many;
    bool at_return;
    u64_vector offsets;
    u64_vector semaphores;
    u64_vector cookies;
};

// Puts the probes into a process, until the descriptors that this appends are closed.
MUST_USE struct error *probe_group_link(const struct probe_group *group, pid_t pid,
                                        u32_vector *links);
void probe_group_cleanup(struct probe_group *group);

// Where a register is in the program's context, the kernel's struct pt_regs.
int16_t program_register_offset(int dwarf_number);
