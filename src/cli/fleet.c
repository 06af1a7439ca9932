// Fetches what is chosen as a recording in memory, and runs report, diff or export on that.
#include "cli/fleet.h"

#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/history.h"
#include "clickhouse/schema.h"
#include "fleet/fetch.h"
#include "fleet/push.h"
#include "pipeline/report.h"

struct fleet_arguments {
    const char *url;
    text_vector labels;
    const char *commit;
    const char *host;
    const char *since;
    const char *until;
    text_vector sides[2];
};

// Among the labels of one side of a diff, the keys "since" and "until" are times.
static struct error *choose(const struct fleet_arguments *arguments, const text_vector *side,
                            struct selection *selection)
{
    const char *since = arguments->since;
    const char *until = arguments->until;
    VECTOR_EACH(label, &arguments->labels)
        vector_push(&selection->labels, *label);
    VECTOR_EACH(label, side) {
        if (text_starts_with(*label, "since="))
            since = *label + strlen("since=");
        else if (text_starts_with(*label, "until="))
            until = *label + strlen("until=");
        else
            vector_push(&selection->labels, *label);
    }
    if (since)
        TRY(selection_parse_time(since, &selection->since_unix_ns));
    if (until)
        TRY(selection_parse_time(until, &selection->until_unix_ns));
    return labels_check(&selection->labels);
}

static void selection_cleanup(struct selection *selection)
{
    vector_free(&selection->labels);
}

static struct error *fetch(struct database *database, const struct fleet_arguments *arguments,
                           size_t side, int fd)
{
    SCOPED(selection) struct selection selection = {0};
    TRY(choose(arguments, &arguments->sides[side], &selection));
    return fd < 0 ? error_from_errno("memfd_create") : fetch_recording(database, &selection, fd);
}

static struct error *find_command(const struct fleet_arguments *arguments, struct operands operands,
                                  const struct command **command)
{
    const char *names[] = {"report", "diff", "export"};
    if (!operands.count)
        return error_new("name one of report, diff and export, as in: sonde fleet report cpu");
    if (!text_list_contains("report,diff,export", operands.items[0]))
        return unknown_word_error("fleet command", operands.items[0],
                                  &(text_vector){names, COUNT_OF(names)});
    TRY(command_find(operands.items[0], command));
    bool is_diff = *command == &command_diff;
    if (is_diff != (arguments->sides[0].count > 0) || is_diff != (arguments->sides[1].count > 0))
        return error_new("diff, and only diff, takes both --old KEY=VALUE and --new KEY=VALUE");
    for (size_t i = 1; i < operands.count; i++) {
        const char *word = operands.items[i];
        bool is_view =
            (i == 1 || text_equals(operands.items[i - 1], "--view")) && analysis_named(word);
        if (is_view && !text_list_contains("cpu,summary", word))
            return error_new("the store has only CPU samples, so there is no %s view of it", word);
        SCOPED(memory) char *option = string_copy_part(word, strcspn(word, "="));
        if (text_equals(option, "--all-frames"))
            return error_new("--all-frames cannot be used: the store has stacks without their "
                             "interpreters' own frames");
        if (text_list_contains("--begin,--end,--interval,--pid,--tid,--cpus", option))
            return error_new("%s has no meaning for sums over a fleet; choose by --since, --until, "
                             "--label or --comm",
                             option);
    }
    return NULL;
}

static struct error *run_fleet(void *parsed, struct operands operands, int *status)
{
    struct fleet_arguments *arguments = parsed;
    const struct command *command = NULL;
    TRY(find_command(arguments, operands, &command));
    SCOPED(string_list) string_list made = {0};
    labels_add(&arguments->labels, &made, "commit", arguments->commit);
    labels_add(&arguments->labels, &made, "host", arguments->host);
    SCOPED(database) struct database *database = NULL;
    TRY(database_open(arguments->url, NULL, &database));

    SCOPED(vector) VECTOR(char *) words = {0};
    for (size_t i = 1; i < operands.count; i++)
        vector_push(&words, operands.items[i]);
    SCOPED(fd) int old_fd = memfd_create("sonde-fleet", MFD_CLOEXEC);
    SCOPED(fd) int new_fd = memfd_create("sonde-fleet", MFD_CLOEXEC);
    for (size_t side = 0; side < (command == &command_diff ? 2 : 1); side++) {
        TRY(fetch(database, arguments, side, side ? new_fd : old_fd));
        vector_push(&made, string_format("/proc/self/fd/%d", side ? new_fd : old_fd));
        vector_push(&words, made.items[made.count - 1]);
    }
    vector_push(&words, NULL);
    return command_run(command, words.items, status);
}

#define AT(member) offsetof(struct fleet_arguments, member)

static const struct flag fleet_flags[] = {
    FLEET_STORE_FLAG(AT(url)),
    {"label", 0, FLAG_TEXTS, AT(labels), "KEY=VALUE",
     "only uploads with this label; several values of one key mean any of them"},
    {"commit", 0, FLAG_TEXT, AT(commit), "COMMIT", "the same as --label commit=COMMIT"},
    {"host", 0, FLAG_TEXT, AT(host), "HOST", "the same as --label host=HOST"},
    {"since", 0, FLAG_TEXT, AT(since), "TIME",
     "only uploads that began from then: 2h for that long ago, or 2026-12-25T08:30 in UTC"},
    {"until", 0, FLAG_TEXT, AT(until), "TIME", "only uploads that began before then"},
    {"old", 0, FLAG_TEXTS, AT(sides[0]), "KEY=VALUE",
     "for diff, the old side: a label, since=TIME or until=TIME; may repeat"},
    {"new", 0, FLAG_TEXTS, AT(sides[1]), "KEY=VALUE", "the same for the new side"},
    {0},
};

const struct command command_fleet = {
    .name = "fleet",
    .usage = "(report [VIEW] | diff | export FORMAT) --store URL [OPTION...]",
    .summary = "report on, compare or export the CPU profiles in a shared store",
    .description =
        "Have the store add up the chosen uploads, and show the sum as if it were a recording. "
        "Every other option goes to `sonde report`, `sonde diff` or `sonde export`.",
    .examples = (const char *const[]){"sonde fleet report cpu --label service=api --since 1h",
                                      "sonde fleet diff --old release=A --new release=B",
                                      "sonde fleet export html --host web7 -o web7.html", NULL},
    .groups = (const struct flag_group[]){{"What to add up", fleet_flags}, {0}},
    .passes_options_on = true,
    .arguments_size = sizeof(struct fleet_arguments),
    .run = run_fleet,
};
