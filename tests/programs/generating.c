// Does as a JIT's runtime does: a helper finds the generated code that called it by the return
// address in the stack. It is called 100 times that way, and 5 times by compiled code.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define TRACED __attribute__((weak, noinline))

typedef const char *helper_function(const char *const volatile *slot);

static volatile long count;

TRACED void inner(void)
{
    count++;
}

TRACED const char *helper(const char *const volatile *slot)
{
    inner();
    return *slot;
}

int main(void)
{
    // push %rax; mov %rdi, %rsi; lea -8(%rsp), %rdi; call *%rsi; pop %rcx; ret
    static const char bytes[] = "\x50\x48\x89\xfe\x48\x8d\x7c\x24\xf8\xff\xd6\x59\xc3";
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return 2;
    memcpy(code, bytes, sizeof bytes);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    for (int i = 0; i < 100; i++)
        printf("%td\n", ((const char *(*)(helper_function *))code)(helper)-code);
    const char *none = NULL;
    for (int i = 0; i < 5; i++)
        helper(&none);
    return 0;
}
