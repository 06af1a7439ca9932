// loads_python LIBRARY ARGUMENT...: runs Python from a library that it loads after its start.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments)
{
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    int (*run_python)(int, char **) = (int (*)(int, char **))dlsym(library, "Py_BytesMain");
    return run_python(count - 1, arguments + 1);
}
