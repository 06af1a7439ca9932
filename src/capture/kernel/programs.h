// The BPF programs, loaded and attached, with their rings.
#pragma once

#include "capture/kernel/records.h"
#include "capture/kernel/rings.h"
#include "capture/source.h"

struct programs;

// They write nothing until `enabled` is set.
MUST_USE struct error *programs_open(const struct capture_settings *settings, unsigned parts,
                                     struct programs **result);
void programs_destroy(struct programs *programs);
DEFINE_SCOPED(programs)

struct kernel_shared *programs_shared(const struct programs *programs);
struct kernel_rings *programs_rings(struct programs *programs);
// Has each CPU write who is on it.
void programs_find_running(const struct programs *programs);
// How often the kernel has not run a program, because it was running already on that CPU.
uint64_t programs_skipped(const struct programs *programs);
