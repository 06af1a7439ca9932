// Finds the runtimes in live processes by the files that they have mapped, and keeps a reader for
// each (runtimes/runtime.h). A process has readers for each source, since each source is at another
// moment of its life. One thread at a time.
#pragma once

#include "runtimes/runtime.h"
#include "state/tasks.h"

struct runtime_list {
    struct runtime *const *items;
    size_t count;
};

// All zeros is empty.
struct runtime_set {
    struct token_table tokens;
    string_list notes;    // for the owner to take
    struct map processes; // by the address of each struct process
    uint64_t map_count;   // 0 until a runtime has been seen
};

void runtime_set_cleanup(struct runtime_set *set);

// Call it for each image that a process maps.
void runtime_set_note_image(struct runtime_set *set, struct image *image);
// Those of the task's process, ready to be asked about that thread at that time. The list lasts
// until the next call on the set.
struct runtime_list runtime_set_find(struct runtime_set *set, const struct task *task,
                                     uint64_t time_ns);
void runtime_set_forget_process(struct runtime_set *set, const struct process *process);
// Goes on with the catalog of a new epoch.
void runtime_set_restart(struct runtime_set *set);

// What an image keeps of the runtime in it. Readers may hold it for longer.
struct runtime_file;
void runtime_file_release(struct runtime_file *file);
