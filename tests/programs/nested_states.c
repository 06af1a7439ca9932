// Leaks 1,000 bytes from a function whose unwind rules remember three states at once, and then 10
// from a thread that has little room on its stack.
#include <alloca.h>
#include <pthread.h>
#include <stdlib.h>

#include "work.h"

static void *volatile last;

void nested(void);
__asm__(".text\n"
        ".type nested, @function\n"
        "nested: .cfi_startproc\n"
        "sub $8, %rsp\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_remember_state; .cfi_def_cfa_offset 32\n"
        ".cfi_remember_state; .cfi_def_cfa_offset 48\n"
        ".cfi_remember_state; .cfi_def_cfa_offset 64\n"
        "mov $1000, %edi\n"
        ".cfi_restore_state; .cfi_restore_state; .cfi_restore_state\n"
        "call malloc@plt\n"
        "add $8, %rsp\n"
        ".cfi_def_cfa_offset 8\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size nested, . - nested");

SEPARATE void *cramped(void *unused)
{
    pthread_attr_t attributes;
    void *bottom;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes) ||
        pthread_attr_getstack(&attributes, &bottom, &size))
        abort();
    last = alloca((size_t)((char *)&size - (char *)bottom) - 3072);
    last = malloc(10);
    return unused;
}

int main(void)
{
    nested();
    pthread_t thread;
    return pthread_create(&thread, NULL, cramped, NULL) || pthread_join(thread, NULL);
}
