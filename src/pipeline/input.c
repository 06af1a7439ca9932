// Opening what the user named as a recording.
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "pipeline/report.h"

static struct error *spool(int from, int to)
{
    uint8_t block[16384];
    for (uint64_t total = 0;;) {
        ssize_t size = TEMP_FAILURE_RETRY(read(from, block, sizeof block));
        if (size <= 0)
            return size < 0 ? error_from_errno("read") : NULL;
        TRY(fd_write_all(to, block, (size_t)size));
        // Endless input that is no recording must not fill the memory.
        if (total < FILE_HEADER_BYTES && total + (size_t)size >= FILE_HEADER_BYTES)
            TRY(file_header_check(to, FILE_HEADER_BYTES));
        total += (size_t)size;
    }
}

static struct error *open_seekable(const char *path, int *result)
{
    SCOPED(fd)
    int fd = text_equals(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_new("%s%s", strerror(errno),
                         errno == ENOENT ? "; make one with `sonde record`" : "");
    if (S_ISDIR(status.st_mode))
        return error_new("this is a folder, not a recording");
    if (S_ISREG(status.st_mode)) {
        *result = fd_move(&fd);
        return NULL;
    }
    SCOPED(fd) int copy = memfd_create("sonde-input", MFD_CLOEXEC);
    if (copy < 0)
        return error_from_errno("memfd_create");
    TRY(spool(fd, copy));
    *result = fd_move(&copy);
    return NULL;
}

struct error *input_open(const char *path, struct recording **result)
{
    int fd = -1;
    TRY_IN(open_seekable(path, &fd), "%s", path);
    TRY_IN(recording_open(fd, result), "%s", path);
    return NULL;
}
