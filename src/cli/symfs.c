#include "remote/symfs.h"

#include "base/text.h"
#include "cli/console.h"
#include "cli/reading.h"
#include "pipeline/input.h"

struct symfs_arguments {
    struct symfs_request request;
    text_vector symbol_directories;
};

static void inform(const char *progress)
{
    console_say("%s", progress);
}

static struct error *run_symfs(void *parsed, struct operands operands, int *status)
{
    struct symfs_arguments *arguments = parsed;
    struct symfs_request *request = &arguments->request;
    const char *path = NULL;
    TRY(recording_operand(operands, 0, &path));
    if (!*request->folder)
        return error_new("--output needs the name of a folder");
    request->symbol_directories = &arguments->symbol_directories;
    request->warn = console_warn;
    request->inform = inform;
    SCOPED(recording) struct recording *recording = NULL;
    struct symfs_totals totals;
    TRY(input_open(path, &recording));
    TRY(symfs_write(recording, request, &totals));
    SCOPED(buffer) struct buffer folder = {0};
    text_append_shell_word(&folder, request->folder);
    const char *word = buffer_text(&folder);
    console_say("%zu of %zu files written; use them with: --symfs %s%s%s%s", totals.written,
                totals.written + totals.missing, word, totals.has_kernel ? " --kallsyms " : "",
                totals.has_kernel ? word : "", totals.has_kernel ? "/kallsyms" : "");
    return NULL;
}

#define AT(member) offsetof(struct symfs_arguments, member)

static const struct flag symfs_flags[] = {
    {"output", 'o', FLAG_PATH, AT(request.folder), "DIR", "the folder to write (default symfs)"},
    {"symbols", 0, FLAG_PATHS, AT(symbol_directories), "DIR",
     "prefer unstripped copies from here; may repeat"},
    {"on", 0, FLAG_TEXT, AT(request.target), "TARGET",
     "pull what this machine lacks from that one, named as for `sonde record`"},
    {0},
};

const struct command command_symfs = {
    .name = "symfs",
    .usage = "[OPTION...] [FILE]",
    .summary = "gather the binaries that a recording needs into a folder",
    .description =
        "Copy the files that were sampled into a folder that mirrors the target's paths, with "
        "their "
        "debug files and that boot's kallsyms. Only files of the very builds that ran are taken. "
        "`sonde report` and `perf report` read the folder with --symfs and --kallsyms.",
    .examples =
        (const char *const[]){"sonde symfs -o symfs",
                              "sonde symfs perf.data --on adb --symbols out/lib.unstripped", NULL},
    .groups = (const struct flag_group[]){{"Options", symfs_flags}, {0}},
    .arguments_size = sizeof(struct symfs_arguments),
    .defaults = &(const struct symfs_arguments){.request.folder = "symfs"},
    .run = run_symfs,
};
