// From another CPU, a thread that makes many brief calls cannot be read down to its innermost
// frames: they change during the copy. From its own CPU it can, since it is not running meanwhile.
// So the reading thread pays it a visit now and then. It moves to that CPU for a few samples, and
// the scheduler lets it in at each of them, as it would any thread that wakes there.
//
// That takes the target's CPU for some 30 microseconds, so after the first moments it is done for
// at most one sample in five. A thread with a higher priority than ours is never visited.
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

// All zeros is ready. It belongs to the thread that moves.
struct visits {
    uint32_t debt; // in samples
    bool is_visiting;
    uint32_t tid;
    uint32_t cpu;
    cpu_set_t home;
};

// Call it after each reading. `was_moving` says that the frames changed while they were read.
void visits_consider(struct visits *visits, uint32_t tid, uint32_t cpu, bool was_moving);
// Lets the calling thread run anywhere again.
void visits_end(struct visits *visits);
