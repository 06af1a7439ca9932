// What the CPU agent writes into its rings, and what the recorder tells it. The agent is only ever
// preloaded by the recorder that it belongs to, so these need no version.
#pragma once

#include "model/wire.h"

#define CPU_AGENT_KIND "cpu"
#define CPU_AGENT_VARIABLE "SONDE_CPU"
// It has the first digits of that variable if the recorder's clocks are used in place of timers.
#define CPU_CLOCKS_VARIABLE "SONDE_CPU_CLOCKS"
enum {
    CPU_CLOCKS_DIGITS = 16,
    SAMPLING_SIGNAL = 33, // glibc's SIGSETXID, and musl's SIGCANCEL
};

enum cpu_setting {
    CPU_SETTING_PERIOD_NS, // of a thread's time in user mode; for a timer, at least a tick
    CPU_SETTING_TICK_NS,
    CPU_SETTING_USES_CLOCKS,
    CPU_SETTING_FOLLOWS_FRAMES, // 1 to ask for CPU_CHAIN
};

// A sample is a CPU_REGISTERS, any number of CPU_STACK and CPU_PYTHON, and a CPU_SAMPLED. Copies of
// code objects (runtimes/python/agent_wire.h) may come in between.
enum cpu_tag {
    CPU_REGISTERS = WIRE_FIRST_FREE_TAG, // all of them, by their DWARF numbers
    CPU_STACK,     // the next words of the stack, upwards from the stack pointer
    CPU_SAMPLED,   // the value is the process's own pid; each cpu_sampled_word
    CPU_UNSAMPLED, // the value is a cpu_obstacle, which keeps some thread from being sampled
    CPU_CHAIN,     // may come before CPU_SAMPLED: the return addresses that frame pointers lead to
    // The next items of a reading (runtimes/python/reading.h). The value has its flags.
    CPU_PYTHON,
    CPU_CLOCK_WANTED,    // for this thread: the address of a token, and the token
    CPU_CLOCKS_UNWANTED, // in this process, from now on
};

enum cpu_sampled_word {
    CPU_SAMPLED_CLOCK_NS, // the thread's CPU time
    CPU_SAMPLED_UNLOAD_COUNT,
    CPU_SAMPLED_CPU,
    CPU_SAMPLED_SIGNAL_COUNT, // how many its clock has sent
    CPU_SAMPLED_PERIODS,      // that it stands for: more than 1 where samples cost too much
    CPU_SAMPLED_WORDS
};

enum {
    CPU_STACK_PART_WORDS = 2048,
    CPU_STACK_PARTS = 4,
    CPU_MAX_SAMPLED_PERIODS = 64,
    CPU_PYTHON_PART_ITEMS = 128,
    CPU_PYTHON_OFFER_BYTES = 512,
    CPU_CHAIN_WORDS = 128,
};
#define CPU_STACK_COPY_BYTES (sizeof(uint64_t) * CPU_STACK_PART_WORDS * CPU_STACK_PARTS)

enum cpu_obstacle {
    CPU_NO_MEMORY,
    CPU_NO_TIMER,
    CPU_SMALL_SIGNAL_STACK,
    CPU_SECCOMP_FILTER,
    CPU_OBSTACLE_COUNT,
};

// How often a process has called dlclose(), so that the recorder knows when another library may
// have taken the place of one. Processes may share a count.
struct cpu_mailbox {
    _Atomic uint32_t unload_counts[(WIRE_ALIGNMENT - CPU_PYTHON_OFFER_BYTES) / sizeof(uint32_t)];
    uint64_t python_offer[CPU_PYTHON_OFFER_BYTES / sizeof(uint64_t)];
};

static inline struct python_offer *cpu_python_offer(struct cpu_mailbox *mailbox)
{
    return (struct python_offer *)mailbox->python_offer;
}

static inline _Atomic uint32_t *cpu_unload_count(struct cpu_mailbox *mailbox, uint32_t pid)
{
    return &mailbox->unload_counts[pid % COUNT_OF(mailbox->unload_counts)];
}

// The kernel's CPU clocks. POSIX names only the exact ones; the others are counted at each
// scheduler tick, for whichever thread it interrupts.
enum cpu_clock_kind {
    CPU_CLOCK_TICKS = 0,
    CPU_CLOCK_USER_TICKS = 1,
    CPU_CLOCK_EXACT = 2,
    CPU_CLOCK_OF_THREAD = 4, // added to one of the above
};

// `id` is that of a process or a thread; 0 is the caller.
static inline int cpu_clock_id(uint32_t id, unsigned kind)
{
    return (int)(~id << 3 | kind);
}
