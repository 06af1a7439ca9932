// The few kernel types that the programs read. libbpf relocates each access to the running kernel.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the kernel's
typedef uint8_t __u8;
typedef uint16_t __u16, __be16;
typedef int32_t __s32;
typedef uint32_t __u32, __be32, __wsum;
typedef long long __s64;
typedef unsigned long long __u64;

// From the kernel's stable interface.
enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
    BPF_MAP_TYPE_RINGBUF = 27,
    BPF_RB_NO_WAKEUP = 1,
    SOCKFS_MAGIC = 0x534f434b,
    PIPEFS_MAGIC = 0x50495045,
    ANON_INODE_FS_MAGIC = 0x09041934,
    AF_INET = 2,
    AF_INET6 = 10,
    NET_RX_SOFTIRQ = 3,
    PID_MAX_LIMIT = 1 << 22,
};

#define INLINE static __always_inline
#define DEFINE_MAP(name, kind, key_type, value_type, entries) \
    struct {                                                  \
        __uint(type, kind);                                   \
        __type(key, key_type);                                \
        __type(value, value_type);                            \
        __uint(max_entries, entries);                         \
    } name SEC(".maps")

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned level;
    struct upid numbers[1];
};

struct kernfs_node {
    __u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct qstr {
    const unsigned char *name;
};

struct super_block {
    unsigned long s_magic;
};

struct dentry_operations {
    char *(*d_dname)(void);
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
    const struct dentry_operations *d_op;
    struct super_block *d_sb;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct inode {
    unsigned long i_ino;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};

struct fdtable {
    unsigned max_fds;
    struct file **fd;
    unsigned long *close_on_exec;
};

struct files_struct {
    struct fdtable *fdt;
};

struct fs_struct {
    struct path root;
};

struct thread_info {
    unsigned long flags;
    __u32 status;
    __u32 cpu;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned __state;
    int exit_state;
    int prio;
    int pid;
    struct task_struct *real_parent;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    __u64 start_time;
    char comm[16];
    struct fs_struct *fs;
    struct files_struct *files;
    struct css_set *cgroups;
};

// Before Linux 5.16.
struct task_struct___with_cpu {
    unsigned cpu;
};

struct linux_binprm {
    const char *filename;
};

struct in6_addr {
    __u8 bytes[16];
};

struct sock_common {
    __be32 skc_daddr;
    __be32 skc_rcv_saddr;
    __be16 skc_dport;
    __u16 skc_num;
    unsigned short skc_family;
    struct in6_addr skc_v6_daddr;
    struct in6_addr skc_v6_rcv_saddr;
};

struct sock {
    struct sock_common __sk_common;
};

struct socket {
    short type;
    struct sock *sk;
};

struct net_device {
    char name[16];
};

struct sk_buff {
    struct net_device *dev;
    unsigned len;
};

struct irqaction {
    const char *name;
};

struct block_device {
    __u32 bd_dev;
};

struct bio {
    struct block_device *bi_bdev;
};

struct gendisk {
    struct block_device *part0;
};

struct request_queue {
    struct gendisk *disk;
};

struct request {
    struct request_queue *q;
    unsigned cmd_flags;
    unsigned __data_len;
    __u64 __sector;
    struct bio *bio;
};

#include CPU_HEADER

#pragma clang attribute pop
// NOLINTEND(bugprone-reserved-identifier)
