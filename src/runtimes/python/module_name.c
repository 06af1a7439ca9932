#include "runtimes/python/module_name.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

enum {
    MAX_PACKAGE_DEPTH = 32
};

static const char *find_last(const char *text, const char *part)
{
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, part)); at++)
        last = at;
    return last;
}

// What follows the folder of installed packages or of Python's library; NULL if it is in neither.
static const char *after_library(const char *file)
{
    const char *folder = find_last(file, "/site-packages/") ?: find_last(file, "/dist-packages/");
    if (!folder && text_matches("*/lib*/python3.*/*", file))
        folder = find_last(file, "/python3.");
    const char *end = folder ? strchr(folder + 1, '/') : NULL;
    return end ? end + 1 : NULL;
}

// Elsewhere, a package is a folder that has an __init__.py.
static const char *after_packages(const char *file, const char *root)
{
    const char *start = path_base(file);
    for (int depth = 0; *file == '/' && start > file + 1 && depth < MAX_PACKAGE_DEPTH; depth++) {
        SCOPED(memory)
        char *marker = string_format("%s%.*s__init__.py", root ?: "", (int)(start - file), file);
        if (!text_equals(start, "__init__.py") && access(marker, F_OK) < 0)
            break;
        start = (const char *)memrchr(file, '/', (size_t)(start - 1 - file)) + 1;
    }
    return start;
}

char *python_module_name(const char *file, const char *root)
{
    static const char frozen[] = "<frozen ";
    if (text_starts_with(file, frozen))
        return string_copy_part(file + strlen(frozen), strcspn(file + strlen(frozen), ">"));
    char *name = string_copy(*file == '<' ? file : after_library(file) ?: after_packages(file, root));
    const char *suffix = text_ends_with(name, "/__init__.py") ? "/__init__.py" : ".py";
    if (text_ends_with(name, suffix))
        name[strlen(name) - strlen(suffix)] = '\0';
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '.';
    return name;
}
