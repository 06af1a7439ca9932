// The threads that a tracer has seen, for whoever turns its records into events. All zeros is
// empty.
#pragma once

#include "state/descriptors.h"

struct roster_thread {
    uint32_t pid;
    uint32_t tid;
    uint32_t generation;
    thread_id id; // 0 until it is needed
    char comm[32];
    uint64_t ended_ns; // 0 while it lives

    // For the owner.
    uint64_t birth;

    const struct syscall_traits *call; // the one that it is in, or NULL
    struct syscall_entry_event entry;
    char *path;                           // freed with it
    struct descriptor_table *descriptors; // released with it
};

struct roster {
    struct map threads; // by the tracer's id
    uint32_t last_generation;
};

void roster_cleanup(struct roster *roster);

// NULL if it is not listed.
static inline struct roster_thread *roster_find(const struct roster *roster, uint32_t key)
{
    return map_pointer(&roster->threads, key);
}

// Lists a thread in place of any with that key. Key 0 is the idle thread.
struct roster_thread *roster_add(struct roster *roster, uint32_t key, uint32_t pid, uint32_t tid);
void roster_remove(struct roster *roster, uint32_t key);
void roster_rename(struct roster_thread *thread, const char *comm);
// 0 for NULL.
thread_id roster_id(struct roster_thread *thread, struct catalog *catalog);
// For a new epoch: forgets ids, and the threads that ended before that time.
void roster_restart(struct roster *roster, uint64_t ended_before_ns);
