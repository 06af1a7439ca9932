// Loads a library and calls it: heap_binding LIBRARY plain|deep|apart.
#include <dlfcn.h>
#include <string.h>

int main(int count, char **words)
{
    if (count != 3)
        return 2;
    int mode = RTLD_NOW | (strcmp(words[2], "deep") == 0 ? RTLD_DEEPBIND : 0);
    void *library = strcmp(words[2], "apart") == 0 ? dlmopen(LM_ID_NEWLM, words[1], mode)
                                                   : dlopen(words[1], mode);
    void (*enter)(void) = library ? (void (*)(void))dlsym(library, "enter") : NULL;
    if (!enter)
        return 3;
    enter();
    return 0;
}
