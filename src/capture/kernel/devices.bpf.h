// Interrupts, disks, packets and pages.
#pragma once

#include "capture/kernel/common.bpf.h"
#include "model/kernel_events.h"

enum {
    MAX_REQUESTS = 16384,
    REQUEST_OPERATION_MASK = 0xff,
};

// By the address of a bio: the thread that made it.
DEFINE_MAP(bio_owners, BPF_MAP_TYPE_LRU_HASH, __u64, __u32, MAX_REQUESTS);
// By the address of a request that was recorded: its first sector.
DEFINE_MAP(requests, BPF_MAP_TYPE_LRU_HASH, __u64, __u64, MAX_REQUESTS);

// Whether it was recorded.
INLINE bool write_named(enum record_type type, __s32 first, __s32 second, const char *name)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct named_record *record = admit(task) ? reserve(sizeof *record, task->pid, type) : NULL;
    if (!record)
        return false;
    record->plain.values[0] = first;
    record->plain.values[1] = second;
    bpf_probe_read_kernel_str(record->name, sizeof record->name, name);
    submit(record);
    return true;
}

INLINE bool write_value(enum record_type type, __s32 value)
{
    struct task_struct *task = bpf_get_current_task_btf();
    bool admitted = admit(task);
    if (admitted)
        write_plain(task->pid, type, value, 0, 0, 0);
    return admitted;
}

INLINE int enter_irq(__s32 irq, const char *name)
{
    struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (!cpu)
        return 0;
    cpu->in_irq = true;
    cpu->irq_recorded = constants.wants_irqs && write_named(RECORD_IRQ_ENTRY, irq, 0, name);
    return 0;
}

INLINE int exit_irq(__s32 irq)
{
    struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (!cpu)
        return 0;
    if (constants.wants_irqs && cpu->irq_recorded)
        write_value(RECORD_IRQ_EXIT, irq);
    cpu->in_irq = cpu->irq_recorded = false;
    return 0;
}

// Programs are attached in this order, so each exit stands before its entry. Otherwise an interrupt
// between the two attachments would leave its CPU marked as being in it.
TRACEPOINT(irq_handler_exit)
{
    return exit_irq(ARGUMENT(int, 0));
}

TRACEPOINT(irq_handler_entry)
{
    return enter_irq(ARGUMENT(int, 0), ARGUMENT(struct irqaction *, 1)->name);
}

#if HAS_LOCAL_TIMER
TRACEPOINT(local_timer_exit)
{
    return exit_irq(IRQ_LOCAL_TIMER);
}

TRACEPOINT(local_timer_entry)
{
    return enter_irq(IRQ_LOCAL_TIMER, NULL);
}
#endif

INLINE int note_timer(bool inside)
{
    struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (cpu)
        cpu->in_timer = inside;
    return 0;
}

TRACEPOINT(hrtimer_expire_exit)
{
    return note_timer(false);
}

TRACEPOINT(hrtimer_expire_entry)
{
    return note_timer(true);
}

TRACEPOINT(softirq_raise)
{
    struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (cpu && write_value(RECORD_SOFTIRQ_RAISE, ARGUMENT(int, 0)))
        cpu->raised |= 1U << ARGUMENT(int, 0) % 32;
    return 0;
}

TRACEPOINT(softirq_exit)
{
    struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (!cpu)
        return 0;
    if (constants.wants_irqs && cpu->softirq_recorded)
        write_plain((__u32)bpf_get_current_pid_tgid(), RECORD_SOFTIRQ_EXIT, ARGUMENT(int, 0), 0, 0,
                    0);
    cpu->looped_back &= ARGUMENT(int, 0) != NET_RX_SOFTIRQ;
    cpu->softirq = 0;
    cpu->softirq_recorded = false;
    return 0;
}

// One that the target raised is recorded wherever it runs.
TRACEPOINT(softirq_entry)
{
    struct cpu_state *cpu = lookup(&cpu_states, 0);
    __u32 vec = ARGUMENT(__u32, 0) % 32;
    if (!cpu)
        return 0;
    cpu->softirq = vec + 1;
    cpu->softirq_recorded = constants.wants_irqs && shared.enabled &&
                            (cpu->raised >> vec & 1 || admit(bpf_get_current_task_btf()));
    cpu->raised &= ~(1U << vec);
    if (constants.wants_irqs && cpu->softirq_recorded)
        write_plain(bystander(), RECORD_SOFTIRQ_ENTRY, (__s32)vec, 0, 0, 0);
    return 0;
}

TRACEPOINT(netif_rx)
{
    struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (cpu && !cpu->in_irq && !cpu->in_timer && !cpu->softirq)
        cpu->looped_back = true;
    return 0;
}

// Short of the whole machine, a packet counts only if a thread of the target brought it about.
INLINE int write_packet(struct net_device *device, __u32 size, bool sent)
{
    const struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (cpu && (constants.scope == KERNEL_SCOPE_MACHINE ||
                (!cpu->in_irq && !cpu->in_timer &&
                 (!cpu->softirq || (cpu->softirq == NET_RX_SOFTIRQ + 1 && cpu->looped_back)))))
        write_named(RECORD_PACKET, (__s32)size, sent, device->name);
    return 0;
}

TRACEPOINT(net_dev_xmit)
{
    return ARGUMENT(int, 1)
               ? 0
               : write_packet(ARGUMENT(struct net_device *, 2), ARGUMENT(__u32, 3), true);
}

TRACEPOINT(netif_receive_skb)
{
    struct sk_buff *packet = ARGUMENT(struct sk_buff *, 0);
    return write_packet(packet->dev, packet->len, false);
}

// This runs in the thread that wants the data, whereas a worker may issue the request.
TRACEPOINT(block_getrq)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 bio = arguments[0];
    __u32 tid = (__u32)task->pid;
    if (admit(task))
        bpf_map_update_elem(&bio_owners, &bio, &tid, 0);
    else
        bpf_map_delete_elem(&bio_owners, &bio);
    return 0;
}

INLINE struct block_record *reserve_block(struct request *request, __u64 sector,
                                          enum record_type type)
{
    struct block_record *record = reserve(sizeof *record, bystander(), type);
    if (record) {
        record->sector = sector;
        record->device = request->q->disk->part0->bd_dev;
    }
    return record;
}

TRACEPOINT(block_rq_issue)
{
    struct request *request = ARGUMENT(struct request *, 0);
    __u64 key = (__u64)request->bio;
    __u64 sector = request->__sector;
    const __u32 *known = bpf_map_lookup_elem(&bio_owners, &key);
    __u32 owner = known ? *known : 0;
    if (!shared.enabled || !request->__data_len ||
        (!known && constants.scope != KERNEL_SCOPE_MACHINE))
        return 0;
    bpf_map_delete_elem(&bio_owners, &key);
    key = arguments[0];
    bpf_map_update_elem(&requests, &key, &sector, 0);
    struct block_record *record = reserve_block(request, sector, RECORD_BLOCK_ISSUE);
    if (!record)
        return 0;
    record->partition = request->bio->bi_bdev->bd_dev;
    record->size_bytes = request->__data_len;
    record->operation = request->cmd_flags & REQUEST_OPERATION_MASK;
    record->owner = owner;
    submit(record);
    return 0;
}

TRACEPOINT(block_rq_complete)
{
    struct request *request = ARGUMENT(struct request *, 0);
    __u64 key = arguments[0];
    const __u64 *known = bpf_map_lookup_elem(&requests, &key);
    if (!known || ARGUMENT(__u32, 2) < request->__data_len)
        return 0;
    __u64 sector = *known;
    bpf_map_delete_elem(&requests, &key);
    struct block_record *record = reserve_block(request, sector, RECORD_BLOCK_COMPLETE);
    if (!record)
        return 0;
    record->operation = ARGUMENT(__u8, 1);
    submit(record);
    return 0;
}

// What an interrupt allocates or frees is not the target's doing.
INLINE int write_pages(enum record_type type, __s32 order)
{
    const struct cpu_state *cpu = lookup(&cpu_states, 0);
    if (cpu && (constants.scope == KERNEL_SCOPE_MACHINE ||
                !(cpu->in_irq || cpu->in_timer || cpu->softirq)))
        write_value(type, order);
    return 0;
}

TRACEPOINT(mm_page_alloc)
{
    return arguments[0] ? write_pages(RECORD_PAGE_ALLOC, ARGUMENT(int, 1)) : 0;
}

TRACEPOINT(mm_page_free)
{
    return write_pages(RECORD_PAGE_FREE, ARGUMENT(int, 1));
}
