// For each pair of arguments, loads a library, runs it for that many milliseconds, prints where it
// was, and unloads it.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words)
{
    for (int i = 1; i + 1 < count; i += 2) {
        void *library = dlopen(words[i], RTLD_NOW);
        if (!library)
            return 1;
        void (*run)(long) = (void (*)(long))dlsym(library, "run");
        run(strtol(words[i + 1], NULL, 10));
        printf("%p\n", (void *)run);
        dlclose(library);
    }
    return 0;
}
