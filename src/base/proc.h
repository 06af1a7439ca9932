// What /proc says about processes (proc(5)). A process can vanish at any moment, so absence is an
// ordinary answer here.
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/vector.h"

struct proc_stat {
    char comm[64];
    char state;
    pid_t parent;
    bool exiting; // a zombie, or on its way there
    bool kernel_thread;
    uint64_t user_ticks;
    uint64_t system_ticks;
    uint64_t children_user_ticks; // of those that it has reaped
    uint64_t children_system_ticks;
    uint64_t start_ns; // on CLOCK_BOOTTIME, to a clock tick
    int cpu;           // where it last ran
};

bool proc_parse_stat(const char *text, struct proc_stat *stat);
bool proc_read_stat(pid_t pid, pid_t tid, struct proc_stat *stat);

struct cpu_use {
    uint64_t total_ns;
    uint64_t system_ns; // the part of it in the kernel
};

// Adds that of a process's threads and of the children that it has reaped.
void proc_add_cpu_use(pid_t pid, struct cpu_use *use);
// A value of /proc/PID/status, or NULL. The caller frees it.
char *proc_status_field(pid_t pid, const char *key);
// One of its sets of signals, such as "SigBlk". Signal 1 is the lowest bit. All of them, if it
// cannot be read.
uint64_t proc_signal_set(pid_t tid, const char *key);
// The kernel's account of a thread's time, from /proc/PID/task/TID/schedstat.
struct proc_schedstat {
    uint64_t running_ns;  // up to its last clock tick or switch
    uint64_t runnable_ns; // waiting for a CPU; counted when it gets one
    uint64_t runs;        // times that it came on to a CPU
};

bool proc_read_schedstat(pid_t pid, pid_t tid, struct proc_schedstat *times);
// The id that the process or thread has in its own PID namespace.
pid_t proc_inner_pid(pid_t pid);
// The process that a thread belongs to, or 0.
pid_t proc_process_of(pid_t tid);

// What a descriptor is open on, as in "pipe:[123]", or NULL. The caller frees it.
char *proc_descriptor_target(pid_t tid, int fd);
// Whether the pids in /proc are those of our PID namespace.
bool proc_is_ours(void);

// These append.
void proc_list_descriptors(pid_t tid, u64_vector *fds);
void proc_list_processes(u64_vector *pids);
void proc_list_threads(pid_t pid, u64_vector *tids);
// Adds every descendant of the processes in `pids`, parents first, leaving out this process.
void proc_add_descendants(u64_vector *pids);
// The same, leaving out the processes in `spared` and their descendants.
void proc_add_descendants_except(u64_vector *pids, const u64_vector *spared);
// The descendants of this process that have yet to exit, with the same exception.
void proc_list_own_descendants(u64_vector *pids, const u64_vector *spared);
// Whether any thread of the process has yet to exit.
bool proc_is_alive(pid_t pid);

struct proc_mapping {
    uint64_t start;
    uint64_t end;
    uint64_t file_offset;
    uint64_t device;
    uint64_t inode;
    bool executable;
    bool is_data;     // writable and private
    const char *path; // points into the line; "" for anonymous memory
};

typedef VECTOR(struct proc_mapping) proc_mappings;

bool proc_parse_mapping(const char *line, struct proc_mapping *mapping);
// Appends all those of `maps`, which may be NULL, and which is cut into lines.
void proc_parse_mappings(char *maps, proc_mappings *mappings);
// The text of the process's maps, through a thread that still lives, whose id goes to `tid`.
// NULL or "" if there is none, or if it may not be read. The caller frees it.
char *proc_read_maps(pid_t pid, pid_t *tid);

// The path of this program, also where it was started through ld.so; "" without /proc. The caller
// frees it.
char *proc_own_program(void);

// Reads another process's memory without stopping it. Returns how many bytes could be read.
size_t proc_read_memory(pid_t tid, uint64_t address, void *data, size_t size);
