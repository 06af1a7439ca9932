#include "state/descriptors.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/text.h"

struct descriptor_table *descriptor_table_create(void)
{
    struct descriptor_table *table = NEW(struct descriptor_table);
    table->references = 1;
    return table;
}

struct descriptor_table *descriptor_table_share(struct descriptor_table *table)
{
    if (table)
        table->references++;
    return table;
}

static void descriptor_destroy(struct descriptor *descriptor)
{
    if (!--descriptor->file->references) {
        free(descriptor->file->path);
        free(descriptor->file);
    }
    free(descriptor);
}

static struct descriptor *find(const struct descriptor_table *table, int64_t fd)
{
    return fd < 0 ? NULL : map_pointer(&table->descriptors, (uint64_t)fd);
}

static void close_descriptor(struct descriptor_table *table, int64_t fd)
{
    struct descriptor *descriptor = find(table, fd);
    if (!descriptor)
        return;
    map_remove(&table->descriptors, (uint64_t)fd);
    descriptor_destroy(descriptor);
}

static void install(struct descriptor_table *table, int64_t fd, struct descriptor descriptor)
{
    descriptor.file->references++;
    close_descriptor(table, fd);
    map_put(&table->descriptors, (uint64_t)fd)->pointer =
        memory_copy(&descriptor, sizeof descriptor);
}

struct descriptor_table *descriptor_table_copy(const struct descriptor_table *table)
{
    if (!table)
        return NULL;
    struct descriptor_table *copy = descriptor_table_create();
    MAP_EACH(entry, &table->descriptors)
        install(copy, (int64_t)map_entry_key(entry), *(struct descriptor *)entry->value.pointer);
    return copy;
}

void descriptor_table_forget(struct descriptor_table *table)
{
    MAP_EACH(entry, &table->descriptors)
        descriptor_destroy(entry->value.pointer);
    map_cleanup(&table->descriptors);
}

void descriptor_table_release(struct descriptor_table **table)
{
    struct descriptor_table *released = MOVE(*table);
    if (!released || --released->references)
        return;
    descriptor_table_forget(released);
    free(released);
}

const struct open_file *descriptor_table_find(const struct descriptor_table *table, int64_t fd)
{
    const struct descriptor *descriptor = find(table, fd);
    return descriptor ? descriptor->file : NULL;
}

void descriptor_table_change(struct descriptor_table *table, const struct descriptor_event *change,
                             const char *path)
{
    if (change->fd < 0)
        return;
    struct descriptor *known = find(table, change->fd);
    bool restates =
        known && change->change == DESCRIPTOR_EXISTING && text_equals(known->file->path, path);
    struct open_file *file = restates || (known && change->change == DESCRIPTOR_RENAMED)
                                 ? known->file
                                 : NEW(struct open_file);
    char *copy = string_copy(path);
    free(file->path);
    file->path = copy;
    file->path_id = (string_id)change->path;
    if (!file->references)
        install(table, change->fd, (struct descriptor){file, change->close_on_exec != 0});
}

static void unshare_table(struct descriptor_table **table)
{
    if ((*table)->references == 1)
        return;
    (*table)->references--;
    *table = descriptor_table_copy(*table);
}

static void close_marked(struct descriptor_table *table, uint64_t first, uint64_t last,
                         bool only_marked)
{
    SCOPED(vector) u64_vector closed = {0};
    MAP_EACH(entry, &table->descriptors) {
        uint64_t fd = map_entry_key(entry);
        const struct descriptor *descriptor = entry->value.pointer;
        if (fd >= first && fd <= last && (!only_marked || descriptor->close_on_exec))
            vector_push(&closed, fd);
    }
    VECTOR_EACH(fd, &closed)
        close_descriptor(table, (int64_t)*fd);
}

void descriptor_table_exec(struct descriptor_table **table)
{
    unshare_table(table);
    close_marked(*table, 0, UINT64_MAX, true);
}

static void mark(struct descriptor_table *table, int64_t fd, bool close_on_exec)
{
    struct descriptor *descriptor = find(table, fd);
    if (descriptor)
        descriptor->close_on_exec = close_on_exec;
}

void descriptor_table_enter_call(struct descriptor_table **table, enum syscall_role role,
                                 const struct syscall_entry_event *call)
{
    if (role == ROLE_CLOSE)
        close_descriptor(*table, call->fd);
    if (role != ROLE_CLOSE_RANGE)
        return;
    if (call->flags & CLOSE_RANGE_UNSHARE)
        unshare_table(table);
    uint32_t first = (uint32_t)call->fd;
    uint32_t last = (uint32_t)call->argument;
    if (!(call->flags & CLOSE_RANGE_CLOEXEC)) {
        close_marked(*table, first, last, false);
        return;
    }
    MAP_EACH(entry, &(*table)->descriptors) {
        if (map_entry_key(entry) >= first && map_entry_key(entry) <= last)
            ((struct descriptor *)entry->value.pointer)->close_on_exec = true;
    }
}

bool syscall_duplicates(enum syscall_role role, const struct syscall_entry_event *call)
{
    return role == ROLE_DUP ||
           (role == ROLE_FCNTL && (call->argument == F_DUPFD || call->argument == F_DUPFD_CLOEXEC));
}

void descriptor_table_exit_call(struct descriptor_table **table, enum syscall_role role,
                                const struct syscall_entry_event *call, int64_t result)
{
    if (result < 0)
        return;
    if (syscall_duplicates(role, call) && result != call->fd) {
        const struct descriptor *original = find(*table, call->fd);
        bool close_on_exec =
            role == ROLE_DUP ? call->flags & O_CLOEXEC : call->argument == F_DUPFD_CLOEXEC;
        if (original)
            install(*table, result, (struct descriptor){original->file, close_on_exec});
        else
            close_descriptor(*table, result);
    } else if (role == ROLE_FCNTL && call->argument == F_SETFD) {
        mark(*table, call->fd, call->flags & FD_CLOEXEC);
    } else if (role == ROLE_IOCTL && (call->argument == FIOCLEX || call->argument == FIONCLEX)) {
        mark(*table, call->fd, call->argument == FIOCLEX);
    } else if (role == ROLE_UNSHARE && (call->flags & CLONE_FILES)) {
        unshare_table(table);
    }
}
