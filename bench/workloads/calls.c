// Ten million short calls: each step makes two more.
#include <stdio.h>

__attribute__((weak, noinline)) unsigned long mix(unsigned long value)
{
    return (value ^ value >> 29) * 0xbf58476d1ce4e5b9UL;
}

__attribute__((weak, noinline)) unsigned long step(unsigned long value)
{
    return mix(value) + mix(value + 1);
}

int main(void)
{
    unsigned long value = 1;
    for (int i = 0; i < 3333333; i++)
        value = step(value);
    printf("%lu\n", value);
    return 0;
}
