// Loads libpython, runs the script in its second argument and unloads it, twice over.
#include <dlfcn.h>
#include <stdlib.h>

__attribute__((noinline)) static int run_script(const char *path, const char *script)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return 1;
    ((void (*)(void))dlsym(library, "Py_Initialize"))();
    int status = ((int (*)(const char *))dlsym(library, "PyRun_SimpleString"))(script);
    ((void (*)(void))dlsym(library, "Py_Finalize"))();
    return dlclose(library) || status;
}

int main(int count, char **arguments)
{
    for (int round = 0; round < 2; round++) {
        if (count < 3 || run_script(arguments[1], arguments[2]))
            return 1;
        void *volatile block = malloc(1234);
        free(block);
    }
    return 0;
}
