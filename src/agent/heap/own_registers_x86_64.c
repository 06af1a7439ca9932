#include "agent/heap/own_registers.h"

__attribute__((naked)) void own_registers_read(uint64_t values[REGISTER_COUNT])
{
    __asm__("mov %rbx, 3*8(%rdi)\n"
            "mov %rbp, 6*8(%rdi)\n"
            "lea 8(%rsp), %rax\n"
            "mov %rax, 7*8(%rdi)\n"
            "mov %r12, 12*8(%rdi)\n"
            "mov %r13, 13*8(%rdi)\n"
            "mov %r14, 14*8(%rdi)\n"
            "mov %r15, 15*8(%rdi)\n"
            "mov (%rsp), %rax\n"
            "mov %rax, 16*8(%rdi)\n"
            "ret");
}
