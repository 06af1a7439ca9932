// How far a CPU profile can be trusted, and what would improve it.
#include <inttypes.h>

#include "analysis/cpu/profile.h"
#include "base/text.h"
#include "base/units.h"
#include "runtimes/java/java.h"
#include "runtimes/node/node.h"
#include "symbols/naming_notes.h"

// Smaller shares are noise, and not worth a row or a note.
#define NOTEWORTHY_RATIO 0.01
#define LOW_COVERAGE_RATIO 0.9
enum {
    FEW_SAMPLES = 100,
    LONG_THREAD_PERIODS = 10
};

static double ratio(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : NAN;
}

const char *gap_name(enum gap_kind kind)
{
    static const char *const names[GAP_KINDS] = {[GAP_KERNEL] = "[kernel, not sampled]",
                                                 [GAP_BRIEF] = "[too brief to sample]",
                                                 [GAP_OTHER] = "[not sampled]"};
    return names[kind];
}

function_id gap_function(const struct cpu_profile *profile, enum gap_kind kind)
{
    return function_table_marker(profile->context->functions, gap_name(kind),
                                 kind == GAP_KERNEL ? "[kernel]" : "");
}

// A thread's first sample comes after a whole period, so half a period goes unsampled on average.
// The kernel can also hand a thread's timer to a child, which takes that much more with it.
static void split_gap(struct cpu_profile *profile, thread_id id, uint64_t gap_ns, bool is_kernel)
{
    const struct analysis_context *context = profile->context;
    struct thread_tally *thread = &profile->threads.items[id];
    uint64_t period_ns = profile->period_ns;
    bool is_unknown = !catalog_thread(context->catalog, id)->tid;
    if (is_unknown || info_get(context->info, INFO_CPU_METHOD)) {
        thread->gap_ns[is_kernel ? GAP_KERNEL : GAP_OTHER] = gap_ns;
        return;
    }
    thread->gap_ns[GAP_BRIEF] = thread->metered_ns < period_ns
                                    ? gap_ns
                                    : min_u64(gap_ns, period_ns / 2 * (1 + thread->children));
    thread->gap_ns[GAP_KERNEL] = gap_ns - thread->gap_ns[GAP_BRIEF];
}

// Timers sample no time in the kernel, and of that only the whole target's share is known.
static bool kernel_explains_gap(const struct analysis_context *context, double gap_share)
{
    double kernel_share = ratio(info_number(context->info, INFO_CPU_SYSTEM_NS, 0),
                                info_number(context->info, INFO_CPU_TOTAL_NS, 0));
    return gap_share - kernel_share < fmin(1 - LOW_COVERAGE_RATIO, gap_share / 2);
}

// Lost samples belong to no thread, so each thread's gap gives up its share to them.
static void share_out_gap(struct cpu_profile *profile, uint64_t gap_ns, uint64_t metered_ns,
                          uint64_t totals_ns[GAP_KINDS])
{
    bool is_kernel = kernel_explains_gap(profile->context, ratio(gap_ns, metered_ns));
    uint64_t unsampled_ns = 0;
    VECTOR_EACH(thread, &profile->threads)
        unsampled_ns += excess_u64(thread->metered_ns, thread->sampled.weight);
    VECTOR_EACH(thread, &profile->threads) {
        unsigned __int128 own_ns = excess_u64(thread->metered_ns, thread->sampled.weight);
        split_gap(profile, (thread_id)(thread - profile->threads.items),
                  (uint64_t)(own_ns * gap_ns / max_u64(unsampled_ns, 1)), is_kernel);
        for (enum gap_kind kind = 0; kind < GAP_KINDS; kind++)
            totals_ns[kind] += thread->gap_ns[kind];
    }
    bool kernel_sampled = info_number(profile->context->info, "cpu.kernel_sampled", 1);
    for (enum gap_kind kind = 0; kind < GAP_KINDS; kind++) {
        bool shown = (!kernel_sampled || kind == GAP_OTHER) &&
                     ratio(totals_ns[kind], metered_ns) >= NOTEWORTHY_RATIO;
        VECTOR_EACH(thread, &profile->threads)
            thread->gap_ns[kind] *= shown;
    }
}

static const char *perf_remedy(const struct info *info)
{
    return info_get(info, INFO_CPU_REMEDY) ?: "run sonde with sudo";
}

static bool has_method(const struct info *info, const char *method)
{
    return text_equals(info_get(info, INFO_CPU_METHOD) ?: "", method);
}

void assess_sampling_method(const struct analysis_context *context)
{
    const struct info *info = context->info;
    double aliased =
        ratio(info_number(info, INFO_CPU_ALIASED_NS, 0), info_number(info, INFO_CPU_TIMED_NS, 0));
    if (has_method(info, CPU_METHOD_NONE))
        quality_warn(context->quality,
                     "Running threads were not sampled, since there were no perf events. To sample "
                     "them, %s; or let sonde launch the program.",
                     perf_remedy(info));
    if (has_method(info, CPU_METHOD_STOPS) && !info_number(info, INFO_CPU_STOPS_IN_USER_CODE, 0))
        quality_warn(
            context->quality,
            "Shares cannot be trusted: these samples are ptrace stops, which favour system "
            "calls. For true ones, %s.",
            perf_remedy(info));
    if (aliased >= 1 - LOW_COVERAGE_RATIO)
        quality_warn(
            context->quality,
            "Shares cannot be trusted: %s of the CPU time ran in step with the scheduler's "
            "tick, the only moment at which a sample can be taken without perf events. For "
            "true ones, %s.",
            percent_text(aliased).text, perf_remedy(info));
}

static void note_other_gap(const struct analysis_context *context, double share)
{
    const struct info *info = context->info;
    if (has_method(info, CPU_METHOD_STOPS) && share >= NOTEWORTHY_RATIO)
        (share >= 1 - LOW_COVERAGE_RATIO ? quality_warn : quality_note)(
            context->quality,
            "%s of the CPU time has no samples: threads are not stopped in long reads and "
            "writes, and brief bursts are missed. To sample all of it, %s.",
            percent_text(share).text, perf_remedy(info));
    else if (has_method(info, CPU_METHOD_TIMER) && share >= 1 - LOW_COVERAGE_RATIO)
        quality_warn(context->quality,
                     "%s of the CPU time has no samples. Without perf events, sonde cannot sample "
                     "the kernel, static or sandboxed programs, or work that is over before the "
                     "scheduler's tick. To sample all of it, %s.",
                     percent_text(share).text, perf_remedy(info));
    else if (!info_get(info, INFO_CPU_METHOD) && share >= NOTEWORTHY_RATIO)
        quality_note(
            context->quality,
            "%s of the CPU time that the kernel charged to the target was not seen. It may "
            "have been in switching to and from threads that run only for microseconds, in the "
            "ends of processes, in set-uid programs, or on a CPU that was plugged in later.",
            percent_text(share).text);
}

// Where threads compete for a CPU, the tick finds those that run long more often than their time is
// worth. In the total, that makes up for the others' lack, so the coverage does not show it. A
// brief thread's one sample rightly stands for more than its time.
static void warn_of_favoured_threads(const struct cpu_profile *profile, uint64_t metered_ns)
{
    const struct analysis_context *context = profile->context;
    if (!has_method(context->info, CPU_METHOD_TIMER) || context->filter->tests_anything)
        return;
    // The weight is the thread's samples, and the count its exact time.
    SCOPED(ranking) struct ranking threads = {0};
    for (thread_id id = 0; id < profile->threads.count; id++) {
        const struct thread_tally *tally = &profile->threads.items[id];
        ranking_add(&threads, thread_key(catalog_thread(context->catalog, id)),
                    (struct cost){tally->metered_ns, tally->sampled.weight});
    }
    uint64_t excess_ns = 0;
    VECTOR_EACH(row, &threads.rows) {
        if (row->cost.count >= LONG_THREAD_PERIODS * profile->period_ns)
            excess_ns += excess_u64(row->cost.weight, row->cost.count + profile->period_ns);
    }
    if (ratio(excess_ns, metered_ns) >= 1 - LOW_COVERAGE_RATIO)
        quality_warn(context->quality,
                     "Shares cannot be trusted: some threads' samples stand for %s more than the "
                     "CPU time that they used. For true ones, record for longer, or %s.",
                     duration_text(excess_ns).text, perf_remedy(context->info));
}

void cpu_profile_find_gaps(struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    struct quality *quality = context->quality;
    assess_sampling_method(context);
    // CPU time has no stack, so it cannot be compared with samples that were chosen by theirs.
    if (!profile->is_clock || context->filter->tests_stacks)
        return;
    uint64_t sampled_ns = profile->sampled.weight;
    uint64_t lost_ns = profile->lost_samples * profile->period_ns;
    uint64_t metered_ns = 0;
    VECTOR_EACH(thread, &profile->threads)
        metered_ns += thread->metered_ns;
    if (!info_number(context->info, "cpu.time_metered", 0)) {
        if (info_number(context->info, "cpu.kernel_sampled", 0))
            quality->cpu_coverage_ratio = ratio(sampled_ns, sampled_ns + lost_ns);
        return;
    }
    if (!metered_ns)
        return;
    metered_ns = max_u64(metered_ns, sampled_ns + (context->filter->tests_anything ? 0 : lost_ns));
    quality->cpu_coverage_ratio = ratio(sampled_ns, metered_ns);

    warn_of_favoured_threads(profile, metered_ns);
    uint64_t totals_ns[GAP_KINDS] = {0};
    share_out_gap(profile, excess_u64(metered_ns, sampled_ns + lost_ns), metered_ns, totals_ns);
    double kernel = ratio(totals_ns[GAP_KERNEL], metered_ns);
    double brief = ratio(totals_ns[GAP_BRIEF], metered_ns);
    note_other_gap(context, ratio(totals_ns[GAP_OTHER], metered_ns));
    if (info_get(context->info, INFO_CPU_METHOD) && kernel >= NOTEWORTHY_RATIO)
        quality_note(quality,
                     "%s of the CPU time was in the kernel, which only perf events can sample.",
                     percent_text(kernel).text);
    else if (!info_number(context->info, "cpu.kernel_sampled", 1) && kernel >= NOTEWORTHY_RATIO)
        quality_note(
            quality,
            "%s of the CPU time has no samples, because this user may not sample the kernel. "
            "To see inside it, record with sudo, or: sudo sysctl kernel.perf_event_paranoid=1",
            percent_text(kernel).text);
    else if (kernel >= 1 - LOW_COVERAGE_RATIO)
        quality_note(
            quality,
            "%s of the CPU time has no samples. A hypervisor may have held the CPU, or the "
            "kernel ran with interrupts off, which only -e cycles can sample.",
            percent_text(kernel).text);
    if (brief >= 1 - LOW_COVERAGE_RATIO)
        quality_note(quality,
                     "%s of the CPU time was in threads too brief to sample, or in their parents. "
                     "Record with a higher -F, "
                     "or with --cgroup or -a.",
                     percent_text(brief).text);
}

// By stack: how many samples have it as a prefix.
static uint64_t *count_prefixes(const struct cpu_profile *profile)
{
    const struct catalog *catalog = profile->context->catalog;
    uint64_t *counts = NEW_ARRAY(uint64_t, catalog->stacks.count);
    VECTOR_EACH(row, &profile->stacks.rows)
        counts[(stack_id)row->key] += row->cost.count;
    for (stack_id id = catalog->stacks.count; --id;)
        counts[catalog_stack(catalog, id)->parent] += counts[id];
    return counts;
}

static bool has_note_on_names(const struct reading *reading, const char *path)
{
    VECTOR_EACH(note, &reading->names.search.notes) {
        if (naming_note_explains_unnamed(*note, path))
            return true;
    }
    VECTOR_EACH(entry, &reading->info->entries) {
        if (text_equals(entry->key, INFO_NOTE) &&
            naming_note_explains_unnamed(entry->value, path) &&
            !late_names_outdate(&reading->names, entry->value))
            return true;
    }
    return false;
}

static bool has_frames_of(const struct catalog *catalog, enum frame_kind kind)
{
    for (frame_id id = 1; id < catalog->frames.count; id++) {
        if (catalog_frame(catalog, id)->kind == kind)
            return true;
    }
    return false;
}

// It fits the runtime, if the recording has the file of one.
static const char *generated_code_remedy(const struct analysis_context *context)
{
    static const struct {
        const char *module;
        const char *remedy;
    } runtimes[] = {
        {"libjvm.so", JAVA_PERF_MAP_REMEDY},
        {"node", NODE_PERF_MAP_REMEDY},
        {"libnode.so*", NODE_PERF_MAP_REMEDY},
        {"*python3*", "Have Python write a perf map: python -X perf."},
    };
    VECTOR_EACH(entry, &context->info->entries) {
        if (text_equals(entry->key, INFO_NOTE) && (strstr(entry->value, JAVA_PERF_MAP_REMEDY) ||
                                                   strstr(entry->value, NODE_PERF_MAP_REMEDY)))
            return "Another note says why.";
    }
    if (has_frames_of(context->catalog, FRAME_JAVASCRIPT))
        return "The code was collected, or its process ended, before sonde could read it; or it is "
               "WebAssembly. " NODE_PERF_MAP_REMEDY;
    if (has_frames_of(context->catalog, FRAME_JAVA))
        return "The code may have been replaced, or its process ended, before sonde could read it.";
    for (size_t i = 0; i < COUNT_OF(runtimes); i++) {
        for (module_id id = 1; id < context->catalog->modules.count; id++) {
            if (text_matches(runtimes[i].module, catalog_module_name(context->catalog, id)))
                return runtimes[i].remedy;
        }
    }
    return "Have the runtime write a perf map or a jitdump file.";
}

static const char *naming_remedy(const struct cpu_profile *profile, module_id id)
{
    const struct catalog *catalog = profile->context->catalog;
    const char *name = catalog_module_name(catalog, id);
    const char *remedy = info_get(profile->context->info, "import.naming_remedy");
    if (profile->is_imported && !text_equals(name, "[jit]"))
        return remedy ?: "The tool that wrote the file had none for them.";
    if (text_equals(name, "[jit]"))
        return generated_code_remedy(profile->context);
    if (text_equals(name, "[kernel]"))
        return "kernel.kptr_restrict hides the kernel's names; record with sudo.";
    if (has_note_on_names(profile->context->reading,
                          catalog_string(catalog, catalog_module(catalog, id)->path)))
        return "Another note says why.";
    if (!catalog_module(catalog, id)->identity)
        return "The code was gone or unreadable before sonde could open it.";
    return "Install debug symbols (Debian: PACKAGE-dbgsym) or set DEBUGINFOD_URLS, then record "
           "again "
           "or add --rename.";
}

// By module: whether it is an interpreter whose frames are hidden. The caller frees it.
static bool *find_hidden_modules(const struct analysis_context *context)
{
    const struct catalog *catalog = context->catalog;
    bool *is_hidden = NEW_ARRAY(bool, catalog->modules.count);
    for (frame_id id = 1; id < catalog->frames.count && !context->options->all_frames; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        is_hidden[frame->module] |= frame->module && frame->flags & FRAME_OF_INTERPRETER;
    }
    return is_hidden;
}

// Where stacks are deep, a few of their frames can be the top row of the profile.
static void assess_generated_leaves(const struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    const struct catalog *catalog = context->catalog;
    uint64_t unnamed = 0;
    VECTOR_EACH(row, &profile->stacks.rows) {
        frame_id leaf = catalog_stack(catalog, (stack_id)row->key)->frame;
        struct function_list list = function_table_of_frame(context->functions, leaf);
        if (text_equals(function_table_get(context->functions, *list.ids)->name, "[jit]"))
            unnamed += row->cost.count;
    }
    double share = ratio(unnamed, profile->sampled.count);
    if (share >= 5 * NOTEWORTHY_RATIO)
        quality_note(context->quality,
                     "%s of samples are in [jit], generated code with no name. %s",
                     percent_text(share).text, generated_code_remedy(context));
}

static void assess_names(const struct cpu_profile *profile, const uint64_t *prefixes)
{
    const struct analysis_context *context = profile->context;
    const struct catalog *catalog = context->catalog;
    SCOPED(ranking) struct ranking unnamed = {0};
    uint64_t frames = 0;
    uint64_t named = 0;
    uint64_t nameable = 0;
    // Symbols would name the interpreter's frames where they are left, as it starts and in an
    // unread stack, but not the program's.
    SCOPED(memory) bool *is_hidden = find_hidden_modules(context);
    SCOPED(memory) bool *is_unread = NEW_ARRAY(bool, catalog->stacks.count);
    for (stack_id id = 1; id < catalog->stacks.count; id++) {
        if (!prefixes[id])
            continue;
        frame_id frame = catalog_stack(catalog, id)->frame;
        struct function_list list = function_table_of_frame(context->functions, frame);
        const struct function *function =
            function_table_get(context->functions, list.ids[list.count - 1]);
        is_unread[id] =
            is_unread[catalog_stack(catalog, id)->parent] || function_marks_unread(function);
        if (function->kind == STEP_MARKER)
            continue;
        frames += prefixes[id];
        bool is_named = true; // with the functions that are inlined there
        for (size_t i = 0; i < list.count; i++)
            is_named &= function_table_get(context->functions, list.ids[i])->named;
        named += is_named ? prefixes[id] : 0;
        if (is_named || is_unread[id] || is_hidden[catalog_frame(catalog, frame)->module])
            continue;
        nameable += prefixes[id];
        ranking_add(&unnamed, catalog_frame(catalog, frame)->module, (struct cost){prefixes[id]});
    }
    context->quality->named_frame_ratio = ratio(named, frames);
    if (!unnamed.rows.count || ratio(nameable, frames) < 5 * NOTEWORTHY_RATIO)
        return assess_generated_leaves(profile);
    SCOPED(buffer) struct buffer modules = {0};
    append_top_modules(&modules, &unnamed, catalog);
    quality_note(context->quality, "%s of frames have no name, in %s. %s",
                 percent_text(ratio(nameable, frames)).text, buffer_text(&modules),
                 naming_remedy(profile, (module_id)unnamed.rows.items[0].key));
}

static void assess_import(const struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    uint64_t cut = profile->endings.of[STACK_CUT_DEPTH] + profile->endings.of[STACK_CUT_NO_RULE];
    if (ratio(cut, profile->sampled.count) >= NOTEWORTHY_RATIO)
        quality_note(context->quality,
                     "%s of stacks start at [cut], so their outer functions' totals are too low.",
                     percent_text(ratio(cut, profile->sampled.count)).text);
    const char *events = info_get(context->info, "import.events");
    if (events && strchr(events, ',') && !context->options->event)
        quality_note(context->quality, "This shows %s. Choose another with --event: %s.",
                     profile->event, strchr(events, ',') + 1);
    const struct filter_settings *filter = context->filter->settings;
    if (text_equals(info_get(context->info, "clock") ?: "", "none") &&
        (filter->begin_ns || filter->end_ns || context->options->interval_ns))
        quality_note(context->quality, "The file holds totals without times, so --begin, --end "
                                       "and --interval cannot divide them.");
}

void cpu_profile_assess(const struct cpu_profile *profile)
{
    const struct analysis_context *context = profile->context;
    struct quality *quality = context->quality;
    uint64_t samples = profile->sampled.count;
    stack_endings_assess(&profile->endings, context->info, quality);
    SCOPED(memory) uint64_t *prefixes = count_prefixes(profile);
    if (profile->is_imported)
        assess_import(profile);
    else
        cpu_profile_assess_cuts(profile);
    assess_names(profile, prefixes);
    if (!samples && quality->warning_count)
        return;
    if (!samples && context->filter->tests_anything)
        quality_note(quality, "No sample passes the filters.");
    else if (!samples)
        quality_note(quality, "There are no samples: the target waited, or ran too briefly.");
    else if (samples < FEW_SAMPLES && !info_get(context->info, "import.draw_weights"))
        quality_note(quality, "With only %" PRIu64 " samples, shares are rough.%s", samples,
                     profile->is_imported ? ""
                     : has_method(context->info, CPU_METHOD_TIMER)
                         ? " Record for longer."
                         : " Record for longer, or with a higher -F.");
}
