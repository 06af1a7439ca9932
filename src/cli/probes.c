#include "cli/command.h"
#include "cli/console.h"
#include "pipeline/probe_list.h"

struct probes_arguments {
    uint64_t pid;
    const char *format;
};

static struct error *run_probes(void *parsed, struct operands operands, int *status)
{
    const struct probes_arguments *arguments = parsed;
    if (!arguments->pid == !operands.count)
        return error_new("name either a program or library, or a process with -p");
    SCOPED(vector) text_vector paths = {0};
    for (size_t i = 0; i < operands.count; i++)
        vector_push(&paths, operands.items[i]);
    SCOPED(table_sink) struct table_sink *sink = console_sink(arguments->format, 0, 0);
    size_t count = 0;
    TRY(probe_list_write(&paths, (pid_t)min_u64(arguments->pid, INT32_MAX), sink, &count));
    if (!count)
        console_say("no probes there; they come from sonde/probe.h%s",
                    paths.count ? ", and those of a library are listed with that library" : "");
    return NULL;
}

#define AT(member) offsetof(struct probes_arguments, member)

static const struct flag probes_flags[] = {
    {"pid", 'p', FLAG_COUNT, AT(pid), "PID", "those of all that this process has loaded",
     .positive = true},
    {"format", 0, FLAG_TEXT, AT(format), "FORMAT", "text, json or csv", format_choices},
    {0},
};

const struct command command_probes = {
    .name = "probes",
    .usage = "[OPTION...] (FILE... | -p PID)",
    .summary = "list the probes of a program or a running process",
    .description = "List the probes that were built in with sonde/probe.h. `sonde record --probes` "
                   "turns them on, and `sonde report txn` shows their transactions.",
    .examples = (const char *const[]){"sonde probes ./server", "sonde probes -p 1234", NULL},
    .groups = (const struct flag_group[]){{"Options", probes_flags}, {0}},
    .arguments_size = sizeof(struct probes_arguments),
    .run = run_probes,
};
