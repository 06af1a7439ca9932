#include "analysis/source_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

struct error *source_file_split(struct source_file *file)
{
    char *rest = buffer_text(&file->text);
    if (memchr(file->text.items, 0, file->text.count))
        return error_new("it is not UTF-8 text");
    // Compilers count a CR with no LF as the end of a line too.
    for (char *at = rest; (at = strchr(at, '\r')); at++)
        *at = at[1] == '\n' ? '\r' : '\n';
    for (const char *line; (line = text_next_line(&rest));)
        vector_push(&file->lines, line);
    return NULL;
}

struct error *source_file_read(struct source_file *file, const char *path)
{
    SCOPED(fd) int fd = file_open_regular(path);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_from_errno("%s", path);
    TRY_IN(fd_read_all(fd, MIB(64), &file->text), "%s", path);
    TRY_IN(source_file_split(file), "%s", path);
    file->modified_unix_ns = timespec_ns(status.st_mtim);
    file->owner = status.st_uid;
    file->is_private = !(status.st_mode & S_IROTH);
    return NULL;
}

const char *source_file_line(const struct source_file *file, uint64_t number)
{
    return number - 1 < file->lines.count ? file->lines.items[number - 1] : NULL;
}

void source_file_cleanup(struct source_file *file)
{
    buffer_cleanup(&file->text);
    vector_free(&file->lines);
}

static size_t without_final_slashes(const char *path, size_t length)
{
    while (length && path[length - 1] == '/')
        length--;
    return length;
}

// Returns the NEW of the map that applies, or NULL, and sets `rest` to what follows its OLD.
static const char *find_map(const text_vector *maps, const char *path, const char **rest)
{
    VECTOR_EACH(map, maps) {
        const char *equals = strchr(*map, '=');
        if (!equals)
            continue;
        size_t old_length = without_final_slashes(*map, (size_t)(equals - *map));
        if (strncmp(path, *map, old_length) == 0 &&
            (path[old_length] == '/' || !path[old_length] || equals == *map)) {
            *rest = path + old_length;
            return equals + 1;
        }
    }
    return NULL;
}

char *source_path_map(const text_vector *maps, const char *path)
{
    const char *rest = NULL;
    const char *folder = find_map(maps, path, &rest);
    if (!folder)
        return string_copy(path);
    return string_format("%.*s%s%s", (int)without_final_slashes(folder, strlen(folder)), folder,
                         *folder && *rest && *rest != '/' ? "/" : "", rest);
}

static bool is_in_package(const char *path)
{
    return *path != '/' && text_ends_with(path, ".java");
}

char *source_path_find(const text_vector *maps, const char *path)
{
    static const char *const folders[] = {"", "src/main/java/", "src/test/java/", "src/"};
    char *mapped = source_path_map(maps, path);
    if (!is_in_package(path) || !text_equals(path, mapped))
        return mapped;
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        SCOPED(memory) char *tried = string_format("%s%s", folders[i], path);
        if (access(tried, F_OK) == 0) {
            free(mapped);
            return MOVE(tried);
        }
    }
    return mapped;
}

const char *source_path_advice(const char *path)
{
    return is_in_package(path) ? "Name the folder of the sources with --source-map =FOLDER."
                               : "If it has moved, use --source-map OLD=NEW.";
}

bool source_path_is_inside_map(const text_vector *maps, const char *path)
{
    const char *rest = NULL;
    if (!find_map(maps, path, &rest))
        return false;
    for (int depth = 0; *(rest += strspn(rest, "/")); rest += strcspn(rest, "/")) {
        depth += text_starts_with(rest, "../") ? -1 : !text_starts_with(rest, "./");
        if (depth < 0)
            return false;
    }
    return true;
}
