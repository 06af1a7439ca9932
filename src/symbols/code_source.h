// What the stack builder needs to know of the code at an address. A live recording gets that from
// the files that are mapped (symbols/live_code.h), and an importer from what another tool stored.
#pragma once

#include "symbols/runtime_set.h"

// The owner embeds it in its own state.
struct code_source {
    // Whether the threads are running here, so that more of their stacks and code can be read.
    bool is_live;
    struct runtime_set *runtimes; // NULL unless they are

    struct code_range (*range_of)(struct code_source *source, const struct mapping *mapping);
    // Whether the mapping is of a file that is not to be had. May be NULL, for never.
    bool (*is_missing)(const struct mapping *mapping);
    // The address may have WORD_IS_HIDDEN. Sets `*depends_on_time` if the same address may give
    // another frame later.
    frame_id (*user_frame)(struct code_source *source, const struct task *task, uint64_t address,
                           uint64_t time_ns, bool *depends_on_time);
    frame_id (*kernel_frame)(struct code_source *source, uint64_t address);
    // Takes frames that are not the program's out of a walk. May be NULL.
    void (*hide_frames)(struct code_source *source, const struct task *task,
                        struct walk_trace *trace, bool in_kernel);
};
