#include "base/file.h"

#include <errno.h>
#include <fcntl.h>

#include "base/pinned_path.h"

struct error *fd_write_all(int fd, const void *data, size_t size)
{
    for (const char *at = data; size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, at, size));
        if (written < 0)
            return error_from_errno("write");
        at += written;
        size -= (size_t)written;
    }
    return NULL;
}

struct error *fd_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    for (char *at = data; size;) {
        ssize_t got = TEMP_FAILURE_RETRY(pread(fd, at, size, (off_t)offset));
        if (got < 0)
            return error_from_errno("read");
        if (got == 0)
            return error_new("the file ends early");
        at += got;
        size -= (size_t)got;
        offset += (uint64_t)got;
    }
    return NULL;
}

struct error *fd_read_all(int fd, size_t limit, struct buffer *contents)
{
    for (size_t total = 0; total <= limit;) {
        vector_reserve(contents, 4096);
        ssize_t got = TEMP_FAILURE_RETRY(
            read(fd, contents->items + contents->count, contents->capacity - contents->count));
        if (got < 0)
            return error_from_errno("read");
        if (got == 0)
            return NULL;
        contents->count += (size_t)got;
        total += (size_t)got;
    }
    return error_new("it is larger than the limit of %zu bytes", limit);
}

struct error *stream_flush(FILE *stream)
{
    return fflush(stream) != 0 || ferror(stream) ? error_from_errno("write") : NULL;
}

char *fd_path(int fd)
{
    return string_format("/proc/self/fd/%d", fd);
}

int fd_open_pinned(int pinned, int flags, int folder, const char *name)
{
    SCOPED(memory) char *link = fd_path(pinned);
    int reopened = open(link, flags | O_CLOEXEC | O_NOCTTY);
    if (reopened >= 0 || errno != ENOENT)
        return reopened;
    // The name may lead elsewhere by now, so nothing is truncated before that has been ruled out.
    SCOPED(fd) int fd = openat(folder, name, (flags & ~O_TRUNC) | O_CLOEXEC | O_NOCTTY);
    struct stat wanted;
    struct stat found;
    if (fd < 0 || fstat(pinned, &wanted) < 0 || fstat(fd, &found) < 0)
        return -1;
    if (!status_is_same_file(&wanted, &found)) {
        errno = ESTALE;
        return -1;
    }
    return (flags & O_TRUNC) && S_ISREG(found.st_mode) && ftruncate(fd, 0) < 0 ? -1 : fd_move(&fd);
}

int file_open_regular(const char *path)
{
    SCOPED(fd) int pinned = open(path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (pinned < 0 || fstat(pinned, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
        return -1;
    }
    return fd_open_pinned(pinned, O_RDONLY | O_NONBLOCK, AT_FDCWD, path);
}

struct error *file_read(const char *path, size_t limit, struct buffer *contents)
{
    SCOPED(fd) int fd = file_open_regular(path);
    if (fd < 0)
        return error_from_errno("%s", path);
    TRY_IN(fd_read_all(fd, limit, contents), "%s", path);
    return NULL;
}

char *file_text(const char *format, ...)
{
    SCOPED(memory) char *path = FORMAT_ARGUMENTS(format);

    SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
    SCOPED(buffer) struct buffer contents = {0};
    if (fd < 0 || error_discard(fd_read_all(fd, MIB(64), &contents)))
        return NULL;
    if (contents.count && contents.items[contents.count - 1] == '\n')
        contents.count--;
    buffer_text(&contents);
    return (char *)MOVE(contents.items);
}

long long file_integer(const char *path, long long fallback)
{
    SCOPED(memory) char *text = file_text("%s", path);
    if (!text)
        return fallback;
    char *end;
    long long value = strtoll(text, &end, 10);
    return end == text ? fallback : value;
}

const char *path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_directory(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return string_copy(".");
    return string_copy_part(path, slash == path ? 1 : (size_t)(slash - path));
}
