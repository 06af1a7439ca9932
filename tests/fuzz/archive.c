// Zip files that libraries are mapped from.
#include "elf/archive.h"

#include <assert.h>
#include <sys/mman.h>

#include "base/file.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(fd) int fd = memfd_create("archive", 0);
    error_destroy(fd_write_all(fd, data, size));
    struct archive_member member;
    if (!archive_find(fd, NULL, size / 3, &member))
        return 0;
    assert(member.offset <= size / 3 && member.offset + member.size <= size);
    struct archive_member named;
    if (archive_find(fd, member.name, 0, &named))
        assert(named.offset + named.size <= size);
    SCOPED(binary) struct binary *binary = NULL;
    error_destroy(archive_open_member(fd, "a.apk", &member, &binary));
    return 0;
}
