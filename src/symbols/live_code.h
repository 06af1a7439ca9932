// The code of live processes: their mapped files, the unwind tables of those, and what their
// runtimes say of generated code. It makes frames of addresses, and sees to it that each new frame
// gets named. All the sources of a recording share one, each with its own table of tasks. One
// thread at a time.
#pragma once

#include "symbols/code_source.h"
#include "symbols/image_set.h"
#include "symbols/namer.h"

struct live_code;

// `namer` must outlive it.
struct live_code *live_code_create(struct catalog *catalog, struct namer *namer);
void live_code_destroy(struct live_code *code);

// What the processes of a user have mapped is kept. Its table must stay where it is.
void live_code_add_user(struct live_code *code, const struct task_table *tasks);
// Returns how many are left.
size_t live_code_remove_user(struct live_code *code, const struct task_table *tasks);

struct code_source *live_code_source(struct live_code *code);

// Adds the mapping to the task's process. Returns its image, or NULL if it is not code after all.
struct image *live_code_map(struct live_code *code, const struct task *task,
                            const struct mapped_code *mapped);
// The frame of an address that someone else has unwound.
frame_id live_code_frame(struct live_code *code, const struct task *task, uint64_t address,
                         uint64_t time_ns);
// While this is set, an interpreter's own frames get no lines. Allocations come from all over it,
// so finding those would cost more than all the rest of a short recording.
void live_code_spare_interpreter_lines(struct live_code *code, bool spares);
// Sees to the naming of a new frame that someone else has interned, if its file is still held.
void live_code_name(struct live_code *code, frame_id id);

void live_code_forget_process(struct live_code *code, const struct process *process);
// Call it about once a second, and before an epoch ends: it passes on late names and frees what no
// listed process needs.
void live_code_tidy(struct live_code *code);
// Goes on with the catalog of a new epoch.
void live_code_restart(struct live_code *code, struct catalog *catalog);
