#include "capture/agents/segment.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"

#define MAX_PART_BYTES MIB(1024)

static struct error *check_layout(const struct wire_layout *layout, uint64_t file_bytes)
{
    if (layout->magic != WIRE_MAGIC)
        return error_new("its shared memory is not an agent's");
    if (layout->version != WIRE_VERSION)
        return error_new("its agent speaks version %u, and this sonde version %d; upgrade sonde",
                         layout->version, WIRE_VERSION);
    if (layout->ring_count > WIRE_MAX_RINGS || layout->ring_bytes < WIRE_ALIGNMENT ||
        layout->ring_bytes > MAX_PART_BYTES || (layout->ring_bytes & (layout->ring_bytes - 1)) ||
        layout->mailbox_bytes > MAX_PART_BYTES || layout->mailbox_bytes % WIRE_ALIGNMENT ||
        wire_ring_offset(layout, layout->ring_count) > file_bytes)
        return error_new("its agent's shared memory is damaged");
    return NULL;
}

static void *map(void *address, size_t size, int protection, int flags, int fd, uint64_t offset)
{
    void *mapped = mmap(address, size, protection, flags, fd, (off_t)offset);
    return mapped == MAP_FAILED ? NULL : mapped;
}

struct error *segment_open(int fd, struct agent_segment *segment)
{
    *segment = (struct agent_segment){.fd = fd};
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    // Memory that could shrink would raise SIGBUS here.
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) < 0)
        return error_new("its shared memory is not sealed");
    segment->inode = status.st_ino;
    TRY(fd_read_at(fd, &segment->layout, sizeof segment->layout, 0));
    TRY(check_layout(&segment->layout, (uint64_t)status.st_size));

    int writable = PROT_READ | PROT_WRITE;
    size_t shared_bytes = wire_ring_offset(&segment->layout, 0);
    segment->entry =
        map(NULL, WIRE_ALIGNMENT + shared_bytes, writable, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (segment->entry)
        segment->control = map((char *)segment->entry + WIRE_ALIGNMENT, shared_bytes, writable,
                               MAP_SHARED | MAP_FIXED, fd, 0);
    if (!segment->control)
        return error_from_errno("cannot map its agent's memory");
    if (segment->layout.mailbox_bytes)
        segment->mailbox = (char *)segment->control + WIRE_CONTROL_BYTES;
    return NULL;
}

void segment_cleanup(struct agent_segment *segment)
{
    if (segment->entry)
        munmap(MOVE(segment->entry), WIRE_ALIGNMENT + wire_ring_offset(&segment->layout, 0));
    fd_cleanup(&segment->fd);
}

const uint64_t *segment_map_ring(const struct agent_segment *segment, size_t index)
{
    return map(NULL, segment->layout.ring_bytes, PROT_READ, MAP_SHARED, segment->fd,
               wire_ring_offset(&segment->layout, index));
}

void segment_release_memory(const struct agent_segment *segment)
{
    uint64_t end = wire_ring_offset(&segment->layout, segment->layout.ring_count);
    fallocate(segment->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, WIRE_CONTROL_BYTES,
              (off_t)(end - WIRE_CONTROL_BYTES));
}

static char *segment_path(const char *kind)
{
    return string_format("/memfd:" WIRE_NAME_PREFIX "%s (deleted)", kind);
}

typedef VECTOR(struct proc_mapping) mapping_vector;

// The paths of the results are not valid.
static bool find_controls(pid_t pid, const char *kind, mapping_vector *controls)
{
    pid_t tid;
    SCOPED(memory) char *path = segment_path(kind);
    SCOPED(memory) char *maps = proc_read_maps(pid, &tid);
    bool is_readable = maps && *maps;
    char *rest = maps;
    for (const char *line; (line = text_next_line(&rest));) {
        struct proc_mapping mapping;
        if (text_ends_with(line, path) && proc_parse_mapping(line, &mapping) &&
            !mapping.file_offset)
            vector_push(controls, mapping);
    }
    return is_readable;
}

bool segment_list(pid_t pid, const char *kind, u64_vector *inodes)
{
    SCOPED(vector) mapping_vector controls = {0};
    bool is_readable = find_controls(pid, kind, &controls);
    VECTOR_EACH(control, &controls)
        vector_push(inodes, control->inode);
    return is_readable;
}

// The target may put something else at `link` at any moment, so the file is pinned, then checked,
// and only then opened.
static int open_checked(const char *link, const char *kind, uint64_t inode)
{
    SCOPED(fd) int pinned = open(link, O_PATH | O_CLOEXEC);
    SCOPED(memory) char *path = segment_path(kind);
    SCOPED(memory) char *found = pinned < 0 ? NULL : proc_descriptor_target(getpid(), pinned);
    struct stat status;
    if (!found || !text_equals(found, path) || fstat(pinned, &status) < 0 ||
        status.st_ino != inode || !S_ISREG(status.st_mode))
        return -1;
    SCOPED(memory) char *own = string_format("/proc/self/fd/%d", pinned);
    return open(own, O_RDWR | O_CLOEXEC);
}

int segment_reach(pid_t pid, const char *kind, uint64_t inode)
{
    // With privilege, even a process that has closed the descriptor can be reached.
    SCOPED(vector) mapping_vector controls = {0};
    find_controls(pid, kind, &controls);
    int fd = -1;
    VECTOR_EACH(control, &controls) {
        SCOPED(memory)
        char *link = string_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, control->start,
                                   control->end);
        if ((fd = open_checked(link, kind, inode)) >= 0)
            return fd;
    }
    SCOPED(vector) u64_vector fds = {0};
    proc_list_descriptors(pid, &fds);
    for (size_t i = fds.count; fd < 0 && i-- > 0;) {
        SCOPED(memory) char *link = string_format("/proc/%d/fd/%d", pid, (int)fds.items[i]);
        fd = open_checked(link, kind, inode);
    }
    return fd;
}
