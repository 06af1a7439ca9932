#include "agent/link.h"

#include <errno.h>
#include <fcntl.h>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/meeting.h"
#include "agent/ring.h"

// Programs expect low descriptors to be theirs, and select() cannot take high ones.
enum {
    LOWEST_DESCRIPTOR = 900
};

// What must not survive a fork, however the child was made, is in memory that the kernel wipes.
struct perishable {
    _Atomic bool is_ours;
    struct ring_writer writers[WIRE_MAX_RINGS];
};

// glibc's pthread_atfork() is a stub that needs glibc, and a preloaded agent may find itself in a
// program that has musl.
extern int glibc_atfork(void (*)(void), void (*)(void), void (*)(void),
                        void *) __asm__("__register_atfork") __attribute__((weak));
extern int portable_atfork(void (*)(void), void (*)(void), void (*)(void)) __asm__("pthread_atfork")
    __attribute__((weak));

// With it, glibc forgets the handler when a plugin that holds this code is unloaded.
extern void *own_module __asm__("__dso_handle") __attribute__((visibility("hidden")));

static struct wire_control no_control;
struct wire_control *link_control = &no_control;

static struct {
    struct wire_layout layout;
    struct perishable *perishable;
    _Atomic(void *) mailbox;
    _Atomic(void *) rings[WIRE_MAX_RINGS];
    int fd;
    ino_t inode;
} segment = {.fd = -1};

// Programs interpose mmap(), as the heap agent does, so system calls are made directly.
static void *address_from(long result)
{
    return result == -1 ? NULL : (void *)result;
}

static void *map(void *address, size_t size, int flags, int fd)
{
    return address_from(syscall(SYS_mmap, address, size, PROT_READ | PROT_WRITE, flags, fd, 0L));
}

void *link_private_memory(size_t size)
{
    int saved = errno;
    void *memory = map(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    errno = saved;
    return memory;
}

// The descriptor may have been closed, so a part is reached from one that is mapped already:
// mremap() with an old size of 0 maps the same file again, at any length. `known_end` is where that
// part ends in memory, and `gap` how much further on in the file the wanted part starts.
static void *map_part(_Atomic(void *) *part, char *known_end, size_t gap, size_t size)
{
    int saved = errno;
    size_t lead = WIRE_ALIGNMENT + gap;
    char *mapped = address_from(
        syscall(SYS_mremap, known_end - WIRE_ALIGNMENT, 0L, lead + size, MREMAP_MAYMOVE, 0L));
    void *other = NULL;
    if (mapped) {
        bool is_first = atomic_compare_exchange_strong(part, &other, mapped + lead);
        syscall(SYS_munmap, mapped, lead + (is_first ? 0 : size));
    }
    errno = saved;
    return *part;
}

void *link_mailbox(void)
{
    if (segment.mailbox || link_control == &no_control)
        return segment.mailbox;
    return map_part(&segment.mailbox, (char *)link_control + WIRE_CONTROL_BYTES, 0,
                    segment.layout.mailbox_bytes);
}

static void *map_ring(size_t index)
{
    size_t size = segment.layout.ring_bytes;
    for (size_t known = index; known-- > 0;) {
        char *ring = segment.rings[known];
        if (ring)
            return map_part(&segment.rings[index], ring + size, (index - known - 1) * size, size);
    }
    return map_part(&segment.rings[index], (char *)link_control + WIRE_CONTROL_BYTES,
                    wire_ring_offset(&segment.layout, index) - WIRE_CONTROL_BYTES, size);
}

struct ring_writer *link_writer(size_t index)
{
    if (index >= segment.layout.ring_count)
        return NULL;
    struct ring_writer *writer = &segment.perishable->writers[index];
    writer->words = segment.rings[index] ?: map_ring(index);
    return writer->words ? writer : NULL;
}

static bool choose_layout(struct wire_layout *layout)
{
    *layout = (struct wire_layout){
        .magic = WIRE_MAGIC,
        .version = WIRE_VERSION,
        .pid = (uint32_t)syscall(SYS_getpid),
        .ring_count = WIRE_MAX_RINGS,
        .ring_bytes = link_settings.ring_bytes,
        .mailbox_bytes = link_settings.mailbox_bytes,
    };
    // A file that outgrows this limit raises SIGXFSZ.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0)
        return false;
    while (layout->ring_count && wire_ring_offset(layout, layout->ring_count) > limit.rlim_cur)
        layout->ring_count /= 2;
    return layout->ring_count;
}

static int create_file(const struct wire_layout *layout)
{
    char name[32] = WIRE_NAME_PREFIX;
    volatile char *end = name + sizeof WIRE_NAME_PREFIX - 1; // volatile: no call to strcpy()
    for (const char *kind = link_settings.kind; *kind; kind++)
        *end++ = *kind;
    int fd = (int)syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && (syscall(SYS_ftruncate, fd, wire_ring_offset(layout, layout->ring_count)) < 0 ||
                    syscall(SYS_fchmod, fd, 0600) < 0 ||
                    syscall(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)) {
        syscall(SYS_close, fd);
        return -1;
    }
    return fd;
}

static void lie_dormant(int fd)
{
    struct stat status;
    segment.fd = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR);
    if (segment.fd < 0)
        segment.fd = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    segment.inode = syscall(SYS_fstat, segment.fd, &status) == 0 ? status.st_ino : 0;
}

static void open_segment(const struct wire_invitation *invitation, bool stays_findable)
{
    segment.perishable = link_private_memory(sizeof *segment.perishable);
    if (!segment.perishable ||
        syscall(SYS_madvise, segment.perishable, sizeof *segment.perishable, MADV_WIPEONFORK) < 0)
        return;
    segment.perishable->is_ours = true;
    int fd = choose_layout(&segment.layout) ? create_file(&segment.layout) : -1;
    struct wire_control *control = fd < 0 ? NULL : map(NULL, WIRE_CONTROL_BYTES, MAP_SHARED, fd);
    if (control) {
        syscall(SYS_madvise, control, WIRE_CONTROL_BYTES, MADV_DONTDUMP);
        control->layout = segment.layout;
        enum meeting_end end = invitation->name ? meeting_hold(invitation, fd) : MEETING_NOBODY;
        if (end != MEETING_FAILED)
            link_control = control;
        if (end == MEETING_NOBODY || (end == MEETING_ACCEPTED && stays_findable))
            lie_dormant(fd);
        control->layout.is_dormant = end != MEETING_FAILED;
    }
    if (fd >= 0)
        syscall(SYS_close, fd);
}

// The fork may have come from a signal handler in the middle of a record, so the addresses stay.
static void disown(void *part, size_t size)
{
    if (part)
        map(part, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
}

static void leave_segment(bool keeps_memory)
{
    struct wire_control *control = link_control;
    size_t used = min_u64(control->slots_used, WIRE_MAX_RINGS);
    link_control = &no_control;
    if (!keeps_memory) {
        disown(control, WIRE_CONTROL_BYTES);
        disown(atomic_exchange(&segment.mailbox, NULL), segment.layout.mailbox_bytes);
        for (size_t i = 0; i < used; i++)
            disown(atomic_exchange(&segment.rings[i], NULL), segment.layout.ring_bytes);
    }
    // The program may have closed the descriptor, and opened something of its own at that number.
    struct stat status;
    if (segment.fd >= 0 && syscall(SYS_fstat, segment.fd, &status) == 0 &&
        status.st_ino == segment.inode && !status.st_nlink)
        syscall(SYS_close, segment.fd);
    segment.fd = -1;
}

void link_close(void)
{
    int saved = errno;
    // A recorder takes a segment that has gone for an exec.
    if (link_control != &no_control)
        leave_segment(link_is_on());
    errno = saved;
}

void link_check_fork(void)
{
    if (link_control == &no_control || atomic_exchange(&segment.perishable->is_ours, true))
        return;
    int saved = errno;
    struct wire_control *parents = link_control;
    struct wire_invitation invitation =
        link_is_on() ? parents->invitation : (struct wire_invitation){0};
    bool was_findable = segment.fd >= 0;
    leave_segment(false);
    open_segment(&invitation, was_findable);
    if (link_settings.forked)
        link_settings.forked();
    errno = saved;
}

void link_open(void)
{
    int saved = errno;
    struct wire_invitation invitation = meeting_invitation();
    open_segment(&invitation, false);
    if (glibc_atfork)
        glibc_atfork(NULL, NULL, link_check_fork, own_module);
    else if (portable_atfork)
        portable_atfork(NULL, NULL, link_check_fork);
    errno = saved;
}
