#include "capture/poll/stoppable.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "runtimes/go/table.h"

enum program_kind {
    PROGRAM_NOT_SEEN,
    PROGRAM_OF_OTHER_KIND,
    PROGRAM_OF_GO,
    PROGRAM_OF_GO_THAT_EXECS,
};

void stoppable_cleanup(struct stoppable *known)
{
    map_cleanup(&known->files);
}

// Opening a binary may read all of it, so most are turned away before that.
static enum program_kind read_kind(const char *path)
{
    SCOPED(fd) int fd = file_open_regular(path);
    elf_version(EV_CURRENT);
    SCOPED(elf) Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    struct go_program program;
    SCOPED(binary) struct binary *binary = NULL;
    if (!elf_is_pure_go(elf) || !go_program_read(elf, &program) ||
        error_discard(binary_open_path(path, &binary)))
        return PROGRAM_OF_OTHER_KIND;
    SCOPED(go_table) struct go_table *table = go_table_load(&program, binary);
    if (!table)
        return PROGRAM_OF_OTHER_KIND;
    return go_table_find_named(table, "syscall.Exec", &(struct go_function){0})
               ? PROGRAM_OF_GO_THAT_EXECS
               : PROGRAM_OF_GO;
}

bool stoppable_program(struct stoppable *known, const char *path, pid_t pid)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return false;
    uint64_t key =
        hash_u64(hash_u64(hash_u64(status.st_dev) + status.st_ino) + timespec_ns(status.st_ctim));
    union map_value *kind = map_put(&known->files, key >> 1);
    kind->number = kind->number ?: read_kind(path);
    if (kind->number != PROGRAM_OF_GO_THAT_EXECS)
        return kind->number == PROGRAM_OF_GO;
    SCOPED(memory) char *gains_nothing = proc_status_field(pid, "NoNewPrivs");
    return gains_nothing && text_equals(gains_nothing, "1");
}

bool stoppable_process(struct stoppable *known, pid_t pid)
{
    SCOPED(memory) char *path = string_format("/proc/%d/exe", pid);
    return stoppable_program(known, path, pid);
}
