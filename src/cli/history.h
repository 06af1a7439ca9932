// What the commands that compare and keep measurements share.
#pragma once

#include "cli/command.h"
#include "history/comparison.h"

extern const struct command command_diff;
extern const struct command command_compare;
extern const struct command command_init;
extern const struct command command_bench;
extern const struct command command_check;
extern const struct command command_log;
extern const struct command command_bisect;
extern const struct command command_store;
#define HISTORY_COMMANDS                                                                          \
    &command_diff, &command_compare, &command_init, &command_bench, &command_check, &command_log, \
        &command_bisect, &command_store

enum {
    EXIT_REGRESSION = 1
};

// Sets a `const char *` at that offset.
// clang-format off
#define STORE_FLAG(offset) {"store", 0, FLAG_TEXT, offset, "URL", \
    "use a shared store (default: $SONDE_STORE, `store` in sonde.yml, or else .sonde/)"}
// clang-format on

struct output_arguments {
    const char *format;
    const char *html;
    bool quiet;
};

struct measuring_arguments {
    bool pin;
    uint64_t max_time_ns;   // 0 if not given
    double threshold_ratio; // negative if not given
};

struct verdict_arguments {
    bool strict;
    bool no_suspects;
    const char *markdown;
    const char *junit;
};

// Offsets are in those structs.
extern const struct flag history_output_flags[]; // the first is --html
extern const struct flag measuring_flags[];
extern const struct flag verdict_flags[];

MUST_USE struct error *history_open_session(struct session *session,
                                            const struct output_arguments *output);
// After an interrupt, makes the exit status that of the signal.
MUST_USE struct error *history_finish(const struct session *session, struct error *error,
                                      int *status);
// Flags win over sonde.yml.
void measuring_apply(const struct measuring_arguments *arguments, struct benchmark *benchmark);

struct comparison_report {
    const char *view;
    const char *subject;
    const struct comparison *comparison;
    const struct output_arguments *output;
    const struct verdict_arguments *verdicts;
};

// Writes it wherever it is wanted, and sets the exit status.
MUST_USE struct error *history_report(struct session *session, struct comparison_report report,
                                      int *status);
// For the formats that have no place for them.
void history_say_notes(const struct quality *quality, const char *format);

struct history_tables {
    const char *view;
    const char *subject;
    // Pushes them into an open sink.
    void (*write)(const void *state, struct table_sink *sink);
    const void *state;
};

// On standard output, and as a page if one is wanted.
MUST_USE struct error *history_show(struct session *session, const struct output_arguments *output,
                                    struct history_tables tables);
