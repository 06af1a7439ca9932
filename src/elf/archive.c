// The layout is that of PKWARE's APPNOTE.TXT, section 4.3.
#include "elf/archive.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "elf/file_copy.h"

enum {
    END_RECORD_BYTES = 22,
    MAX_COMMENT_BYTES = 65535,
    LOCAL_HEADER_BYTES = 30,
    LOCAL_SIGNATURE = 0x04034b50,
    ENTRY_SIGNATURE = 0x02014b50,
    END_SIGNATURE = 0x06054b50,
    METHOD_STORED = 0,
};
#define MAX_DIRECTORY_BYTES MIB(64)
#define MAX_MEMBER_BYTES MIB(2048)

static bool read_part(int fd, uint64_t offset, size_t size, struct buffer *bytes)
{
    bytes->count = 0;
    vector_extend(bytes, size);
    return !error_discard(fd_read_at(fd, bytes->items, size, offset));
}

static bool read_directory(int fd, uint64_t file_bytes, struct buffer *bytes)
{
    size_t tail = min_u64(file_bytes, END_RECORD_BYTES + MAX_COMMENT_BYTES);
    if (!read_part(fd, file_bytes - tail, tail, bytes))
        return false;
    for (size_t left = END_RECORD_BYTES; left <= tail; left++) {
        struct cursor in = cursor_over(bytes->items + tail - left, left);
        if (cursor_u32(&in) != END_SIGNATURE)
            continue;
        cursor_bytes(&in, 8); // disks and counts
        uint32_t size = cursor_u32(&in);
        uint32_t offset = cursor_u32(&in);
        if (cursor_u16(&in) == left - END_RECORD_BYTES)
            return size <= min_u64(file_bytes, MAX_DIRECTORY_BYTES) &&
                   read_part(fd, offset, size, bytes);
    }
    return false;
}

// The member's offset is left at its local header. False for one that cannot be mapped.
static bool read_entry(struct cursor *in, struct archive_member *member)
{
    if (cursor_u32(in) != ENTRY_SIGNATURE)
        cursor_fail(in);
    cursor_bytes(in, 6); // versions and flags
    uint16_t method = cursor_u16(in);
    cursor_bytes(in, 12); // time, checksum and compressed size
    member->size = cursor_u32(in);
    size_t name_bytes = cursor_u16(in);
    size_t other_bytes = cursor_u16(in);
    other_bytes += cursor_u16(in);
    cursor_bytes(in, 8); // disk and attributes
    member->offset = cursor_u32(in);
    const uint8_t *name = cursor_bytes(in, name_bytes);
    cursor_bytes(in, other_bytes);
    if (in->overrun || method != METHOD_STORED || name_bytes >= sizeof member->name)
        return false;
    memcpy(member->name, name, name_bytes);
    member->name[name_bytes] = 0;
    return true;
}

// Alignment is done by padding the local header, so the directory does not show it.
static bool skip_local_header(int fd, struct archive_member *member)
{
    uint8_t header[LOCAL_HEADER_BYTES];
    if (error_discard(fd_read_at(fd, header, sizeof header, member->offset)))
        return false;
    struct cursor in = cursor_over(header, sizeof header);
    uint32_t signature = cursor_u32(&in);
    cursor_bytes(&in, 22);
    member->offset += sizeof header + cursor_u16(&in);
    member->offset += cursor_u16(&in);
    return signature == LOCAL_SIGNATURE;
}

bool archive_find(int fd, const char *name, uint64_t offset, struct archive_member *member)
{
    struct stat status;
    SCOPED(buffer) struct buffer directory = {0};
    if (fstat(fd, &status) < 0 || !read_directory(fd, (uint64_t)status.st_size, &directory))
        return false;
    bool found = false;
    for (struct cursor in = cursor_over(directory.items, directory.count); cursor_left(&in);) {
        struct archive_member entry;
        if (read_entry(&in, &entry) &&
            (name ? text_equals(entry.name, name)
                  : entry.offset <= offset && (!found || entry.offset > member->offset))) {
            *member = entry;
            found = true;
        }
    }
    return found && skip_local_header(fd, member) &&
           member->offset + member->size <= (uint64_t)status.st_size &&
           (name || offset - member->offset < member->size);
}

struct error *archive_open_member(int fd, const char *archive_path,
                                  const struct archive_member *member, struct binary **result)
{
    SCOPED(memory)
    char *path = string_format("%s" ARCHIVE_SEPARATOR "%s", archive_path, member->name);
    char magic[SELFMAG];
    TRY_IN(fd_read_at(fd, magic, sizeof magic, member->offset), "%s", path);
    if (memcmp(magic, ELFMAG, SELFMAG) != 0 || member->size > MAX_MEMBER_BYTES)
        return error_new("%s is not an ELF file of at most 2 GiB", path);
    SCOPED(fd) int copy = memfd_create("sonde-member", MFD_CLOEXEC);
    if (copy < 0)
        return error_from_errno("memfd_create");
    TRY_IN(fd_copy_part(fd, member->offset, member->size, copy), "%s", path);
    return binary_open(fd_move(&copy), path, NULL, result);
}

struct error *archive_open_path(const char *path, struct binary **result)
{
    const char *separator = strstr(path, ARCHIVE_SEPARATOR);
    if (!separator || access(path, F_OK) == 0)
        return binary_open_path(path, result);
    SCOPED(memory) char *archive = string_copy_part(path, (size_t)(separator - path));
    SCOPED(fd) int fd = file_open_regular(archive);
    struct archive_member member;
    if (fd < 0)
        return error_from_errno("%s", archive);
    if (!archive_find(fd, separator + strlen(ARCHIVE_SEPARATOR), 0, &member))
        return error_new("%s is not stored uncompressed in that archive", path);
    return archive_open_member(fd, archive, &member, result);
}
