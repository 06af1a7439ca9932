#include "pipeline/doctor.h"

#include "cli/command.h"
#include "cli/console.h"

struct doctor_arguments {
    const char *format;
    bool counters;
};

static struct error *run_doctor(void *parsed, struct operands operands, int *status)
{
    const struct doctor_arguments *arguments = parsed;
    if (operands.count)
        return error_new("unexpected '%s': doctor takes no operands", operands.items[0]);
    SCOPED(table_sink) struct table_sink *sink = console_sink(arguments->format, 0, 0);
    return arguments->counters ? doctor_write_counters(sink) : doctor_write(sink);
}

static void text_or_json(text_vector *choices)
{
    vector_push(choices, "text");
    vector_push(choices, "json");
}

static const struct flag doctor_flags[] = {
    {"format", 0, FLAG_TEXT, offsetof(struct doctor_arguments, format), "FORMAT", "text or json",
     text_or_json},
    {"counters", 0, FLAG_SWITCH, offsetof(struct doctor_arguments, counters), NULL,
     "list the counters and metrics that `record --counters` takes"},
    {0},
};

const struct command command_doctor = {
    .name = "doctor",
    .usage = "[OPTION...]",
    .summary = "say what this machine allows, and how to get more",
    .description =
        "Try each thing that sonde can use, as the present user. For what is missing, say why, and "
        "which command would allow it. Nothing is changed.",
    .groups = (const struct flag_group[]){{"Options", doctor_flags}, {0}},
    .arguments_size = sizeof(struct doctor_arguments),
    .run = run_doctor,
};
