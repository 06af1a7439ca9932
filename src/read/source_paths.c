#include "read/source_paths.h"

#include "base/file.h"
#include "base/text.h"

static bool has_suffix(const char *path, const char *suffixes)
{
    const char *dot = strrchr(path_base(path), '.');
    return dot && text_list_contains(suffixes, dot + 1);
}

enum step_kind source_path_kind(const char *path)
{
    if (has_suffix(path, "py") || text_starts_with(path, "<frozen "))
        return STEP_PYTHON;
    if (has_suffix(path, "js,mjs,cjs,jsx,ts,tsx") || text_starts_with(path, "node:"))
        return STEP_JAVASCRIPT;
    return has_suffix(path, "java") ? STEP_JAVA : has_suffix(path, "go") ? STEP_GO : STEP_USER;
}

bool source_path_is_native(const char *path)
{
    return has_suffix(path, "c,h,cc,cpp,cxx,C,hh,hpp,hxx,s,S,rs");
}

bool source_path_is_installed(const char *path)
{
    return strstr(path, "/site-packages/") || strstr(path, "/dist-packages/") ||
           strstr(path, "/node_modules/") || strstr(path, "/.m2/repository/") ||
           strstr(path, "/.gradle/caches/");
}

bool source_path_is_command(const char *path)
{
    SCOPED(memory) char *folder = path_directory(path);
    return text_equals(path_base(folder), "bin") && !strchr(path_base(path), '.');
}

bool source_path_is_stand_in(const char *path)
{
    return STARTS_WITH(path, "<", "[", "node:");
}
