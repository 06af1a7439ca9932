// Completion scripts. Names and choices are plain words; only help texts need quoting.
#include "base/text.h"
#include "cli/help.h"

// Separated by spaces. The caller frees it.
static char *choice_words(const struct flag *flag)
{
    SCOPED(vector) text_vector choices = {0};
    struct buffer words = {0};
    if (flag->choices)
        flag->choices(&choices);
    VECTOR_EACH(choice, &choices)
        buffer_format(&words, "%s%s", words.count ? " " : "", *choice);
    return buffer_text(&words);
}

static char *topic_words(const struct command *command)
{
    SCOPED(topic_list) topic_list topics = {0};
    struct buffer words = {0};
    if (command->topics)
        command->topics(&topics);
    VECTOR_EACH(topic, &topics)
        buffer_format(&words, "%s%s", words.count ? " " : "", topic->name);
    return buffer_text(&words);
}

// For the inside of single quotes: the first clause, without what shells treat specially.
static void write_brief(FILE *out, const char *help)
{
    for (size_t i = 0, length = strcspn(help, ";(:"); i < length; i++) {
        if (!strchr("'\\[]`", help[i]))
            fputc(help[i], out);
    }
}

static bool takes_path(const struct flag *flag)
{
    return flag->type == FLAG_PATH || flag->type == FLAG_PATHS;
}

static void write_bash_command(FILE *out, const struct command *command)
{
    fprintf(out, "    %s)\n        case $previous in\n", command->name);
    SCOPED(buffer) struct buffer options = {0};
    COMMAND_EACH_FLAG(flag, group, command) {
        buffer_format(&options, " --%s", flag->name);
        if (!flag_takes_word(flag))
            continue;
        SCOPED(memory) char *choices = choice_words(flag);
        fprintf(out, "        --%s", flag->name);
        if (flag->letter)
            fprintf(out, " | -%c", flag->letter);
        fprintf(out, takes_path(flag) ? ") files=1 ;;\n" : ") words='%s' ;;\n", choices);
    }
    SCOPED(memory) char *topics = topic_words(command);
    fprintf(out,
            "        *)\n"
            "            if [[ $current == -* ]]; then words='--help%s'; else\n"
            "                files=1\n"
            "                [[ $COMP_CWORD == 2 ]] && words='%s'\n"
            "                commands=%s\n"
            "            fi ;;\n"
            "        esac ;;\n",
            buffer_text(&options), topics, command->runs_command ? "1" : "");
}

static void write_bash(FILE *out)
{
    SCOPED(memory) char *commands = topic_words(&command_help);
    fprintf(out,
            "# shellcheck shell=bash\n"
            "_sonde() {\n"
            "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}\n"
            "    local words='' files='' commands=''\n"
            "    case ${COMP_WORDS[*]:1:COMP_CWORD > 1} in\n"
            "    '') words='--help --version %s' ;;\n",
            commands);
    for (const struct command *const *command = all_commands; *command; command++)
        write_bash_command(out, *command);
    fputs("    esac\n"
          "    mapfile -t COMPREPLY < <(\n"
          "        compgen -W \"$words\" -- \"$current\"\n"
          "        [[ $files ]] && compgen -f -- \"$current\"\n"
          "        [[ $commands && $previous == -- ]] && compgen -c -- \"$current\"\n"
          "    )\n"
          "}\n"
          "complete -o filenames -F _sonde sonde\n",
          out);
}

static void write_zsh_flag(FILE *out, const struct flag *flag)
{
    SCOPED(memory) char *choices = choice_words(flag);
    fputs("        '*'", out);
    if (flag->letter)
        fprintf(out, "{-%c,--%s}'[", flag->letter, flag->name);
    else
        fprintf(out, "'--%s[", flag->name);
    write_brief(out, flag->help);
    if (!flag_takes_word(flag))
        fputs("]' \\\n", out);
    else if (*choices)
        fprintf(out, "]:%s:(%s)' \\\n", flag->value, choices);
    else
        fprintf(out, "]:%s:%s' \\\n", flag->value, takes_path(flag) ? "_files" : " ");
}

static void write_zsh(FILE *out)
{
    fputs("#compdef sonde\nif ((CURRENT == 2)); then\n    local -a known=(\n", out);
    for (const struct command *const *command = all_commands; *command; command++) {
        fprintf(out, "        '%s:", (*command)->name);
        write_brief(out, (*command)->summary);
        fputs("'\n", out);
    }
    fputs("    )\n    _describe command known\n    return\nfi\n"
          "shift words\n((CURRENT--))\ncase $words[1] in\n",
          out);
    for (const struct command *const *command = all_commands; *command; command++) {
        fprintf(out, "%s)\n    _arguments -S \\\n", (*command)->name);
        COMMAND_EACH_FLAG(flag, group, *command)
            write_zsh_flag(out, flag);
        SCOPED(memory) char *topics = topic_words(*command);
        if (*topics)
            fprintf(out, "        '1::what:(%s)' \\\n", topics);
        fprintf(out, "        '%s' ;;\n",
                (*command)->runs_command ? "*::command:_normal" : "*:file:_files");
    }
    fputs("esac\n", out);
}

static void write_fish(FILE *out)
{
    for (const struct command *const *each = all_commands; *each; each++) {
        const struct command *command = *each;
        SCOPED(memory)
        char *lead =
            string_format("complete -c sonde -n '__fish_seen_subcommand_from %s'", command->name);
        SCOPED(memory) char *topics = topic_words(command);
        fprintf(out, "complete -c sonde -n __fish_use_subcommand -f -a %s -d '", command->name);
        write_brief(out, command->summary);
        fprintf(out, "'\n%s -a '%s'\n", lead, topics);
        COMMAND_EACH_FLAG(flag, group, command) {
            SCOPED(memory) char *choices = choice_words(flag);
            fprintf(out, "%s -l %s", lead, flag->name);
            if (flag->letter)
                fprintf(out, " -s %c", flag->letter);
            if (flag_takes_word(flag))
                fprintf(out, " %s -a '%s'", takes_path(flag) ? "-r" : "-x", choices);
            fputs(" -d '", out);
            write_brief(out, flag->help);
            fputs("'\n", out);
        }
    }
}

static const struct {
    const char *name;
    void (*write)(FILE *out);
} shells[] = {{"bash", write_bash}, {"zsh", write_zsh}, {"fish", write_fish}};

void shell_choices(text_vector *choices)
{
    for (size_t i = 0; i < COUNT_OF(shells); i++)
        vector_push(choices, shells[i].name);
}

void completion_write(FILE *out, const char *shell)
{
    for (size_t i = 0; i < COUNT_OF(shells); i++) {
        if (text_equals(shells[i].name, shell))
            shells[i].write(out);
    }
}
