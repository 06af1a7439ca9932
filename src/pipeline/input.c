#include "pipeline/input.h"

#include <errno.h>

#include "base/file.h"

static bool is_recording(const struct input_head *head)
{
    static const char magic[] = "\x89SONDE\r\n";
    return !head->folder && memcmp(head->bytes, magic, min_u64(head->size, sizeof magic - 1)) == 0;
}

// Files that are often mistaken for ones that can be read.
static const char *advice_for(const struct input_head *head)
{
    static const struct {
        const char *magic;
        const char *advice;
    } known[] = {
        {"\xff\xfe", "it is UTF-16 text; convert it with `iconv -f utf-16 -t utf-8`"},
        {"\xfe\xff", "it is UTF-16 text; convert it with `iconv -f utf-16 -t utf-8`"},
        {"\x28\xb5\x2f\xfd", "unpack it first, with `zstd -d`"},
        {"\3757zXZ", "unpack it first, with `xz -d`"},
        {"BZh", "unpack it first, with `bzip2 -d`"},
        {"PK\3\4", "unpack it first, with `unzip`"},
        {"\x1f\x8b", "it was gzipped twice"},
        {"\177ELF", "it is a program; record it with `sonde record -- PROGRAM`"},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strncmp((const char *)head->bytes, known[i].magic, strlen(known[i].magic)) == 0)
            return known[i].advice;
    }
    const char *text = (const char *)head->bytes;
    if (strlen(text) == head->size && strchr(text, '\r') && !strchr(text, '\n') &&
        !strchr("[{", *head->text))
        return "its lines end with a carriage return alone; convert them with `tr '\\r' '\\n'`";
    return NULL;
}

static struct error *import_any(struct input *input, const struct import_options *options,
                                const struct file_settings *file)
{
    const struct input_head *head = input_head(input);
    const char *advice = advice_for(head);
    for (const struct importer *const *each = all_importers; *each && !advice; each++) {
        if ((*each)->folders == head->folder && (*each)->recognise(head))
            return import_run(*each, input, options, file);
    }
    return error_new("this is %s, nor in a format that sonde imports; %s",
                     head->folder ? "a folder, not a recording" : "not a sonde recording",
                     advice ?: "`sonde help import` lists those");
}

static struct error *open_any(const char *path, const struct import_options *options,
                              struct recording **result)
{
    SCOPED(input) struct input *input = NULL;
    SCOPED(error) struct error *error = input_create(path, &input);
    if (error)
        return error_new("%s%s", error->message,
                         error->code == ENOENT ? "; make one with `sonde record`" : "");
    SCOPED(fd) int fd = -1;
    if (is_recording(input_head(input))) {
        TRY(input_file(input, &fd));
    } else {
        TRY(scratch_file_open(&fd));
        TRY(import_any(input, options,
                       &(struct file_settings){.path = "a temporary copy in $TMPDIR", .fd = fd}));
    }
    return recording_open(fd_move(&fd), result);
}

struct error *input_open_with(const char *path, const struct import_options *options,
                              struct recording **result)
{
    TRY_IN(open_any(path, options, result), "%s", path);
    return NULL;
}

struct error *input_open_for(const char *path, const struct report_request *request,
                             struct recording **result)
{
    struct import_options options = {&request->options.symbol_directories, request->kallsyms};
    return input_open_with(path, &options, result);
}

struct error *input_open(const char *path, struct recording **result)
{
    return input_open_with(path, NULL, result);
}

struct error *input_import(const char *path, const struct import_options *options,
                           const struct file_settings *file)
{
    SCOPED(input) struct input *input = NULL;
    TRY_IN(input_create(path, &input), "%s", path);
    if (is_recording(input_head(input)))
        return error_new("%s: %s", path,
                         input_head(input)->size ? "this is a sonde recording already"
                                                 : "the file is empty");
    TRY_IN(import_any(input, options, file), "%s", path);
    return NULL;
}
