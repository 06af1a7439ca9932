// A source file as lines, for showing beside costs. LF, CRLF and CR each end a line, and a UTF-8
// byte order mark is dropped. Limit: 64 MiB.
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

// All zeros is a file with no lines.
struct source_file {
    struct buffer text;
    text_vector lines;
    uint64_t modified_unix_ns;
    uid_t owner;
    bool is_private; // its mode keeps other users from reading it
};

MUST_USE struct error *source_file_read(struct source_file *file, const char *path);
// Splits `file->text`.
MUST_USE struct error *source_file_split(struct source_file *file);
// Counting from 1; NULL past the end.
const char *source_file_line(const struct source_file *file, uint64_t number);
void source_file_cleanup(struct source_file *file);

// Applies the first "OLD=NEW" whose OLD is a leading part of the path, in whole folder names.
// An empty OLD puts any path under NEW. The caller frees the result.
char *source_path_map(const text_vector *maps, const char *path);
// The same for a file that is to be read. Java names only the folders of a package, so its file is
// sought below the usual folders of sources.
char *source_path_find(const text_vector *maps, const char *path);
// What to do about a file that is not there, as a sentence.
const char *source_path_advice(const char *path);
// Whether a map applies to the path, and no ".." in the rest of it leads out of the map's folder.
bool source_path_is_inside_map(const text_vector *maps, const char *path);
