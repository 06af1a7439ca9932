#include "symbols/debug_file.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <limits.h>
#include <lzma.h>
#include <zlib.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/naming_notes.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"
#define MAX_MINI_BYTES MIB(256)

struct wanted {
    const struct binary *binary;
    const char *build_id; // of the file that is wanted, or NULL
    const char *link;     // the name in .gnu_debuglink, or NULL
    bool is_shared;       // it is dwz's file, which may have nothing but strings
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
    string_list_add_once(&search->notes, naming_note_other_build(module_path, path));
}

// A reference to dwz's shared file, or that file's account of itself.
struct shared_link {
    const char *path;
    char *build_id; // NULL if there is none
    bool is_in_shared_file;
};

static void shared_link_cleanup(struct shared_link *link)
{
    free(link->build_id);
}

// GNU's section has a path and a build id. .debug_sup is in DWARF 5, section 7.3.6.
static struct shared_link read_shared_link(Elf *elf)
{
    const Elf_Data *gnu = section_contents(elf, ".gnu_debugaltlink");
    const Elf_Data *data = gnu ?: section_contents(elf, ".debug_sup");
    struct shared_link link = {0};
    if (!data)
        return link;
    struct cursor in = cursor_over(data->d_buf, data->d_size);
    cursor_bytes(&in, gnu ? 0 : sizeof(uint16_t)); // the version
    link.is_in_shared_file = !gnu && cursor_u8(&in);
    link.path = cursor_string(&in);
    uint64_t size = gnu ? cursor_left(&in) : cursor_varint(&in);
    const uint8_t *bytes = cursor_bytes(&in, size);
    if (bytes && size >= 2)
        link.build_id = text_hex(bytes, size);
    return link;
}

static bool is_wanted(const struct wanted *wanted, const struct binary *candidate)
{
    if (!wanted->build_id)
        return wanted->link && has_crc(candidate, wanted->crc);
    if (!wanted->is_shared || text_equals(candidate->identity, wanted->build_id))
        return text_equals(candidate->identity, wanted->build_id);
    SCOPED(elf) Elf *elf = binary_begin_elf(candidate);
    SCOPED(shared_link) struct shared_link own = read_shared_link(elf);
    return own.is_in_shared_file && own.build_id && text_equals(own.build_id, wanted->build_id);
}

static void consider(struct wanted *wanted, struct binary *candidate)
{
    if (!wanted->is_shared && !binary_has_names(candidate))
        return;
    if (is_wanted(wanted, candidate))
        wanted->found = binary_share(candidate);
    else
        debug_search_refuse(wanted->search, candidate->path, wanted->binary->path);
}

static void try_path(struct wanted *wanted, const char *format, ...) PRINTF_LIKE(2, 3);
static void try_path(struct wanted *wanted, const char *format, ...)
{
    if (wanted->found)
        return;
    SCOPED(memory) char *path = FORMAT_ARGUMENTS(format);
    SCOPED(binary) struct binary *candidate = NULL;
    if (!error_discard(binary_open_path(path, &candidate)))
        consider(wanted, candidate);
}

static void try_debug_directory(struct wanted *wanted, const char *root, const char *directory)
{
    SCOPED(memory) char *home = path_directory(wanted->binary->path);
    if (wanted->build_id)
        try_path(wanted, "%s%s/.build-id/%.2s/%s.debug", root, directory, wanted->build_id,
                 wanted->build_id + 2);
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
    if (wanted->found || !wanted->build_id || !urls || !*urls || (cancelled && *cancelled))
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
            client, (const unsigned char *)wanted->build_id, 0, &path);
        if (fd >= 0)
            try_path(wanted, "%s", path);
        LOAD(library, debuginfod_end)(client);
    }
    dlclose(library);
}

struct binary *debug_file_find(const struct binary *binary, Elf *elf, struct debug_search *search)
{
    struct wanted wanted = {.binary = binary, .search = search};
    wanted.build_id = binary->has_build_id ? binary->identity : NULL;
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

// Where the file really is, as seen in its own container. The caller frees it.
static char *real_path(const struct binary *binary)
{
    SCOPED(memory) char *link = fd_path(binary->fd);
    char path[PATH_MAX];
    ssize_t length = readlink(link, path, sizeof path);
    return length > 0 ? string_copy_part(path, (size_t)length) : string_copy(binary->path);
}

// `root` stands for "/". A relative `path` starts at the folder `home`.
static void try_shared_in_root(struct wanted *wanted, const char *root, const char *home,
                               const char *path)
{
    if (*path == '/')
        try_path(wanted, "%s%s", root, path);
    else
        try_path(wanted, "%s%s/%s", root, home, path);
    try_debug_directory(wanted, root, SYSTEM_DEBUG_DIRECTORY);
    const char *packaged = strstr(path, "/.dwz/");
    if (packaged)
        try_path(wanted, "%s%s%s", root, SYSTEM_DEBUG_DIRECTORY, packaged);
}

static void try_shared_everywhere(struct wanted *wanted, struct dwarf_origin origin,
                                  const char *path)
{
    SCOPED(memory) char *holder = real_path(origin.holder);
    SCOPED(memory) char *home = path_directory(holder);
    const text_vector *directories = origin.search->directories;
    for (size_t i = 0; directories && i < directories->count; i++) {
        const char *directory = directories->items[i];
        try_debug_directory(wanted, "", directory);
        try_shared_in_root(wanted, directory, home, path);
        if (strstr(path, "/.dwz/"))
            try_path(wanted, "%s%s", directory, strstr(path, "/.dwz/"));
        try_path(wanted, "%s/%s", directory, path_base(path));
    }
    if (origin.module->root)
        try_shared_in_root(wanted, origin.module->root, home, path);
    try_shared_in_root(wanted, "", home, path);
    try_path(wanted, "%s/%s", home, path_base(path));
    try_debuginfod(wanted);
}

struct binary *debug_file_find_shared(struct dwarf_origin origin, Elf *elf)
{
    SCOPED(shared_link) struct shared_link link = read_shared_link(elf);
    if (!link.path || link.is_in_shared_file)
        return NULL;
    struct wanted wanted = {origin.module, link.build_id, .is_shared = true,
                            .search = origin.search};
    if (link.build_id)
        try_shared_everywhere(&wanted, origin, link.path);
    if (!wanted.found)
        string_list_add_once(&origin.search->notes,
                             naming_note_no_shared_file(origin.module->path, link.path));
    return wanted.found;
}

void debug_file_list_packages(struct dwarf_origin origin, string_list *paths)
{
    const char *module = origin.module->path;
    const text_vector *directories = origin.search->directories;
    for (size_t i = 0; directories && i < directories->count; i++) {
        const char *directory = directories->items[i];
        string_list_add_once(paths, string_format("%s/%s.dwp", directory, path_base(module)));
        string_list_add_once(paths, string_format("%s%s.dwp", directory, module));
    }
    SCOPED(memory) char *holder = real_path(origin.holder);
    SCOPED(memory) char *home = path_directory(holder);
    const char *roots[] = {origin.module->root ?: "", ""};
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        const char *root = roots[i];
        string_list_add_once(paths, string_format("%s%s.dwp", root, module));
        string_list_add_once(paths, string_format("%s%s.dwp", root, holder));
        string_list_add_once(paths, string_format("%s%s/%s.dwp", root, home, path_base(module)));
        string_list_add_once(paths,
                             string_format("%s%s%s.dwp", root, SYSTEM_DEBUG_DIRECTORY, module));
    }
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
