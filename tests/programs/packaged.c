// Runs libraries from inside an archive, as Android's linker does. The arguments are the archive,
// then for each library where it starts and for how many milliseconds to run it.
// With -DNAME this is such a library, which needs no relocation.
#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

#ifdef NAME

static SEPARATE void NAME(void)
{
    SPIN(1000000);
}

void enter(void)
{
    NAME();
    AFTER_CALL();
}

#else

static SEPARATE int run_library(int fd, off_t start, long milliseconds)
{
    struct {
        Elf64_Ehdr file;
        Elf64_Phdr segments[16];
    } head;
    char *base = mmap(NULL, 16 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pread(fd, &head, sizeof head, start) != sizeof head)
        return 1;
    for (const Elf64_Phdr *at = head.segments; at < head.segments + head.file.e_phnum; at++) {
        size_t skew = at->p_vaddr % 4096;
        if (at->p_type == PT_LOAD && (at->p_flags & PF_X) &&
            mmap(base + at->p_vaddr - skew, at->p_filesz + skew, PROT_READ | PROT_EXEC,
                 MAP_PRIVATE | MAP_FIXED, fd, start + (off_t)(at->p_offset - skew)) == MAP_FAILED)
            return 1;
    }
    for (long until = cpu_microseconds() + 1000 * milliseconds; cpu_microseconds() < until;)
        ((void (*)(void))(base + head.file.e_entry))();
    return 0;
}

int main(int count, char **words)
{
    int fd = count > 1 ? open(words[1], O_RDONLY) : -1;
    for (int i = 2; i + 1 < count; i += 2) {
        if (run_library(fd, strtol(words[i], NULL, 10), strtol(words[i + 1], NULL, 10)))
            return 1;
    }
    return 0;
}

#endif
