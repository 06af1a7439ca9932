// The commands that work on a repository with a sonde.yml: bench, check, bisect and log.
#include "base/text.h"
#include "cli/history.h"
#include "history/bisect.h"
#include "history/check.h"
#include "history/log.h"

struct project_arguments {
    struct output_arguments output;
    struct measuring_arguments measuring;
    struct verdict_arguments verdicts;
    text_vector benchmarks;
    text_vector metrics;
    const char *machine;
    const char *store;
    uint64_t runs;
    bool stored;
};

typedef struct error *project_work(struct project *project,
                                   const struct project_arguments *arguments,
                                   struct operands operands, int *status);

static struct error *in_project(project_work *work, const struct project_arguments *arguments,
                                struct operands operands, int *status)
{
    SCOPED(session) struct session session = {0};
    SCOPED(project) struct project project = {0};
    TRY(history_open_session(&session, &arguments->output));
    struct error *error = project_open(&project, &session, arguments->machine);
    project.store_url = arguments->store;
    return history_finish(&session, error ?: work(&project, arguments, operands, status), status);
}

static struct error *load_jobs(struct project *project, const struct project_arguments *arguments)
{
    TRY(project_read_config(project));
    VECTOR_EACH(benchmark, &project->config.benchmarks) {
        measuring_apply(&arguments->measuring, benchmark);
        benchmark->runs = arguments->runs ?: benchmark->runs;
    }
    return project_make_jobs(project, &arguments->benchmarks);
}

static void write_bench(const void *bench, struct table_sink *sink)
{
    bench_write(bench, sink);
}

static void write_bisection(const void *bisection, struct table_sink *sink)
{
    bisection_write(bisection, sink);
}

static void write_log(const void *log, struct table_sink *sink)
{
    log_write(log, sink);
}

static struct error *bench(struct project *project, const struct project_arguments *arguments,
                           struct operands operands, int *status)
{
    struct session *session = project->session;
    SCOPED(vector) commit_vector commits = {0};
    VECTOR_EACH(revision, &operands) {
        size_t before = commits.count;
        if (strstr(*revision, "..")) {
            TRY(git_list(session, *revision, &commits));
        } else {
            vector_extend(&commits, before + 1);
            TRY(git_find(session, *revision, &commits.items[before]));
        }
        if (commits.count == before)
            return error_new("%s holds no commits; the older end comes first", *revision);
    }
    TRY(load_jobs(project, arguments));
    SCOPED(bench) struct bench bench = {0};
    TRY(bench_run(&bench, project, &commits));
    const char *subject = session_format(session, "Measured on %s, and stored", project->machine);
    return history_show(session, &arguments->output,
                        (struct history_tables){"bench", subject, write_bench, &bench});
}

static struct error *check(struct project *project, const struct project_arguments *arguments,
                           struct operands operands, int *status)
{
    struct session *session = project->session;
    if (operands.count > 1)
        return error_new("unexpected '%s': name one base", operands.items[1]);
    TRY(load_jobs(project, arguments));
    struct commit base = {0};
    TRY(operands.count ? git_find(session, operands.items[0], &base)
                       : git_find_base(session, project->config.base, &base));
    SCOPED(comparison) struct comparison comparison = {0};
    TRY(arguments->stored
            ? check_against_store(&comparison, project, &base)
            : check_interleaved(&comparison, project, &base, arguments->verdicts.no_suspects));
    const char *subject =
        session_format(session, "The working tree against %s (%s)", base.name, base.subject);
    return history_report(session,
                          (struct comparison_report){"check", subject, &comparison,
                                                     &arguments->output, &arguments->verdicts},
                          status);
}

static struct error *bisect(struct project *project, const struct project_arguments *arguments,
                            struct operands operands, int *status)
{
    struct session *session = project->session;
    if (operands.count != 2)
        return error_new("name a good commit and a bad one: sonde bisect v1.0 HEAD");
    struct commit good = {0};
    struct commit bad = {0};
    TRY(git_find(session, operands.items[0], &good));
    TRY(git_find(session, operands.items[1], &bad));
    TRY(load_jobs(project, arguments));
    SCOPED(bisection) struct bisection bisection = {0};
    TRY(bisection_run(&bisection, project, &good, &bad));
    const char *subject = session_format(
        session, "The first bad commit is %s%s", bisection.culprits.items->id,
        bisection.culprits.count > 1 ? ", or one just before it that could not be tested" : "");
    return history_show(session, &arguments->output,
                        (struct history_tables){"bisect", subject, write_bisection, &bisection});
}

static struct error *show_log(struct project *project, const struct project_arguments *arguments,
                              struct operands operands, int *status)
{
    if (operands.count > 1)
        return error_new("unexpected '%s': name one revision or range", operands.items[1]);
    struct log_request request = {
        operands.items[0] ?: "HEAD", arguments->benchmarks, arguments->metrics, arguments->machine,
        text_equals(arguments->output.format ?: "text", "text") && !arguments->output.html};
    SCOPED(log) struct log log = {0};
    TRY(log_read(&log, project, &request));
    const char *subject = session_format(project->session, "Results along %s", request.range);
    return history_show(project->session, &arguments->output,
                        (struct history_tables){"log", subject, write_log, &log});
}

#define DEFINE_RUN(work)                                                                 \
    static struct error *run_##work(void *parsed, struct operands operands, int *status) \
    {                                                                                    \
        return in_project(work, parsed, operands, status);                               \
    }
DEFINE_RUN(bench)
DEFINE_RUN(check)
DEFINE_RUN(bisect)
DEFINE_RUN(show_log)

#define AT(member) offsetof(struct project_arguments, member)
// clang-format off
#define BENCHMARK_FLAG {"benchmark", 'b', FLAG_TEXTS, AT(benchmarks), "PATTERN", "only these benchmarks; may repeat"}
#define MACHINE_FLAG {"machine", 0, FLAG_TEXT, AT(machine), "NAME", \
    "the name to store results under (default: $SONDE_MACHINE, or one made from the hardware)"}
// clang-format on

static const struct project_arguments defaults = {.measuring.threshold_ratio = -1};

static const struct flag bench_flags[] = {
    STORE_FLAG(AT(store)),
    BENCHMARK_FLAG,
    MACHINE_FLAG,
    {"runs", 0, FLAG_COUNT, AT(runs), "N", "runs of each workload, if there is time (default 30)",
     .positive = true},
    {0},
};

const struct command command_bench = {
    .name = "bench",
    .usage = "[REV...] [OPTION...]",
    .summary = "run the benchmarks of sonde.yml on commits, and store the results",
    .description =
        "Build and measure each REV, or each commit of a range such as v1.0..HEAD, in a temporary "
        "worktree; without any, the working tree as it stands. Results and recordings go "
        "into " STORE_FOLDER "/, by commit and machine. Among several commits, one that does not "
        "build or run is skipped.",
    .examples = (const char *const[]){"sonde bench", "sonde bench HEAD~20..HEAD", NULL},
    .groups = (const struct flag_group[]){{"What to run", bench_flags},
                                          {"Measuring", measuring_flags, AT(measuring)},
                                          {"Output", history_output_flags, AT(output)},
                                          {0}},
    .arguments_size = sizeof defaults,
    .defaults = &defaults,
    .run = run_bench,
};

static const struct flag check_flags[] = {
    STORE_FLAG(AT(store)),
    BENCHMARK_FLAG,
    MACHINE_FLAG,
    {"stored", 0, FLAG_SWITCH, AT(stored), NULL,
     "use the base's stored results instead of running it; this sees only changes over 15%"},
    {0},
};

const struct command command_check = {
    .name = "check",
    .usage = "[BASE] [OPTION...]",
    .summary = "fail if the working tree is slower than its base",
    .description =
        "Build the working tree and BASE, and compare them on every benchmark of " CONFIG_FILE
        " as `sonde compare` does. BASE is by default where this branch left the main one; on the "
        "main branch with no changes, it is the commit before.\n\n"
        "The exit status is 1 for a regression, which includes a worse complexity class.",
    .examples =
        (const char *const[]){"sonde check",
                              "sonde check v1.0 --markdown report.md --junit report.xml", NULL},
    .groups = (const struct flag_group[]){{"What to run", check_flags},
                                          {"Measuring", measuring_flags, AT(measuring)},
                                          {"Verdicts", verdict_flags, AT(verdicts)},
                                          {"Output", history_output_flags, AT(output)},
                                          {0}},
    .arguments_size = sizeof defaults,
    .defaults = &defaults,
    .run = run_check,
};

const struct command command_bisect = {
    .name = "bisect",
    .usage = "GOOD BAD [OPTION...]",
    .summary = "find the commit that made a benchmark slower",
    .description =
        "Compare BAD with GOOD, follow the clearest regression to the commit that brought it, and "
        "name the function. Commits that do not build or run are skipped. Your tree is left alone.",
    .examples = (const char *const[]){"sonde bisect v1.0 HEAD", NULL},
    .groups =
        (const struct flag_group[]){{"What to run", (const struct flag[]){BENCHMARK_FLAG, {0}}},
                                    {"Measuring", measuring_flags, AT(measuring)},
                                    {"Output", history_output_flags, AT(output)},
                                    {0}},
    .arguments_size = sizeof defaults,
    .defaults = &defaults,
    .run = run_bisect,
};

static const struct flag log_flags[] = {
    STORE_FLAG(AT(store)),
    BENCHMARK_FLAG,
    {"metric", 0, FLAG_WORDS, AT(metrics), "PATTERN", "only these metrics; may repeat"},
    {"machine", 0, FLAG_TEXT, AT(machine), "NAME", "only results from this machine"},
    {0},
};

const struct command command_log = {
    .name = "log",
    .usage = "[REV | RANGE] [OPTION...]",
    .summary = "show stored results along history, and where they changed",
    .description =
        "Show each benchmark's results along the first parents of REV, by default HEAD, with "
        "the commits at which they stepped to a new level. `sonde check` or `sonde bisect` "
        "can confirm such a step.",
    .examples =
        (const char *const[]){"sonde log", "sonde log v1.0..HEAD --metric peak_memory", NULL},
    .groups = (const struct flag_group[]){{"What to show", log_flags},
                                          {"Output", history_output_flags, AT(output)},
                                          {0}},
    .arguments_size = sizeof defaults,
    .defaults = &defaults,
    .run = run_show_log,
};
