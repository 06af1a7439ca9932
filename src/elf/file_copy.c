#include "elf/file_copy.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/file.h"

#define BLOCK_BYTES KIB(256)

struct error *fd_copy_part(int from, uint64_t offset, uint64_t size, int to)
{
    SCOPED(memory) void *block = memory_resize(NULL, BLOCK_BYTES, 1);
    for (uint64_t done = 0; done < size; done += BLOCK_BYTES) {
        size_t part = min_u64(BLOCK_BYTES, size - done);
        TRY(fd_read_at(from, block, part, offset + done));
        TRY(fd_write_all(to, block, part));
    }
    return NULL;
}

struct error *path_make_parents(const char *path, mode_t mode)
{
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        SCOPED(memory) char *folder = string_copy_part(path, (size_t)(slash - path));
        if (access(folder, F_OK) < 0 && mkdir(folder, mode) < 0 && errno != EEXIST)
            return error_from_errno("%s", folder);
    }
    return NULL;
}
