// Runs Python from C, with its own arguments. A program that names one of the library's variables
// gets its own copy of it, which the library then uses.
#include <stdio.h>

extern char PyCode_Type[];
int Py_BytesMain(int count, char **arguments);

__attribute__((noinline)) static int host_function(int count, char **arguments)
{
    int status = Py_BytesMain(count, arguments);
    printf("%p\n", (void *)PyCode_Type);
    return status;
}

int main(int count, char **arguments)
{
    return host_function(count, arguments) ? 1 : 0;
}
