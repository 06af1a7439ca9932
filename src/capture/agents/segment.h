// One agent's shared segment, as the recorder maps it. The target can write anything there, so the
// layout is checked once and copied.
//
// Limits: rings of 64 KiB to 1 GiB; a mailbox of at most 1 GiB.
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/vector.h"
#include "model/wire.h"

struct agent_segment {
    int fd;
    ino_t inode;
    struct wire_layout layout;
    struct robust_list *entry; // private, at SEGMENT_ENTRY_OFFSET before the control's state
    struct wire_control *control;
    void *mailbox;
};

#define SEGMENT_ENTRY_OFFSET (WIRE_ALIGNMENT + offsetof(struct wire_control, state))

// Takes `fd`, even on failure. `segment` needs cleaning up either way.
MUST_USE struct error *segment_open(int fd, struct agent_segment *segment);
void segment_cleanup(struct agent_segment *segment);

// NULL on failure. The caller unmaps it.
const uint64_t *segment_map_ring(const struct agent_segment *segment, size_t index);
// Gives the pages of the mailbox and the rings back to the kernel.
void segment_release_memory(const struct agent_segment *segment);

// Appends the inode of each segment of that kind that the process has mapped. False if its
// mappings cannot be read.
bool segment_list(pid_t pid, const char *kind, u64_vector *inodes);
// A descriptor for one of those, or -1. Only the process's own user and root can get one.
int segment_reach(pid_t pid, const char *kind, uint64_t inode);
