#include "history/suspects.h"

#include <unistd.h>

#include "base/text.h"

#define ROUND_NS MILLISECONDS(400) // of each side's running time
#define LEAST_SHARE_OF_FIRST 0.05

enum {
    MAX_ROUNDS = 8,
    MAX_REPEATS = 200,
    MAX_SUSPECTS = 10,
    CLEAR_LEAD_DEVIATIONS = 6
};

struct method {
    const char *view;
    const char *source;
    const char *table;
    const char *weight;
    // A wait is always in the C library or the kernel, so it is put down to their caller.
    bool skips_libraries;
};

static const struct method by_cpu = {"cpu", "cpu -F 2999", "stacks", "share_ratio"};
static const struct method by_wall = {"wall", "wall", "stacks", "total_ns", true};
static const struct method by_heap = {"heap", "heap", "sites", "peak_bytes"};

struct tally {
    double weight;
    function_id function; // in the table of `side`
    function_id caller;
    int side;
};

// A label depends on which other functions a recording caught. So each side keeps its functions by
// identity, and the sides are matched by the labels that they get when all are labelled together.
struct blame {
    const struct method *method;
    struct function_table *functions[SIDES];
    struct string_pool names; // labels, as of the last ranking
    struct map places[SIDES]; // by function and caller; index + 1
    VECTOR(struct tally) calls;
    double totals[SIDES];
    double runs[SIDES];
};

static void blame_cleanup(struct blame *blame)
{
    string_pool_cleanup(&blame->names);
    for (int side = 0; side < SIDES; side++) {
        function_table_destroy(blame->functions[side]);
        map_cleanup(&blame->places[side]);
    }
    vector_free(&blame->calls);
}

// A commit does not change the templates of C++'s or Rust's library, but how they are used.
static const struct stack_step *past_templates(const struct stack_step *first)
{
    const struct stack_step *step = first;
    while (step && (step->roles & FUNCTION_IS_GENERIC))
        step = step->caller;
    return step && step->kind != STEP_MARKER ? step : first;
}

// Turns the labels of one report into the functions of its side.
struct label_index {
    struct function_table *functions;
    struct string_pool labels;
    u32_vector function_of_label;
};

static void label_index_cleanup(struct label_index *index)
{
    string_pool_cleanup(&index->labels);
    vector_free(&index->function_of_label);
}

static function_id *place_of_label(struct label_index *index, const char *label)
{
    uint32_t id = string_pool_intern(&index->labels, label);
    vector_extend(&index->function_of_label, (size_t)id + 1);
    return &index->function_of_label.items[id];
}

static function_id function_of_step(struct label_index *index, const struct stack_step *step)
{
    if (!step)
        return 0;
    return *place_of_label(index, step->function)
               ?: function_table_marker(index->functions, step->function, "");
}

// Nor does it change what Python, Java or JavaScript calls in its library, in a package or in
// native code: that goes to the program's own function, if the stack has one. Native code that has
// its own sources, as an extension in the same checkout does, stays.
static const struct stack_step *past_libraries(struct label_index *index,
                                               const struct stack_step *first)
{
    const struct stack_step *of_package = NULL;
    const struct stack_step *of_extension = NULL;
    bool is_called_by_source = false;
    for (const struct stack_step *step = first; step; step = step->caller) {
        const struct function *function =
            function_table_get(index->functions, function_of_step(index, step));
        bool is_own = function_has_own_source(function);
        if (!step_kind_is_source(step->kind)) {
            if (is_own && !is_called_by_source && !of_extension)
                of_extension = step;
            continue;
        }
        is_called_by_source = true;
        if (is_own)
            return of_extension ?: step;
        if (!of_package && !(function->roles & FUNCTION_OF_RUNTIME))
            of_package = step;
    }
    return is_called_by_source ? of_extension ?: of_package ?: first : first;
}

static void add_report(struct blame *blame, int side, const struct captured *report,
                       const struct function_table *functions)
{
    SCOPED(label_index) struct label_index index = {blame->functions[side]};
    for (function_id id = 1; id < function_table_count(functions); id++) {
        const struct function *function = function_table_get(functions, id);
        *place_of_label(&index, function->label) = function_table_add(index.functions, *function);
    }
    const struct captured_table *table = report->tables.items;
    int stack = table_find_type(table->table, COLUMN_STACK);
    for (size_t row = 0; row < table->row_count; row++) {
        double weight = captured_value(table, row, blame->method->weight);
        // The noise of a share follows from how many samples it stands for.
        if (blame->method == &by_cpu)
            weight *= (double)report->quality.samples;
        // Shells wait for as long as what they run.
        if (!(weight > 0) || (blame->method->skips_libraries &&
                              text_equals(captured_text(table, row, "comm"), "sh")))
            continue;
        struct stack_step site = {.function = captured_text(table, row, "function")};
        const struct stack_step *step =
            (stack < 0 || *site.function ? NULL : captured_row(table, row)[stack].stack) ?: &site;
        while (blame->method->skips_libraries && step->caller &&
               (step->roles & FUNCTION_OF_RUNTIME))
            step = step->caller;
        step = past_libraries(&index, past_templates(step));
        const struct stack_step *caller = step;
        while (caller && caller->function == step->function)
            caller = past_libraries(&index, past_templates(caller->caller));
        struct tally call = {0, function_of_step(&index, step), function_of_step(&index, caller),
                             side};
        union map_value *place =
            map_put(&blame->places[side], key_pair(call.function, call.caller));
        if (!place->number) {
            vector_push(&blame->calls, call);
            place->number = blame->calls.count;
        }
        blame->calls.items[place->number - 1].weight += weight;
        blame->totals[side] += weight;
    }
}

struct ranked_function {
    double negated_change; // to sort by
    double old;
    double variance; // of the change, from sampling
    double caller_change;
    uint32_t function; // in the blame's names
    uint32_t caller;
    const char *language;
};

typedef VECTOR(struct ranked_function) function_ranking;

struct call_change {
    uint32_t function; // in the blame's names
    uint32_t caller;
    double change;
};

static uint32_t name_of(struct blame *blame, int side, function_id function)
{
    return string_pool_intern(&blame->names,
                              function_table_get(blame->functions[side], function)->label);
}

// The machine's speed moves between recordings by more than a small regression, but shares do not.
// So CPU profiles give only shares, and the paired runs give the totals.
static void rank(struct blame *blame, const struct trial *trial, function_ranking *ranking)
{
    double scales[SIDES] = {1 / blame->runs[OLD], 1 / blame->runs[NEW]};
    if (blame->method == &by_cpu) {
        const struct outcome *cpu = &trial->outcomes.items[METRIC_CPU];
        double old_ns = reals_median(&cpu->sides[OLD]);
        scales[OLD] = old_ns / fmax(blame->totals[OLD], 1);
        scales[NEW] = (old_ns + outcome_change(cpu)) / fmax(blame->totals[NEW], 1);
    }
    ranking->count = 0;
    function_table_label(blame->functions[OLD]);
    SCOPED(map) struct map places = {0}; // by the names of function and caller; index + 1
    SCOPED(vector) VECTOR(struct call_change) changes = {0};
    VECTOR_EACH(call, &blame->calls) {
        uint32_t function = name_of(blame, call->side, call->function);
        uint32_t caller = name_of(blame, call->side, call->caller);
        vector_extend(ranking, (size_t)function + 1);
        struct ranked_function *row = &ranking->items[function];
        double cost = call->weight * scales[call->side];
        double change = call->side == OLD ? -cost : cost;
        row->function = function;
        row->language = function_table_get(blame->functions[call->side], call->function)->language;
        row->old += call->side == OLD ? cost : 0;
        row->negated_change -= change;
        if (blame->method == &by_cpu)
            row->variance += cost * scales[call->side];
        uint64_t *place = &map_put(&places, key_pair(function, caller))->number;
        *place = *place ?: changes.count + 1;
        vector_extend(&changes, *place);
        struct call_change *sum = &changes.items[*place - 1];
        *sum = (struct call_change){function, caller, sum->change + change};
    }
    VECTOR_EACH(call, &changes) {
        struct ranked_function *row = &ranking->items[call->function];
        if (call->change > row->caller_change) {
            row->caller_change = call->change;
            row->caller = call->caller;
        }
    }
    vector_sort(ranking, compare_leading_real);
}

static bool has_clear_lead(const function_ranking *ranking)
{
    const struct ranked_function *first = ranking->items;
    for (size_t i = 1; i < ranking->count; i++) {
        if (first[i].negated_change - first->negated_change <
            CLEAR_LEAD_DEVIATIONS * sqrt(first->variance + first[i].variance))
            return false;
    }
    return ranking->count && first->negated_change < 0;
}

static struct error *profile_side(struct blame *blame, struct session *session,
                                  const struct trial *trial, const struct side *sides, int side,
                                  uint64_t span_ns)
{
    double run_ns = reals_median(&trial->outcomes.items[METRIC_WALL].sides[side]);
    uint64_t repeats =
        blame->method == &by_heap ? 1 : (uint64_t)fmin(1 + (double)span_ns / run_ns, MAX_REPEATS);
    const char *path;
    TRY(runner_record(session, trial->job, &sides[side], blame->method->source, &repeats, &path));
    const char *table = blame->method->table;
    struct report_request request = {analysis_named(blame->method->view), {&table, 1}};
    SCOPED(recording) struct recording *recording = NULL;
    SCOPED(report) struct report *report = NULL;
    SCOPED(captured) struct captured captured = {0};
    TRY(input_open(path, &recording));
    unlink(path);
    TRY(report_create(recording, &request, &report));
    function_table_tell_modules_apart(report_functions(report));
    TRY(captured_keep(&captured, report));
    add_report(blame, side, &captured, report_functions(report));
    blame->runs[side] += (double)repeats;
    return NULL;
}

static struct error *find_by(const struct method *method, struct session *session,
                             const struct trial *trial, const struct side *sides,
                             uint64_t deadline_ns, suspect_vector *suspects)
{
    SCOPED(blame)
    struct blame blame = {method, {function_table_create(NULL), function_table_create(NULL)}};
    function_tables_pair(blame.functions[OLD], blame.functions[NEW]);
    SCOPED(vector) function_ranking ranking = {0};
    uint64_t begin_ns = clock_now_ns();
    uint64_t span_ns =
        min_u64(ROUND_NS, max_u64(excess_u64(deadline_ns, begin_ns) / 4, ROUND_NS / 4));
    for (int round = 1;; round++) {
        TRY(profile_side(&blame, session, trial, sides, round % SIDES, span_ns));
        TRY(profile_side(&blame, session, trial, sides, !(round % SIDES), span_ns));
        rank(&blame, trial, &ranking);
        uint64_t now_ns = clock_now_ns();
        if (round == MAX_ROUNDS || has_clear_lead(&ranking) ||
            now_ns + 2 * (now_ns - begin_ns) / (uint64_t)round > deadline_ns)
            break;
    }
    if (!blame.calls.count)
        return error_new("its recordings hold nothing for the %s view", method->view);
    size_t found = 0;
    VECTOR_EACH(row, &ranking) {
        double change = -row->negated_change;
        if (change <= -LEAST_SHARE_OF_FIRST * ranking.items->negated_change ||
            found == MAX_SUSPECTS)
            break;
        if (found && change < 2 * sqrt(row->variance))
            continue;
        if (!found++ && change < 2 * sqrt(row->variance))
            quality_note(&session->quality,
                         "%s: there were too few samples to be sure of the first suspect.",
                         trial->job->name);
        vector_push(
            suspects,
            (struct suspect){
                trial->job->name,
                string_pool_keep(&session->strings, string_pool_get(&blame.names, row->function)),
                string_pool_keep(&session->strings, string_pool_get(&blame.names, row->caller)),
                method->view, row->old, change, row->language});
    }
    if (!found)
        quality_note(&session->quality, "%s: no function grew in the %s view.", trial->job->name,
                     method->view);
    return NULL;
}

struct error *suspects_find(struct session *session, const struct trial *trial,
                            const struct side *sides, uint64_t deadline_ns,
                            suspect_vector *suspects)
{
    const struct outcome *outcomes = trial->outcomes.items;
    bool wall = outcomes[METRIC_WALL].judgement.verdict == VERDICT_SLOWER;
    bool cpu = outcomes[METRIC_CPU].judgement.verdict == VERDICT_SLOWER;
    bool memory = outcomes[METRIC_MEMORY].judgement.verdict == VERDICT_SLOWER;
    for (size_t i = 0; i < trial->outcomes.count; i++) {
        const char *view = trial->job->benchmark->metrics.items[i].view;
        memory |=
            view && text_equals(view, "heap") && outcomes[i].judgement.verdict == VERDICT_SLOWER;
    }
    // A busy machine stretches both, so it is their ratios that say whether the command waits more.
    bool waits = wall && (outcomes[METRIC_CPU].judgement.change.middle <
                              0.25 * outcomes[METRIC_WALL].judgement.change.middle ||
                          outcome_change(&outcomes[METRIC_CPU]) <
                              0.02 * outcome_change(&outcomes[METRIC_WALL]));
    if (wall || cpu || !memory)
        TRY(find_by(waits ? &by_wall : &by_cpu, session, trial, sides, deadline_ns, suspects));
    return memory ? find_by(&by_heap, session, trial, sides, deadline_ns, suspects) : NULL;
}

void suspects_write(const suspect_vector *suspects, struct table_sink *sink)
{
    static const struct column columns[] = {
        {"benchmark", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING},
        {"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
        {"change_ns", COLUMN_NS, COLUMN_SIGNED | COLUMN_MEASURE},
        {"old_ns", COLUMN_NS, COLUMN_MEASURE},
        {"change_bytes", COLUMN_BYTES, COLUMN_SIGNED | COLUMN_MEASURE},
        {"old_bytes", COLUMN_BYTES, COLUMN_MEASURE},
        {"view", COLUMN_TEXT, COLUMN_KEY},
        {"caller", COLUMN_TEXT},
        LANGUAGE_DETAIL_COLUMN,
        {0},
    };
    static const struct table table = {"suspects", "Functions that grew, for each run", columns,
                                       TABLE_LISTING};
    sink->begin(sink, &table);
    VECTOR_EACH(suspect, suspects) {
        bool bytes = text_equals(suspect->view, by_heap.view);
        uint64_t change = (uint64_t)suspect->change;
        uint64_t old = (uint64_t)suspect->old;
        SINK_ROW(sink, cell_text(suspect->benchmark), cell_text(suspect->function),
                 cell_number_if(!bytes, change), cell_number_if(!bytes, old),
                 cell_number_if(bytes, change), cell_number_if(bytes, old),
                 cell_text(suspect->view), cell_text(suspect->caller),
                 cell_text(suspect->language));
    }
    table_sink_end(sink);
}
