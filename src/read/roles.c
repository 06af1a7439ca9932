#include "read/roles.h"

#include "base/text.h"
#include "runtimes/go/table.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NONE ((const char *const[]){NULL})

// Names matter too, for static programs and for inlined library code.
static const struct {
    function_roles roles;
    const char *const *module_prefixes;
    const char *const *name_prefixes;
    const char *names;
} rules[] = {
    {FUNCTION_OF_RUNTIME,
     LIST("libc.", "libc-", "libpthread", "libm.so", "ld-", "libgcc_s", "[vdso]", "linux-vdso",
          "libstdc++", "libc++"),
     LIST("__", "pthread_", "sem_", "futex_"), "_start"},
    {FUNCTION_OF_RUNTIME | FUNCTION_IS_GENERIC | FUNCTION_OF_ALLOCATOR, NONE,
     LIST("std::", "__gnu_cxx::", "core::", "alloc::", "<std::", "<core::", "<alloc::",
          "<T as alloc::", "<u8 as alloc::"),
     ""},
    {FUNCTION_OF_ALLOCATOR,
     LIST("libjemalloc", "libmimalloc", "libtcmalloc", "libstdc++.", "libc++."),
     LIST("operator new", "__libc_malloc", "__libc_calloc", "__libc_realloc", "__libc_memalign",
          "__posix_memalign", "__strdup", "__strndup", "__GI___strdup", "__GI___strndup", "je_",
          "_rjem_", "mi_", "tc_", "__rust_", "__rdl_", "__rg_", "__rustc::", "PyMem_", "_PyMem_"),
     "malloc,calloc,realloc,reallocarray,aligned_alloc,memalign,posix_memalign,valloc,pvalloc,"
     "mallocx,rallocx,strdup,strndup,wcsdup,mmap,mmap64,mremap,PyObject_Malloc,PyObject_Calloc,"
     "PyObject_Realloc"},
    {FUNCTION_OF_ALLOCATOR, LIST("libasan.", "liblsan.", "libtsan.", "libclang_rt."),
     LIST("__asan", "__lsan", "__sanitizer", "__interceptor_"), ""},
    {FUNCTION_OF_RUNTIME, LIST("libjvm.so", "libjli.so", "libjava.so", "libnio.so", "libnet.so"),
     NONE, ""},
    {FUNCTION_OF_RUNTIME | FUNCTION_OF_ALLOCATOR, LIST("libsonde-"), NONE, ""},
};

static function_roles roles_of_native(const char *name, const char *module)
{
    function_roles roles = text_ends_with(name, "@plt") ? FUNCTION_OF_RUNTIME : 0;
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (text_starts_with_any(module, rules[i].module_prefixes) ||
            text_starts_with_any(name, rules[i].name_prefixes) ||
            (*name && text_list_contains(rules[i].names, name)))
            roles |= rules[i].roles;
    }
    return roles;
}

static bool is_of_pythons_library(const char *file)
{
    return text_starts_with(file, "<frozen ") ||
           (text_matches("*/lib*/python3.*/*", file) && !strstr(file, "-packages/"));
}

function_roles roles_of(enum step_kind kind, const char *name, const char *module, const char *unit)
{
    switch (kind) {
    case STEP_USER:
        return roles_of_native(name, module);
    case STEP_KERNEL:
        return FUNCTION_OF_RUNTIME;
    case STEP_PYTHON:
        return is_of_pythons_library(unit) ? FUNCTION_OF_RUNTIME : 0;
    case STEP_GO:
        return go_name_is_of_library(name) ? FUNCTION_OF_RUNTIME : 0;
    case STEP_JAVASCRIPT:
        return text_starts_with(unit, "node:") ? FUNCTION_OF_RUNTIME : 0;
    case STEP_JAVA:
        return STARTS_WITH(name, "java.", "jdk.", "sun.") || text_starts_with(module, "java.")
                   ? FUNCTION_OF_RUNTIME
                   : 0;
    default:
        return 0;
    }
}

bool source_is_of_runtime(const char *path)
{
    return STARTS_WITH(path, "/usr/include/", "/rustc/");
}
