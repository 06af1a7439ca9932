#include "elf/file_cache.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/file.h"
#include "elf/file_copy.h"

#define MAX_CACHE_BYTES MIB(4096)
enum {
    SPARE_ROOM_FACTOR = 100
};

// Names come from recordings and other machines, so they must not lead anywhere else.
static char *path_of(const char *name)
{
    if (name[strspn(name, "abcdefghijklmnopqrstuvwxyzX0123456789:-")])
        return NULL;
    const char *base = getenv("XDG_CACHE_HOME");
    if (base && base[0] == '/')
        return string_format("%s/sonde/files/%s", base, name);
    const char *home = getenv("HOME");
    return home && *home ? string_format("%s/.cache/sonde/files/%s", home, name) : NULL;
}

int file_cache_open(const char *name)
{
    SCOPED(memory) char *path = path_of(name);
    int fd = path ? file_open_regular(path) : -1;
    if (fd >= 0)
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    return fd;
}

bool file_cache_can_take(uint64_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || bytes > limit.rlim_cur)
        return false;
    SCOPED(memory) char *path = path_of("");
    struct stat status;
    struct statvfs disk;
    for (char *slash; path && (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (stat(path, &status) == 0)
            return status.st_uid == geteuid() && statvfs(path, &disk) == 0 &&
                   disk.f_bavail * disk.f_frsize / SPARE_ROOM_FACTOR > bytes;
    }
    return false;
}

struct error *cache_draft_begin(struct cache_draft *draft)
{
    *draft = (struct cache_draft){-1, path_of("draft-XXXXXX")};
    if (draft->path && !error_discard(path_make_parents(draft->path, 0700)))
        draft->fd = mkostemp(draft->path, O_CLOEXEC);
    if (draft->fd >= 0)
        return NULL;
    free(MOVE(draft->path));
    draft->fd = memfd_create("sonde-pulled", MFD_CLOEXEC);
    return draft->fd < 0 ? error_from_errno("memfd_create") : NULL;
}

struct cached_file {
    uint64_t used_ns;
    uint64_t bytes;
    char name[256];
};

static void trim(const char *folder)
{
    SCOPED(directory) DIR *directory = opendir(folder);
    SCOPED(vector) VECTOR(struct cached_file) files = {0};
    uint64_t total = 0;
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        struct stat status;
        if (fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        struct cached_file file = {
            max_u64(timespec_ns(status.st_atim), timespec_ns(status.st_mtim)),
            (uint64_t)status.st_size};
        snprintf(file.name, sizeof file.name, "%s", entry->d_name);
        vector_push(&files, file);
        total += file.bytes;
    }
    vector_sort(&files, compare_leading_u64);
    for (size_t i = 0; total > MAX_CACHE_BYTES && i + 1 < files.count; i++) {
        unlinkat(dirfd(directory), files.items[i].name, 0);
        total -= files.items[i].bytes;
    }
}

void cache_draft_commit(struct cache_draft *draft, const char *name)
{
    SCOPED(memory) char *path = path_of(name);
    if (!draft->path || !path || rename(draft->path, path) < 0)
        return;
    free(MOVE(draft->path));
    SCOPED(memory) char *folder = path_directory(path);
    trim(folder);
}

void cache_draft_cleanup(struct cache_draft *draft)
{
    if (draft->path)
        unlink(draft->path);
    free(MOVE(draft->path));
    fd_cleanup(&draft->fd);
}
