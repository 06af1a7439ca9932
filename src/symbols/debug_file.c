#include "symbols/debug_file.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <lzma.h>
#include <zlib.h>

#include "base/file.h"
#include "base/text.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"
#define MAX_MINI_BYTES MIB(256)

struct wanted {
    const struct binary *binary;
    const char *link; // the name in .gnu_debuglink, or NULL
    GElf_Word crc;
    struct debug_search *search;
    struct binary *found;
};

static bool has_crc(const struct binary *candidate, GElf_Word expected)
{
    uint8_t block[16384];
    uLong crc = crc32(0, NULL, 0);
    for (uint64_t offset = 0; offset < candidate->file_bytes; offset += sizeof block) {
        size_t size = min_u64(sizeof block, candidate->file_bytes - offset);
        if (error_discard(fd_read_at(candidate->fd, block, size, offset)))
            return false;
        crc = crc32(crc, block, (uInt)size);
    }
    return crc == expected;
}

void debug_search_refuse(struct debug_search *search, const char *path, const char *module_path)
{
    string_list_add_once(&search->notes,
                         string_format("%s was not used: it is from another build of %s.", path,
                                       path_base(module_path)));
}

static void consider(struct wanted *wanted, struct binary *candidate)
{
    const struct binary *binary = wanted->binary;
    bool useful = binary_has_names(candidate);
    if (useful && (binary->has_build_id ? text_equals(candidate->identity, binary->identity)
                                        : wanted->link && has_crc(candidate, wanted->crc)))
        wanted->found = binary_share(candidate);
    else if (useful)
        debug_search_refuse(wanted->search, candidate->path, binary->path);
}

static void try_path(struct wanted *wanted, const char *format, ...) PRINTF_LIKE(2, 3);
static void try_path(struct wanted *wanted, const char *format, ...)
{
    if (wanted->found)
        return;
    va_list arguments;
    va_start(arguments, format);
    SCOPED(memory) char *path = string_format_list(format, arguments);
    va_end(arguments);
    SCOPED(binary) struct binary *candidate = NULL;
    if (!error_discard(binary_open_path(path, &candidate)))
        consider(wanted, candidate);
}

static void try_debug_directory(struct wanted *wanted, const char *root, const char *directory)
{
    const struct binary *binary = wanted->binary;
    SCOPED(memory) char *home = path_directory(binary->path);
    if (binary->has_build_id)
        try_path(wanted, "%s%s/.build-id/%.2s/%s.debug", root, directory, binary->identity,
                 binary->identity + 2);
    if (wanted->link)
        try_path(wanted, "%s%s%s/%s", root, directory, home, wanted->link);
}

static void try_given_directory(struct wanted *wanted, const char *directory)
{
    try_debug_directory(wanted, "", directory);
    try_debug_directory(wanted, directory, SYSTEM_DEBUG_DIRECTORY); // as in a symfs
    if (wanted->link)
        try_path(wanted, "%s/%s", directory, wanted->link);
    if (wanted->binary->has_build_id) {
        try_path(wanted, "%s/%s.debug", directory, path_base(wanted->binary->path));
        try_path(wanted, "%s/%s", directory, path_base(wanted->binary->path));
    }
}

static void try_root(struct wanted *wanted, const char *root)
{
    try_debug_directory(wanted, root, SYSTEM_DEBUG_DIRECTORY);
    if (!wanted->link)
        return;
    SCOPED(memory) char *home = path_directory(wanted->binary->path);
    try_path(wanted, "%s%s/%s", root, home, wanted->link);
    try_path(wanted, "%s%s/.debug/%s", root, home, wanted->link);
}

#define LOAD(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void *open_debuginfod(void)
{
    // Loaded on demand: with libcurl behind it, it would slow down every start of sonde.
    return dlopen("libdebuginfod.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

static int is_cancelled(debuginfod_client *client, long done, long total)
{
    void *library = open_debuginfod();
    const atomic_bool *cancelled = LOAD(library, debuginfod_get_user_data)(client);
    dlclose(library);
    return cancelled && *cancelled;
}

static void try_debuginfod(struct wanted *wanted)
{
    const char *urls = getenv("DEBUGINFOD_URLS");
    const atomic_bool *cancelled = wanted->search->cancelled;
    if (wanted->found || !wanted->binary->has_build_id || !urls || !*urls ||
        (cancelled && *cancelled))
        return;
    void *library = open_debuginfod();
    if (!library) {
        string_list_add_once(&wanted->search->notes,
                             string_copy("DEBUGINFOD_URLS is set, but libdebuginfod is not "
                                         "installed (Debian package libdebuginfod1)."));
        return;
    }
    debuginfod_client *client = LOAD(library, debuginfod_begin)();
    if (client) {
        LOAD(library, debuginfod_set_user_data)(client, (void *)cancelled);
        LOAD(library, debuginfod_set_progressfn)(client, is_cancelled);
        SCOPED(memory) char *path = NULL;
        SCOPED(fd)
        int fd = LOAD(library, debuginfod_find_debuginfo)(
            client, (const unsigned char *)wanted->binary->identity, 0, &path);
        if (fd >= 0)
            try_path(wanted, "%s", path);
        LOAD(library, debuginfod_end)(client);
    }
    dlclose(library);
}

struct binary *debug_file_find(const struct binary *binary, Elf *elf, struct debug_search *search)
{
    struct wanted wanted = {.binary = binary, .search = search};
    wanted.link = dwelf_elf_gnu_debuglink(elf, &wanted.crc);
    if (search->directories) {
        VECTOR_EACH(directory, search->directories)
            try_given_directory(&wanted, *directory);
    }
    if (binary->root)
        try_root(&wanted, binary->root);
    try_root(&wanted, "");
    try_debuginfod(&wanted);
    return wanted.found;
}

struct binary *debug_file_unpack_mini(Elf *elf)
{
    const Elf_Data *packed = section_contents(elf, ".gnu_debugdata");
    lzma_stream stream = LZMA_STREAM_INIT;
    if (!packed || lzma_stream_decoder(&stream, MAX_MINI_BYTES, 0) != LZMA_OK)
        return NULL;
    stream.next_in = packed->d_buf;
    stream.avail_in = packed->d_size;
    SCOPED(buffer) struct buffer image = {0};
    lzma_ret status = LZMA_OK;
    while (status == LZMA_OK && image.count < MAX_MINI_BYTES) {
        vector_reserve(&image, KIB(64));
        stream.next_out = image.items + image.count;
        stream.avail_out = KIB(64);
        status = lzma_code(&stream, LZMA_FINISH);
        image.count = stream.total_out;
    }
    lzma_end(&stream);
    struct binary *mini = NULL;
    if (status == LZMA_STREAM_END)
        error_destroy(binary_from_memory(image.items, image.count, ".gnu_debugdata", &mini));
    return mini;
}
