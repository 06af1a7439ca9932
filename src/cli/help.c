#include "cli/help.h"

#include "base/file.h"
#include "base/text.h"

enum {
    LINE_WIDTH = 80,
    TERM_WIDTH = 28
};

// The cursor is at `indent` already. A blank line in `text` starts a paragraph.
static void write_wrapped(FILE *out, const char *text, int indent)
{
    int column = indent;
    while (*text) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > LINE_WIDTH)
            column = fprintf(out, "\n%*s", indent, "") - 1;
        column += fprintf(out, "%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        if (text_starts_with(text, "\n\n"))
            column = fprintf(out, "\n\n%*s", indent, "") - 2;
        text += strspn(text, " \n");
    }
    fputc('\n', out);
}

static void write_entry(FILE *out, const char *term, const char *text, int width)
{
    int used = fprintf(out, "  %s", term);
    if (used + 2 > width)
        fprintf(out, "\n%*s", width, "");
    else
        fprintf(out, "%*s", width - used, "");
    write_wrapped(out, text, width);
}

void help_write_overview(FILE *out)
{
    fputs("sonde is " SONDE_TAGLINE ".\n\nUsage: sonde COMMAND [OPTION...]\n\nCommands:\n", out);
    for (const struct command *const *command = all_commands; *command; command++)
        write_entry(out, (*command)->name, (*command)->summary, 12);
    fputs("\nTo start:\n  sonde record -- ./my-program\n  sonde report\n\n"
          "`sonde help COMMAND` says more, and `sonde --version` gives the version.\n",
          out);
}

void help_write_command(FILE *out, const struct command *command)
{
    fprintf(out, "Usage: sonde %s %s\n\n", command->name, command->usage);
    write_wrapped(out, command->description, 0);
    if (command->topics) {
        SCOPED(topic_list) topic_list topics = {0};
        command->topics(&topics);
        fprintf(out, "\n%s:\n", command->topics_title);
        VECTOR_EACH(topic, &topics)
            write_entry(out, topic->name, topic->summary, 12);
    }
    COMMAND_EACH_FLAG(flag, group, command) {
        if (flag == group->flags)
            fprintf(out, "\n%s:\n", group->title);
        SCOPED(memory) char *synopsis = flag_synopsis(flag);
        SCOPED(memory)
        char *term = string_format("%c%c%c %s", flag->letter ? '-' : ' ', flag->letter ?: ' ',
                                   flag->letter ? ',' : ' ', synopsis);
        write_entry(out, term, flag->help, TERM_WIDTH);
    }
    for (const char *const *example = command->examples; example && *example; example++)
        fprintf(out, "%s  %s\n", example == command->examples ? "\nExamples:\n" : "", *example);
}

struct help_arguments {
    bool man;
    const char *shell;
};

static struct error *run_help(void *parsed, struct operands operands, int *status)
{
    const struct help_arguments *arguments = parsed;
    if (arguments->man) {
        man_page_write(stdout);
    } else if (arguments->shell) {
        completion_write(stdout, arguments->shell);
    } else if (operands.count) {
        const struct command *command;
        TRY(command_find(operands.items[0], &command));
        help_write_command(stdout, command);
    } else {
        help_write_overview(stdout);
    }
    return stream_flush(stdout);
}

static void list_commands(topic_list *topics)
{
    for (const struct command *const *command = all_commands; *command; command++)
        vector_push(topics, (struct topic){(*command)->name, string_copy((*command)->summary)});
}

static const struct flag help_flags[] = {
    {"man", 0, FLAG_SWITCH, offsetof(struct help_arguments, man), NULL, "write the man page"},
    {"completion", 0, FLAG_TEXT, offsetof(struct help_arguments, shell), "SHELL",
     "write the completion script for bash, zsh or fish", shell_choices},
    {0},
};

const struct command command_help = {
    .name = "help",
    .usage = "[COMMAND]",
    .summary = "explain a command",
    .description = "Explain sonde, or one of its commands.",
    .groups = (const struct flag_group[]){{"Options", help_flags}, {0}},
    .topics_title = "Commands",
    .topics = list_commands,
    .arguments_size = sizeof(struct help_arguments),
    .run = run_help,
};
