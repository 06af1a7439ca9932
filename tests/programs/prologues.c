// Functions whose first bytes are awkward to move. It prints what they compute.
#include <stdio.h>

#define FUNCTION(name, body)                                                    \
    long name(long);                                                            \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" \
            ".cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name "\n")

long cell = 40;

FUNCTION(is_even, "test %rdi, %rdi; jz 1f; dec %rdi; jmp is_odd; 1: mov $1, %eax; ret");
FUNCTION(is_odd, "test %rdi, %rdi; jz 1f; dec %rdi; jmp is_even; 1: xor %eax, %eax; ret");
FUNCTION(loops_inside, "xor %eax, %eax; 1: add %rdi, %rax; dec %rdi; jnz 1b; ret");
FUNCTION(loops_to_start, "1: shr %rdi; cmp $9, %rdi; ja 1b; mov %rdi, %rax; ret");
FUNCTION(one_byte, "ret");
FUNCTION(entered_near, "inc %rdi; .Lnear: lea 1(%rdi), %rax; ret");
FUNCTION(enters_near, "add $100, %rdi; nop; jmp .Lnear");
FUNCTION(entered_far, "inc %rdi; .Lfar: lea 2(%rdi), %rax; ret; .fill 200, 1, 0x90");
FUNCTION(enters_far, "add $200, %rdi; jmp .Lfar");
FUNCTION(by_table, "xor %eax, %eax; 1: inc %eax; dec %rdi; jz 2f; lea 3f(%rip), %rdx;"
                   "movslq (%rdx), %rcx; add %rdx, %rcx; jmp *%rcx; 2: ret;"
                   ".section .rodata; 3: .long 1b - 3b; .text");
FUNCTION(relative, "addq $2, cell(%rip); mov cell(%rip), %rax; ret");
FUNCTION(calls_at_once, "push %rbx; .cfi_def_cfa_offset 16; call relative; pop %rbx;"
                        ".cfi_def_cfa_offset 8; ret");
FUNCTION(sees_caller, "nop; mov (%rsp), %rax; ret");
FUNCTION(padded_byte, "ret");
__asm__(".fill 8, 1, 0xcc");
// A caller that has seen its callee may keep values in any register that the callee leaves alone.
FUNCTION(keeps_registers,
         "mov $1, %r11d; mov $2, %r10d; mov $4, %ecx; mov $8, %eax; movq %rdi, %xmm15;"
         "call padded_byte; movq %xmm15, %rdx; add %r11, %rax; add %r10, %rax;"
         "add %rcx, %rax; add %rdx, %rax; ret");

int main(void)
{
    one_byte(0);
    long caller = sees_caller(0) - (long)main;
    printf("%ld %ld %ld %ld\n", is_even(1000000), loops_inside(10), loops_to_start(1000),
           by_table(5));
    printf("%ld %ld %ld %ld\n", entered_near(1), enters_near(1), entered_far(1), enters_far(1));
    printf("%ld %ld %ld\n", calls_at_once(0), keeps_registers(16), caller);
    return 0;
}
