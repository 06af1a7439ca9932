// Writing records, and deciding whose to write.
//
// A record is stamped before its room is reserved. So where an interrupt puts a later record in
// front of it, that record's time is a true one for it too, and the rings need no sorting.
#pragma once

#include "capture/kernel/types.bpf.h"
// These need the types.
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "capture/kernel/records.h"

// A tracepoint's program, whose arguments are `arguments[0]` and on.
#define TRACEPOINT(name) SEC("tp_btf/" #name) int on_##name(__u64 *arguments)
#define ARGUMENT(type, index) ((type)arguments[index])

// Each has a section, and so a map, to itself, by which the recorder finds it.
const volatile struct kernel_constants constants SEC(".rodata.constants") = {0};
struct kernel_shared shared SEC(".data.shared") = {0};

// Where the recorder is.
__u64 own_namespace = 0;
__u64 own_root = 0;
__u64 own_root_mount = 0;
__u32 own_level = 0;

enum {
    MARKS_PER_PAGE = 4096,
    MARK_KNOWN = 1,
    MARK_FOLLOWED = 2,
    MARK_INTRODUCED = 4,
    // A process may start between the listing of its family and the start of capture.
    ANCESTORS_CHECKED = 4,
    MAX_CGROUP_DEPTH = 24,
    NAME_BYTES = 256, // of a part of a path
};

struct mark_page {
    __u8 marks[MARKS_PER_PAGE];
};

// What each CPU is in the middle of.
struct cpu_state {
    __u32 softirq; // vec + 1
    __u32 raised;  // the softirqs whose raising was recorded
    bool in_irq;
    bool in_timer;
    bool looped_back; // the thread has queued a packet that it will itself receive
    bool irq_recorded;
    bool softirq_recorded;
};

// A program never interrupts itself, so each has one of these for records too long for its stack.
enum scratch_user {
    SCRATCH_ENTRY,
    SCRATCH_EXIT,
    SCRATCH_EXEC,
    SCRATCH_COUNT
};

struct scratch {
    __u64 text_bytes;
    union {
        struct {
            struct plain_record plain;
            char text[RECORD_TEXT_BYTES];
        };
        struct {
            struct file_record file;
            char names[RECORD_TEXT_BYTES + NAME_BYTES];
        };
    };
};

// A byte for each thread id: an array is the fastest map, and its entries cannot fail to exist.
DEFINE_MAP(marks, BPF_MAP_TYPE_ARRAY, __u32, struct mark_page, PID_MAX_LIMIT / MARKS_PER_PAGE);
// By pid in the recorder's namespace: an enum root_verdict.
DEFINE_MAP(roots, BPF_MAP_TYPE_HASH, __u32, __u32, 1);
DEFINE_MAP(cpu_states, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct cpu_state, 1);
DEFINE_MAP(scratches, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct scratch, SCRATCH_COUNT);
DEFINE_MAP(rings, BPF_MAP_TYPE_ARRAY_OF_MAPS, __u32, __u32, MAX_KERNEL_RINGS);

INLINE void *lookup(void *map, __u32 key)
{
    return bpf_map_lookup_elem(map, &key);
}

INLINE void *find_ring(struct record_head *head, __u32 tid, enum record_type type)
{
    __u32 cpu = bpf_get_smp_processor_id();
    *head = (struct record_head){bpf_ktime_get_ns(), tid, (__u16)cpu, type};
    return lookup(&rings, cpu & (constants.ring_count - 1));
}

INLINE void count_loss(__u64 time_ns)
{
    if (!shared.first_lost_ns)
        shared.first_lost_ns = time_ns;
    shared.last_lost_ns = time_ns;
    __sync_fetch_and_add(&shared.lost_count, 1);
}

// NULL if the ring is full.
INLINE void *reserve(__u64 size, __u32 tid, enum record_type type)
{
    struct record_head head;
    void *ring = find_ring(&head, tid, type);
    struct record_head *record = ring ? bpf_ringbuf_reserve(ring, size, 0) : NULL;
    if (record)
        *record = head;
    else
        count_loss(head.time_ns);
    return record;
}

// The recorder looks at the rings by the clock, so that the target never pays for waking it.
INLINE void submit(void *record)
{
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

INLINE void write_plain(__u32 tid, enum record_type type, __s32 first, __s32 second, __s32 third,
                        __s32 fourth)
{
    struct plain_record *record = reserve(sizeof *record, tid, type);
    if (!record)
        return;
    record->values[0] = first;
    record->values[1] = second;
    record->values[2] = third;
    record->values[3] = fourth;
    submit(record);
}

INLINE void write_whole(struct record_head *record, __u64 size, __u32 tid, enum record_type type)
{
    void *ring = find_ring(record, tid, type);
    if (!ring || bpf_ringbuf_output(ring, record, size, BPF_RB_NO_WAKEUP))
        count_loss(record->time_ns);
}

// A helper's result as a size below `limit`, a power of two, in a way that every verifier follows.
INLINE __u64 bounded(long size, __u64 limit)
{
    __u64 result = size < 0 ? 0 : size;
    barrier_var(result);
    return result & (limit - 1);
}

INLINE struct upid *upid_at(struct pid *pid, __u32 level)
{
    return (void *)&pid->numbers[0] + (__u64)level * bpf_core_type_size(struct upid);
}

// As the recorder sees it; 0 if it cannot.
static __noinline __u32 local_id(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *upid = upid_at(pid, own_level);
    if (BPF_CORE_READ(pid, level) < own_level || (__u64)BPF_CORE_READ(upid, ns) != own_namespace)
        return 0;
    return (__u32)BPF_CORE_READ(upid, nr);
}

// These two are global, so that the verifier goes through each only once for a program.
__noinline int descends_from_root(__u64 address)
{
    struct task_struct *task = (void *)address;
    for (int i = 0; i < ANCESTORS_CHECKED; i++) {
        const __u32 *verdict = lookup(&roots, local_id(BPF_CORE_READ(task, group_leader)));
        if (verdict)
            return *verdict == ROOT_FOLLOWED;
        task = BPF_CORE_READ(task, real_parent);
    }
    return false;
}

__noinline int write_thread(__u64 address, __u32 is_followed, __u32 is_new)
{
    struct task_struct *task = (void *)address;
    struct thread_record *record = reserve(sizeof *record, BPF_CORE_READ(task, pid), RECORD_THREAD);
    if (!record)
        return false;
    record->birth_ns = BPF_CORE_READ(task, start_time);
    record->pid = local_id(BPF_CORE_READ(task, group_leader));
    record->tid = local_id(task);
    record->is_followed = is_followed;
    record->is_new = is_new;
    BPF_CORE_READ_INTO(&record->comm, task, comm);
    submit(record);
    return true;
}

// A task as a number, which is all that a global function can take.
INLINE __u64 address_of(struct task_struct *task)
{
    __u64 address = 0;
    bpf_probe_read_kernel(&address, sizeof address, &task);
    return address;
}

INLINE __u8 *mark_of(struct task_struct *task)
{
    __u32 tid = (__u32)task->pid;
    struct mark_page *page = lookup(&marks, tid / MARKS_PER_PAGE);
    return page ? &page->marks[tid % MARKS_PER_PAGE] : NULL;
}

INLINE bool is_in_cgroup(struct task_struct *task)
{
    struct cgroup_subsys_state *group = &task->cgroups->dfl_cgrp->self;
    for (int depth = 0; group && depth < MAX_CGROUP_DEPTH; depth++) {
        if (group->cgroup->kn->id == constants.cgroup_id)
            return true;
        group = group->parent;
    }
    return false;
}

// Whether it is part of the target.
INLINE bool is_followed(struct task_struct *task, __u8 *mark)
{
    if (constants.scope == KERNEL_SCOPE_MACHINE)
        return true;
    if (constants.scope == KERNEL_SCOPE_CGROUP)
        return task->pid && is_in_cgroup(task);
    if (!(*mark & MARK_KNOWN))
        *mark |= MARK_KNOWN | (descends_from_root(address_of(task)) ? MARK_FOLLOWED : 0);
    return *mark & MARK_FOLLOWED;
}

// Says who it is, unless that has been said.
INLINE void introduce(struct task_struct *task, __u8 *mark, bool followed)
{
    if (!(*mark & MARK_INTRODUCED) && write_thread(address_of(task), followed, false))
        *mark |= MARK_INTRODUCED;
}

// Whether its events are to be written now, in which case it has been introduced.
INLINE bool admit(struct task_struct *task)
{
    __u8 *mark = mark_of(task);
    if (!shared.enabled || !mark || !is_followed(task, mark))
        return false;
    introduce(task, mark, true);
    return true;
}

// The thread on this CPU, introduced even if it is not part of the target.
INLINE __u32 bystander(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u8 *mark = mark_of(task);
    if (mark)
        introduce(task, mark, is_followed(task, mark));
    return (__u32)task->pid;
}
