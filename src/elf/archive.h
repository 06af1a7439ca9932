// Libraries that are mapped from inside a zip file, as Android maps them from an APK. Only a member
// that is stored uncompressed can be mapped. Its path is written "ARCHIVE!/MEMBER".
// Limits: no zip64, so 4 GiB and 65,535 members; a directory of 64 MiB; a member of 2 GiB.
#pragma once

#include "elf/binary.h"

#define ARCHIVE_SEPARATOR "!/"

struct archive_member {
    uint64_t offset; // of its contents in the archive
    uint64_t size;
    char name[512];
};

// Finds the stored member called `name`, or with no name, the one that holds the byte at `offset`.
// False also if the file is no zip file.
bool archive_find(int fd, const char *name, uint64_t offset, struct archive_member *member);

// Opens a copy of the member, which is held in memory.
MUST_USE struct error *archive_open_member(int fd, const char *archive_path,
                                           const struct archive_member *member,
                                           struct binary **result);
// As binary_open_path(), but the path may also lead into an archive.
MUST_USE struct error *archive_open_path(const char *path, struct binary **result);
