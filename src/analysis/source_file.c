#include "analysis/source_file.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

struct error *source_file_split(struct source_file *file)
{
    char *rest = text_skip_mark(buffer_text(&file->text));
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
    TRY(file_read(path, MIB(64), &file->text));
    TRY_IN(source_file_split(file), "%s", path);
    struct stat status;
    if (stat(path, &status) == 0)
        file->modified_unix_ns = timespec_ns(status.st_mtim);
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

char *source_path_map(const text_vector *maps, const char *path)
{
    VECTOR_EACH(map, maps) {
        const char *equals = strchr(*map, '=');
        if (!equals)
            continue;
        size_t old_length = without_final_slashes(*map, (size_t)(equals - *map));
        if (strncmp(path, *map, old_length) == 0 && (path[old_length] == '/' || !path[old_length]))
            return string_format("%.*s%s",
                                 (int)without_final_slashes(equals + 1, strlen(equals + 1)),
                                 equals + 1, path + old_length);
    }
    return string_copy(path);
}
