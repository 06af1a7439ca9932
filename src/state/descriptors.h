// What a thread's descriptors are open on. Threads share a table by counted reference.
//
// A descriptor is forgotten when a call to close it begins, and known when the call that made it
// ends, since another thread may use its number in between.
#pragma once

#include "base/map.h"
#include "model/event.h"
#include "state/syscalls.h"

// Shared by a descriptor's copies.
struct open_file {
    size_t references;
    char *path;
    string_id path_id; // as in the event that named it
};

struct descriptor {
    struct open_file *file;
    bool close_on_exec;
};

struct descriptor_table {
    size_t references;
    struct map descriptors; // by fd
};

struct descriptor_table *descriptor_table_create(void);
// These two give NULL for NULL.
struct descriptor_table *descriptor_table_share(struct descriptor_table *table);
struct descriptor_table *descriptor_table_copy(const struct descriptor_table *table);
// Drops the reference, if there is one, and leaves NULL.
void descriptor_table_release(struct descriptor_table **table);
// Makes every descriptor unknown.
void descriptor_table_forget(struct descriptor_table *table);

// NULL if it is not known.
const struct open_file *descriptor_table_find(const struct descriptor_table *table, int64_t fd);
void descriptor_table_change(struct descriptor_table *table, const struct descriptor_event *change,
                             const char *path);

// These may give the thread a table of its own.
void descriptor_table_exec(struct descriptor_table **table);
void descriptor_table_enter_call(struct descriptor_table **table, enum syscall_role role,
                                 const struct syscall_entry_event *call);
void descriptor_table_exit_call(struct descriptor_table **table, enum syscall_role role,
                                const struct syscall_entry_event *call, int64_t result);

// Whether the call returns a copy of its descriptor.
bool syscall_duplicates(enum syscall_role role, const struct syscall_entry_event *call);
