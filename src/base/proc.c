#include "base/proc.h"

#include <sys/sysmacros.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

// Field numbers of /proc/PID/stat, and bits of its flags field.
enum {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_USER = 14,
    STAT_SYSTEM = 15,
    STAT_CHILDREN_USER = 16,
    STAT_CHILDREN_SYSTEM = 17,
    STAT_START = 22,
    STAT_CPU = 39
};
enum {
    TASK_EXITING = 0x4,
    TASK_KERNEL_THREAD = 0x200000
};

static uint64_t ticks_ns(uint64_t ticks)
{
    return ticks * (SECONDS(1) / (uint64_t)sysconf(_SC_CLK_TCK));
}

bool proc_parse_stat(const char *text, struct proc_stat *stat)
{
    // The name may itself hold parentheses and spaces.
    const char *open = strchr(text, '(');
    const char *close = strrchr(text, ')');
    if (!open || !close || close < open || close[1] != ' ' || !close[2])
        return false;
    *stat = (struct proc_stat){.state = close[2]};
    memcpy(stat->comm, open + 1, min_u64((size_t)(close - open - 1), sizeof stat->comm - 1));

    uint64_t fields[STAT_CPU + 1] = {0};
    const char *at = close + 3;
    for (int field = STAT_STATE + 1; field <= STAT_CPU; field++) {
        char *end;
        fields[field] = strtoull(at, &end, 10);
        if (end == at)
            return false;
        at = end;
    }
    stat->parent = (pid_t)fields[STAT_PARENT];
    stat->exiting = (fields[STAT_FLAGS] & TASK_EXITING) || stat->state == 'Z' || stat->state == 'X';
    stat->kernel_thread = fields[STAT_FLAGS] & TASK_KERNEL_THREAD;
    stat->start_ns = ticks_ns(fields[STAT_START]);
    stat->user_ticks = fields[STAT_USER];
    stat->system_ticks = fields[STAT_SYSTEM];
    stat->children_user_ticks = fields[STAT_CHILDREN_USER];
    stat->children_system_ticks = fields[STAT_CHILDREN_SYSTEM];
    stat->cpu = (int)fields[STAT_CPU];
    return true;
}

bool proc_read_stat(pid_t pid, pid_t tid, struct proc_stat *stat)
{
    SCOPED(memory) char *text = file_text("/proc/%d/task/%d/stat", pid, tid);
    return text && proc_parse_stat(text, stat);
}

void proc_add_cpu_use(pid_t pid, struct cpu_use *use)
{
    struct proc_stat stat;
    SCOPED(memory) char *text = file_text("/proc/%d/stat", pid);
    if (!text || !proc_parse_stat(text, &stat))
        return;
    uint64_t system_ns = ticks_ns(stat.system_ticks + stat.children_system_ticks);
    use->system_ns += system_ns;
    use->total_ns += system_ns + ticks_ns(stat.user_ticks + stat.children_user_ticks);
}

bool proc_read_schedstat(pid_t pid, pid_t tid, struct proc_schedstat *times)
{
    SCOPED(memory) char *text = file_text("/proc/%d/task/%d/schedstat", pid, tid);
    char *at = text;
    if (!text || !*text)
        return false;
    times->running_ns = strtoull(at, &at, 10);
    times->runnable_ns = strtoull(at, &at, 10);
    times->runs = strtoull(at, &at, 10);
    return true;
}

char *proc_status_field(pid_t pid, const char *key)
{
    SCOPED(memory) char *status = file_text("/proc/%d/status", pid);
    return text_field(status, key);
}

uint64_t proc_signal_set(pid_t tid, const char *key)
{
    SCOPED(memory) char *set = proc_status_field(tid, key);
    return set ? strtoull(set, NULL, 16) : UINT64_MAX;
}

pid_t proc_inner_pid(pid_t pid)
{
    SCOPED(memory) char *pids = proc_status_field(pid, "NSpid");
    if (!pids)
        return pid;
    const char *last = strrchr(pids, '\t');
    return (pid_t)strtol(last ? last : pids, NULL, 10);
}

pid_t proc_process_of(pid_t tid)
{
    SCOPED(memory) char *group = proc_status_field(tid, "Tgid");
    return group ? (pid_t)strtol(group, NULL, 10) : 0;
}

static void list_numbered(const char *path, u64_vector *numbers)
{
    SCOPED(directory) DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        char *end;
        uint64_t number = strtoull(entry->d_name, &end, 10);
        if (end != entry->d_name && !*end)
            vector_push(numbers, number);
    }
}

char *proc_descriptor_target(pid_t tid, int fd)
{
    SCOPED(memory) char *path = string_format("/proc/%d/fd/%d", tid, fd);
    char target[4096];
    ssize_t size = readlink(path, target, sizeof target);
    return size < 0 ? NULL : string_copy_part(target, (size_t)size);
}

bool proc_is_ours(void)
{
    char self[32] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

void proc_list_descriptors(pid_t tid, u64_vector *fds)
{
    SCOPED(memory) char *path = string_format("/proc/%d/fd", tid);
    list_numbered(path, fds);
}

void proc_list_processes(u64_vector *pids)
{
    list_numbered("/proc", pids);
}

void proc_list_threads(pid_t pid, u64_vector *tids)
{
    SCOPED(memory) char *path = string_format("/proc/%d/task", pid);
    list_numbered(path, tids);
}

void proc_add_descendants(u64_vector *pids)
{
    proc_add_descendants_except(pids, &(u64_vector){0});
}

void proc_add_descendants_except(u64_vector *pids, const u64_vector *spared)
{
    // /proc/PID/task/TID/children is not in every kernel, so this goes by each process's parent.
    SCOPED(vector) u64_vector all = {0};
    SCOPED(vector) u64_vector families = {0}; // parent and child, sorted
    proc_list_processes(&all);
    VECTOR_EACH(pid, &all) {
        struct proc_stat stat;
        if ((pid_t)*pid != getpid() && proc_read_stat((pid_t)*pid, (pid_t)*pid, &stat))
            vector_push(&families, key_pair((uint32_t)stat.parent, (uint32_t)*pid));
    }
    vector_sort(&families, compare_leading_u64);

    SCOPED(map) struct map listed = {0};
    VECTOR_EACH(pid, pids)
        map_put(&listed, *pid)->number = 1;
    VECTOR_EACH(pid, spared)
        map_put(&listed, *pid)->number = 1;
    for (size_t i = 0; i < pids->count; i++) {
        uint32_t parent = (uint32_t)pids->items[i];
        for (size_t at = vector_rank(&families, key_pair(parent, 0));
             at < families.count && families.items[at] >> 32 == parent; at++) {
            uint32_t child = (uint32_t)families.items[at];
            if (map_put(&listed, child)->number++ == 0)
                vector_push(pids, child);
        }
    }
}

void proc_list_own_descendants(u64_vector *pids, const u64_vector *spared)
{
    SCOPED(vector) u64_vector family = {0};
    vector_push(&family, (uint64_t)getpid());
    proc_add_descendants_except(&family, spared);
    for (size_t i = 1; i < family.count; i++) {
        if (proc_is_alive((pid_t)family.items[i]))
            vector_push(pids, family.items[i]);
    }
}

bool proc_is_alive(pid_t pid)
{
    struct proc_stat stat;
    if (!proc_read_stat(pid, pid, &stat))
        return false;
    if (!stat.exiting)
        return true;
    SCOPED(vector) u64_vector tids = {0};
    proc_list_threads(pid, &tids);
    VECTOR_EACH(tid, &tids) {
        if (proc_read_stat(pid, (pid_t)*tid, &stat) && !stat.exiting)
            return true;
    }
    return false;
}

// Reads a number and the separator behind it. The end of the line may stand for a space.
static bool read_field(const char **at, int base, char separator, uint64_t *value)
{
    char *end;
    *value = strtoull(*at, &end, base);
    if (end == *at || (*end != separator && (*end || separator != ' ')))
        return false;
    *at = *end ? end + 1 : end;
    return true;
}

bool proc_parse_mapping(const char *line, struct proc_mapping *mapping)
{
    const char *at = line;
    if (!read_field(&at, 16, '-', &mapping->start) || !read_field(&at, 16, ' ', &mapping->end) ||
        strnlen(at, 5) < 5)
        return false;
    mapping->executable = at[2] == 'x';
    mapping->is_data = at[1] == 'w' && at[3] == 'p';
    at += 5;
    uint64_t major;
    uint64_t minor;
    if (!read_field(&at, 16, ' ', &mapping->file_offset) || !read_field(&at, 16, ':', &major) ||
        !read_field(&at, 16, ' ', &minor) || !read_field(&at, 10, ' ', &mapping->inode))
        return false;
    mapping->device = makedev((unsigned)major, (unsigned)minor);
    mapping->path = at + strspn(at, " ");
    return mapping->start < mapping->end;
}

void proc_parse_mappings(char *maps, proc_mappings *mappings)
{
    for (const char *line; (line = text_next_line(&maps));) {
        struct proc_mapping mapping;
        if (proc_parse_mapping(line, &mapping))
            vector_push(mappings, mapping);
    }
}

char *proc_read_maps(pid_t pid, pid_t *tid)
{
    *tid = pid;
    char *maps = file_text("/proc/%d/maps", pid);
    if (maps && *maps)
        return maps;
    // A main thread that has exited has no address space any more.
    SCOPED(vector) u64_vector tids = {0};
    proc_list_threads(pid, &tids);
    for (size_t i = 1; i < tids.count && !(maps && *maps); i++) {
        free(maps);
        *tid = (pid_t)tids.items[i];
        maps = file_text("/proc/%d/task/%d/maps", pid, *tid);
    }
    return maps;
}

char *proc_own_program(void)
{
    SCOPED(memory) char *maps = file_text("/proc/self/maps");
    SCOPED(vector) proc_mappings mappings = {0};
    proc_parse_mappings(maps, &mappings);
    uintptr_t code = (uintptr_t)proc_own_program;
    VECTOR_EACH(mapping, &mappings) {
        if (mapping->start <= code && code < mapping->end)
            return string_copy(mapping->path);
    }
    return string_copy("");
}

size_t proc_read_memory(pid_t tid, uint64_t address, void *data, size_t size)
{
    struct iovec local = {data, size};
    struct iovec remote = {(void *)(uintptr_t)address, size};
    ssize_t got = process_vm_readv(tid, &local, 1, &remote, 1, 0);
    return got < 0 ? 0 : (size_t)got;
}
