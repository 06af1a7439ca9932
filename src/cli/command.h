// One table describes a command. Parsing, --help, the man page and completion all come from it.
#pragma once

#include <errno.h>

#include "base/error.h"
#include "base/vector.h"

enum {
    EXIT_ERROR = 2,
    EXIT_SONDE_FAILED = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

// As a shell exits when an exec fails with that errno.
static inline int exec_failure_status(int code)
{
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

// The comment gives the type of the member that the flag sets.
enum flag_type {
    FLAG_SWITCH,   // bool
    FLAG_TEXT,     // const char *
    FLAG_PATH,     // const char *
    FLAG_TEXTS,    // text_vector; the flag may repeat
    FLAG_PATHS,    // text_vector; the flag may repeat
    FLAG_WORDS,    // text_vector; separated by commas, and the flag may repeat
    FLAG_COUNT,    // uint64_t
    FLAG_DURATION, // uint64_t
    FLAG_SIZE,     // uint64_t
    FLAG_NUMBERS,  // u64_vector, from "1,4-7"; the flag may repeat
    FLAG_PERCENT,  // double, as a ratio
};

struct flag {
    const char *name;
    char letter; // 0 if it has none
    enum flag_type type;
    size_t offset;
    const char *value; // what help calls the value; NULL for a switch
    const char *help;
    // Appends the values that it takes, or NULL. Only for FLAG_TEXT are others refused.
    void (*choices)(text_vector *choices);
    bool positive; // 0 is refused
};

struct flag_group {
    const char *title;
    const struct flag *flags; // ends with a NULL name
    size_t offset;            // of the group's struct in the command's arguments
    bool abbreviates;         // its long options may be shortened, as another program's are
};

// A word that can come first among a command's operands.
struct topic {
    const char *name;
    char *summary;
};

typedef VECTOR(struct topic) topic_list;
void topic_list_cleanup(topic_list *topics);

struct operands {
    char **items; // ends with NULL
    size_t count;
};

struct command {
    const char *name;
    const char *usage; // what follows the name
    const char *summary;
    const char *description;
    const char *const *examples;     // ends with NULL; may be NULL
    const struct flag_group *groups; // ends with a NULL title
    const char *topics_title;
    void (*topics)(topic_list *topics); // may be NULL
    bool runs_command;                  // its first operand ends the options
    int failure_status;                 // 0 means EXIT_ERROR

    size_t arguments_size;
    const void *defaults; // NULL means zeros
    // May set `*status` either way; an error with a status of 0 exits with `failure_status`.
    MUST_USE struct error *(*run)(void *arguments, struct operands operands, int *status);
};

extern const struct command command_record, command_timeout, command_snapshot, command_report,
    command_export, command_doctor, command_help;
// Ends with NULL.
extern const struct command *const all_commands[];
MUST_USE struct error *command_find(const char *name, const struct command **command);

// Visits each flag of a command.
#define COMMAND_EACH_FLAG(each, group, command)                                            \
    for (const struct flag_group(*(group)) = (command)->groups; (group)->title; (group)++) \
        for (const struct flag(*(each)) = (group)->flags; (each)->name; (each)++)

// Sets `arguments` from `words`, which ends with NULL and is rearranged to hold the operands.
MUST_USE struct error *command_parse(const struct command *command, char **words, void *arguments,
                                     struct operands *operands, bool *wants_help);
// Frees the lists in `arguments`.
void command_release(const struct command *command, void *arguments);
// "unknown <what> '<word>'", with the nearest of `known` or else all of them.
NEVER_NULL struct error *unknown_word_error(const char *what, const char *word,
                                            const text_vector *known);
