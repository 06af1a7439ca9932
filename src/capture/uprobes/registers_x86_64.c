#include <sys/user.h>

#include "base/text.h"
#include "capture/uprobes/program.h"

#define AT(name) offsetof(struct user_regs_struct, name)

int16_t program_register_offset(int dwarf_number)
{
    static const int16_t offsets[REGISTER_COUNT] = {
        AT(rax), AT(rdx), AT(rcx), AT(rbx), AT(rsi), AT(rdi), AT(rbp), AT(rsp), AT(r8),
        AT(r9),  AT(r10), AT(r11), AT(r12), AT(r13), AT(r14), AT(r15), AT(rip),
    };
    return offsets[dwarf_number];
}

uint64_t uprobe_argument(const struct registers *registers, unsigned index)
{
    static const int order[] = {REGISTER_RDI, REGISTER_RSI, REGISTER_RDX,
                                REGISTER_RCX, REGISTER_R8,  REGISTER_R8 + 1};
    return index < COUNT_OF(order) ? registers->values[order[index]] : 0;
}

uint64_t uprobe_return_value(const struct registers *registers)
{
    return registers->values[REGISTER_RAX];
}

int uprobe_register_named(const char *name, uint8_t *shift)
{
    static const char *const old[] = {"rax,eax,ax,al,ah", "rdx,edx,dx,dl,dh", "rcx,ecx,cx,cl,ch",
                                      "rbx,ebx,bx,bl,bh", "rsi,esi,si,sil",   "rdi,edi,di,dil",
                                      "rbp,ebp,bp,bpl",   "rsp,esp,sp,spl"};
    *shift = text_ends_with(name, "h") ? 8 : 0;
    for (int number = 0; number < (int)COUNT_OF(old); number++) {
        if (text_list_contains(old[number], name))
            return number;
    }
    unsigned long number = *name == 'r' ? strtoul(name + 1, NULL, 10) : 0;
    return number >= REGISTER_R8 && number < REGISTER_PC ? (int)number : UPROBE_NO_REGISTER;
}
