#include "base/text.h"
#include "cli/help.h"

// Writes one line of running text, or several paragraphs.
static void write_roff(FILE *out, const char *text)
{
    fputs("\\&", out);
    for (; *text; text++) {
        if (text_starts_with(text, "\n\n")) {
            fputs("\n.PP\n\\&", out);
            text++;
        } else if (*text == '-' || *text == '\\' || *text == '\'' || *text == '`') {
            fputs(*text == '-'    ? "\\-"
                  : *text == '\\' ? "\\e"
                  : *text == '`'  ? "\\(ga"
                                  : "\\(aq",
                  out);
        } else {
            fputc(*text, out);
        }
    }
    fputc('\n', out);
}

static void write_entry(FILE *out, const char *term, const char *text)
{
    fputs(".TP\n.B ", out);
    write_roff(out, term);
    write_roff(out, text);
}

static void write_command(FILE *out, const struct command *command)
{
    fprintf(out, ".SS sonde %s\n", command->name);
    write_roff(out, command->description);
    if (command->topics && command != &command_help) {
        SCOPED(topic_list) topic_list topics = {0};
        command->topics(&topics);
        fprintf(out, ".PP\n%s:\n", command->topics_title);
        VECTOR_EACH(topic, &topics)
            write_entry(out, topic->name, topic->summary);
    }
    COMMAND_EACH_FLAG(flag, group, command) {
        if (flag == group->flags)
            fprintf(out, ".PP\n%s:\n", group->title);
        SCOPED(buffer) struct buffer term = {0};
        if (flag->letter)
            buffer_format(&term, "-%c, ", flag->letter);
        SCOPED(memory) char *synopsis = flag_synopsis(flag);
        buffer_append_text(&term, synopsis);
        write_entry(out, buffer_text(&term), flag->help);
    }
    if (!command->examples)
        return;
    fputs(".PP\nExamples:\n.RS\n.nf\n", out);
    for (const char *const *example = command->examples; *example; example++)
        write_roff(out, *example);
    fputs(".fi\n.RE\n", out);
}

void man_page_write(FILE *out)
{
    fputs(".TH SONDE 1 \"\" \"sonde " SONDE_VERSION "\" \"User Commands\"\n.nh\n.ad l\n"
          ".SH NAME\nsonde \\- " SONDE_TAGLINE "\n.SH SYNOPSIS\n",
          out);
    for (const struct command *const *command = all_commands; *command; command++) {
        fprintf(out, ".B sonde %s\n", (*command)->name);
        write_roff(out, (*command)->usage);
        fputs(".br\n", out);
    }
    fputs(".B sonde \\-\\-version\n.SH COMMANDS\n", out);
    for (const struct command *const *command = all_commands; *command; command++)
        write_command(out, *command);

    fputs(".SH EXIT STATUS\n", out);
    write_roff(
        out,
        "record exits as its command did, with 128+N for signal N; with 0 when -d runs out; with "
        "125 when sonde itself fails; and with 126 or 127 when the command cannot be run or found. "
        "timeout exits as GNU timeout does. "
        "The other commands exit with 0, or with 2 on failure.");
    fputs(".SH ENVIRONMENT\n", out);
    write_entry(out, "DEBUGINFOD_URLS",
                "Servers to fetch missing debug files from. Unset, sonde uses no network.");
    write_entry(out, "NO_COLOR", "Turns colour off.");
    write_entry(out, "SUDO_UID", "Under sudo, this user runs the command and owns the recording.");
    fputs(".SH SEE ALSO\n.BR perf_event_open (2)\n", out);
}
