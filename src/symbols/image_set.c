#include "symbols/image_set.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "elf/archive.h"
#include "symbols/runtime_set.h"

#define DELETED " (deleted)"
enum {
    IDLE_IMAGES = 128
};

static struct image *add_image(struct image_set *set, const char *path)
{
    struct image *image = NEW(struct image);
    size_t length = strlen(path) - (text_ends_with(path, DELETED) ? strlen(DELETED) : 0);
    image->path = string_copy_part(path, length);
    vector_push(&set->images, image);
    return image;
}

static void image_destroy(struct image *image)
{
    runtime_file_release(image->runtime);
    unwind_table_cleanup(&image->unwind);
    binary_cleanup(&image->binary);
    if (image->member_offset)
        close(image->archive_fd);
    free(image->path);
    free(image);
}

void image_set_cleanup(struct image_set *set)
{
    VECTOR_EACH(image, &set->images)
        image_destroy(*image);
    vector_free(&set->images);
    map_cleanup(&set->by_file);
}

static bool is_still_mapped(uint32_t tid, const struct mapped_code *code)
{
    pid_t reader;
    SCOPED(memory) char *maps = proc_read_maps((pid_t)tid, &reader);
    SCOPED(vector) proc_mappings listing = {0};
    proc_parse_mappings(maps, &listing);
    size_t rank = vector_rank(&listing, code->start);
    return rank && listing.items[rank - 1].inode == code->inode;
}

// Devices are not compared: on btrfs and overlayfs, stat and the mapping disagree about them.
static bool is_mapped_file(int fd, uint32_t tid, const struct mapped_code *code)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_ino != code->inode)
        return false;
    // A new file can get the inode number of one that was deleted.
    unsigned long generation = 0;
    if (code->inode_generation && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
        (uint32_t)generation != (uint32_t)code->inode_generation)
        return false;
    // Or the same file was written to after it was mapped. A time in the future alone proves
    // nothing.
    uint64_t latest_ns = code->time_ns + MILLISECONDS(1);
    uint64_t now_ns = clock_now_ns() + MILLISECONDS(1);
    uint64_t changed_ns = clock_from_file_time(status.st_ctim);
    uint64_t written_ns = clock_from_file_time(status.st_mtim);
    if (changed_ns <= latest_ns)
        return true;
    if (written_ns > latest_ns && written_ns <= now_ns)
        return false;
    // It may only have been renamed or deleted. But `cp -p` also leaves an old time of writing.
    return changed_ns > now_ns || is_still_mapped(tid, code);
}

static int open_mapped_file(uint32_t tid, const struct mapped_code *code, const char *path)
{
    // The last needs privilege, but works for any file that is still mapped.
    SCOPED(string_list) string_list routes = {0};
    vector_push(&routes, string_format("/proc/%u/root%s", tid, path));
    vector_push(&routes, string_copy(path));
    vector_push(&routes, string_format("/proc/%u/exe", tid));
    vector_push(&routes, string_format("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, code->start,
                                       code->start + code->size));
    VECTOR_EACH(route, &routes) {
        SCOPED(fd) int fd = file_open_regular(*route);
        if (fd >= 0 && is_mapped_file(fd, tid, code))
            return fd_move(&fd);
    }
    return -1;
}

// Also if that cannot be told.
static bool is_same_file(const char *path, const char *other_path)
{
    struct stat one;
    struct stat other;
    return stat(path, &one) < 0 || stat(other_path, &other) < 0 ||
           (one.st_dev == other.st_dev && one.st_ino == other.st_ino);
}

// NULL if the thread sees the same "/" as we do.
static char *foreign_root(uint32_t tid)
{
    SCOPED(memory) char *root = string_format("/proc/%u/root", tid);
    SCOPED(memory) char *mounts = string_format("/proc/%u/ns/mnt", tid);
    return is_same_file(mounts, "/proc/self/ns/mnt") && is_same_file(root, "/") ? NULL : MOVE(root);
}

static bool is_memory_file(const char *path)
{
    return text_starts_with(path, "/memfd:") || text_starts_with(path, "/dev/") ||
           text_starts_with(path, "/SYSV") || text_starts_with(path, "/anon_hugepage");
}

static void open_member(struct image *image, int fd, const struct mapped_code *code)
{
    struct archive_member member;
    if (!archive_find(fd, NULL, code->file_offset, &member) ||
        error_discard(archive_open_member(fd, image->path, &member, &image->binary)))
        return;
    free(image->path);
    image->path = string_copy(image->binary->path);
    image->member_offset = member.offset;
    image->archive_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void open_image(struct image *image, uint32_t tid, const struct mapped_code *code)
{
    SCOPED(fd) int fd = open_mapped_file(tid, code, image->path);
    SCOPED(memory) char *root = fd >= 0 ? foreign_root(tid) : NULL;
    if (fd >= 0 && error_discard(binary_open(fcntl(fd, F_DUPFD_CLOEXEC, 0), image->path, root,
                                             &image->binary)))
        open_member(image, fd, code);
    image->is_generated = !image->binary && is_memory_file(image->path);
}

static uint64_t file_key(uint64_t device, uint64_t inode)
{
    return hash_u64(hash_u64(device) ^ inode) >> 1;
}

static struct image *find_member(const struct image_set *set, const struct mapped_code *code)
{
    VECTOR_EACH(each, &set->images) {
        struct image *image = *each;
        if (image->member_offset && image->device == code->device && image->inode == code->inode &&
            code->file_offset - image->member_offset < image->binary->file_bytes)
            return image;
    }
    return NULL;
}

static struct image *find_file(struct image_set *set, uint32_t tid, const struct mapped_code *code)
{
    union map_value *slot = map_put(&set->by_file, file_key(code->device, code->inode));
    struct image *image = slot->pointer;
    if (image && (image->member_offset || !image->binary))
        image = find_member(set, code) ?: image->member_offset ? NULL : image;
    // While a file is held open, its inode number cannot go to another. A source that lags behind
    // the others may tell of a mapping from before that.
    if (image && image->binary && image->device == code->device && image->inode == code->inode &&
        binary_is_unchanged(image->binary) &&
        (code->time_ns >= image->mapped_ns || image->member_offset ||
         is_mapped_file(image->binary->fd, tid, code)))
        return image;

    struct image *known = image;
    image = add_image(set, code->path);
    image->device = code->device;
    image->inode = code->inode;
    image->mapped_ns = code->time_ns;
    open_image(image, tid, code);
    if (known && !known->binary && !image->binary && text_equals(known->path, image->path)) {
        image_destroy(set->images.items[--set->images.count]);
        return known;
    }
    slot->pointer = image;
    return image;
}

struct image *image_set_find(struct image_set *set, uint32_t tid, const struct mapped_code *code)
{
    if (code->inode && code->path[0] == '/')
        return find_file(set, tid, code);
    // A 32-bit process has another vDSO than ours, below 4 GiB.
    if (text_equals(code->path, "[vdso]") && code->start > UINT32_MAX) {
        if (!set->vdso) {
            set->vdso = add_image(set, code->path);
            error_destroy(binary_open_vdso(&set->vdso->binary));
        }
        return set->vdso;
    }
    if (!set->generated) {
        set->generated = add_image(set, "[jit]");
        set->generated->is_generated = true;
    }
    return set->generated;
}

const struct unwind_module *image_set_unwind(struct image_set *set, struct image *image)
{
    if (!image->unwind && image->binary)
        image->unwind = unwind_table_load(image->binary, ++set->last_serial);
    return image->unwind ? &image->unwind->module : NULL;
}

module_id image_module(struct image *image, struct catalog *catalog)
{
    if (!image->module)
        image->module = catalog_intern_module(catalog, image->path,
                                              image->binary ? image->binary->identity : NULL);
    return image->module;
}

void image_set_forget_modules(struct image_set *set)
{
    VECTOR_EACH(image, &set->images)
        (*image)->module = 0;
}

static void mark_mapped(const struct task_table *tasks)
{
    SCOPED(map) struct map visited = {0};
    MAP_EACH(entry, &tasks->tasks) {
        const struct process *process = ((const struct task *)entry->value.pointer)->process;
        if (map_put(&visited, process->generation)->number++)
            continue;
        VECTOR_EACH(mapping, &process->space)
            mapping->image->in_use = true;
    }
}

void image_set_sweep(struct image_set *set, const struct task_table *const *tables, size_t count)
{
    if (set->images.count < set->next_sweep_count + IDLE_IMAGES)
        return;
    VECTOR_EACH(image, &set->images)
        (*image)->in_use = *image == set->vdso || *image == set->generated;
    for (size_t i = 0; i < count; i++)
        mark_mapped(tables[i]);
    size_t kept = 0;
    VECTOR_EACH(entry, &set->images) {
        struct image *image = *entry;
        uint64_t key = file_key(image->device, image->inode);
        if (image->in_use) {
            set->images.items[kept++] = image;
            continue;
        }
        if (map_pointer(&set->by_file, key) == image)
            map_remove(&set->by_file, key);
        image_destroy(image);
    }
    set->images.count = set->next_sweep_count = kept;
}
