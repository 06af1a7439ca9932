// A tiny JIT. It runs "jit_first" for 600 ms, then "jit_second" at the same address for 300 ms,
// and describes them in a perf map ("map") or in a jitdump that it flushes only at exit ("dump").
// The jitdump puts the loop of the first at line 12 of made.src, and that of the second at line 22.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

// dec %rdi; jnz back; ret. It has no frame pointer.
static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

static FILE *out;
static int is_dump;

static void open_output(void)
{
    char path[64];
    snprintf(path, sizeof path, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    out = fopen(path, "w+");
    puts(path);
    if (!is_dump)
        return;
    const uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, (uint32_t)getpid()};
    fwrite(header, sizeof header, 1, out);
    if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0) == MAP_FAILED)
        _exit(1);
}

static void describe(const void *code, const char *name, uint64_t index)
{
    if (!is_dump) {
        fprintf(out, "%lx %zx %s\n", (uintptr_t)code, sizeof loop, name);
        fflush(out);
        return;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const struct __attribute__((packed)) {
        uint64_t head[4];
        struct __attribute__((packed)) {
            uint64_t address;
            uint64_t line;
            char file[sizeof "made.src"];
        } entries[2];
    } lines = {{2 | sizeof lines << 32, 0, (uintptr_t)code, 2},
               {{(uintptr_t)code, 10 * index + 2, "made.src"},
                {(uintptr_t)code + sizeof loop - 1, 10 * index + 3, "made.src"}}};
    fwrite(&lines, sizeof lines, 1, out);
    uint64_t size = 7 * sizeof(uint64_t) + strlen(name) + 1 + sizeof loop;
    const uint64_t record[7] = {size << 32,
                                (uint64_t)(now.tv_sec * 1000000000 + now.tv_nsec),
                                0,
                                (uintptr_t)code,
                                (uintptr_t)code,
                                sizeof loop,
                                index};
    fwrite(record, sizeof record, 1, out);
    fwrite(name, strlen(name) + 1, 1, out);
    fwrite(loop, sizeof loop, 1, out);
}

SEPARATE void run_generated(void *code, long until_ms)
{
    while (cpu_microseconds() < 1000 * until_ms)
        ((void (*)(long))code)(300000);
}

int main(int count, char **words)
{
    is_dump = count > 1 && strcmp(words[1], "dump") == 0;
    open_output();
    void *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    describe(code, "jit_first", 1);
    run_generated(code, 600);
    describe(code, "jit_second", 2);
    run_generated(code, 900);
    return 0;
}
