#include "agent/program_check.h"

#include <alloca.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/handshake.h"
#include "agent/memory.h"
#include "agent/syscalls.h"

enum {
    MAX_INTERPRETERS = 4, // as in the kernel
    MAX_SEGMENTS = 64,
};

extern const Elf64_Ehdr own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

union file_start {
    Elf64_Ehdr elf;
    char line[128];
};

static bool has_loader(int fd, const Elf64_Ehdr *elf)
{
    for (size_t i = 0; i < min_u64(elf->e_phnum, MAX_SEGMENTS); i++) {
        uint32_t type = PT_INTERP;
        own_syscall(SYS_pread64, fd, &type, sizeof type, elf->e_phoff + i * elf->e_phentsize);
        if (type == PT_INTERP)
            return true;
    }
    return false;
}

static const char *name_in(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool changes_user(const struct stat *status)
{
    return ((status->st_mode & S_ISUID) && status->st_uid != getauxval(AT_UID)) ||
           ((status->st_mode & S_ISGID) && status->st_gid != getauxval(AT_GID));
}

// Returns the interpreter's path, in `start`, if the file is a script.
static const char *check_open_file(int fd, const char *path, union file_start *start,
                                   enum agent_fit *fit)
{
    // `path` may be in `start`. The loader has no loader, and can be run as a program.
    bool is_loader = strncmp(name_in(path), "ld-", 3) == 0;
    bool is_unwanted = program_is_unwanted && program_is_unwanted(name_in(path));
    long size = own_syscall(SYS_pread64, fd, start->line, sizeof start->line - 1, 0);
    if (size < 2)
        return NULL;
    start->line[size] = '\0';
    if (strncmp(start->line, "#!", 2) == 0) {
        char *name = start->line + 2 + strspn(start->line + 2, " \t");
        name[strcspn(name, " \t\n")] = '\0';
        return name;
    }
    if ((size_t)size < sizeof start->elf || strncmp(start->line, ELFMAG, SELFMAG) != 0)
        return NULL;
    if (is_unwanted || start->elf.e_ident[EI_CLASS] != ELFCLASS64 ||
        start->elf.e_machine != own_header.e_machine)
        *fit = AGENT_HARMS;
    else if (!is_loader && !has_loader(fd, &start->elf))
        *fit = AGENT_IGNORED;
    return NULL;
}

// False if there is no program at that path.
static bool check_path(int folder_fd, const char *path, enum agent_fit *fit)
{
    union file_start start;
    for (int depth = 0; path && depth <= MAX_INTERPRETERS; depth++, folder_fd = AT_FDCWD) {
        struct stat status;
        if (own_syscall(SYS_newfstatat, folder_fd, path, &status, AT_EMPTY_PATH) < 0 ||
            !S_ISREG(status.st_mode) || !(status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
            return depth > 0;
        int fd =
            *path ? (int)own_syscall(SYS_openat, folder_fd, path, O_RDONLY | O_CLOEXEC) : folder_fd;
        bool is_opened = *path && fd >= 0;
        path = fd < 0 ? NULL : check_open_file(fd, path, &start, fit);
        if (is_opened)
            own_syscall(SYS_close, fd);
        if (!path && *fit == AGENT_FITS && changes_user(&status))
            *fit = AGENT_IGNORED;
    }
    return true;
}

static bool check_in_folder(const char *folder, size_t length, const char *name,
                            enum agent_fit *fit)
{
    size_t size = length + strlen(name) + sizeof "/";
    if (size > PATH_MAX)
        return false;
    char *path = alloca(size);
    memcpy(path, folder, length);
    path[length] = '/';
    stpcpy(path + length + (length > 0), name);
    return check_path(AT_FDCWD, path, fit);
}

// Behind a new root, or as another user, it may be out of reach. access() judges without the
// capabilities that an exec will drop.
static bool can_read(const char *library)
{
#ifdef SYS_access
    return own_syscall(SYS_access, library, R_OK) == 0;
#else
    return own_syscall(SYS_faccessat, AT_FDCWD, library, R_OK) == 0;
#endif
}

enum agent_fit program_check(const char *library, int folder_fd, const char *path, bool searches)
{
    if (!syscalls_suit_new_agent() || !memory_suits_new_agent() || !can_read(library))
        return AGENT_HARMS;
    enum agent_fit fit = AGENT_FITS;
    if (!searches || strchr(path, '/')) {
        check_path(folder_fd, path, &fit);
        return fit;
    }
    for (const char *folder = environment_find("PATH") ?: "/bin:/usr/bin";; folder++) {
        size_t length = strcspn(folder, ":");
        if (check_in_folder(folder, length, path, &fit) || !*(folder += length))
            return fit;
    }
}
