// Keeps causes, and shares running time among samples.
#include "analysis/explain/breakdown_parts.h"
#include "analysis/explain/stacks.h"

struct cause_key {
    const char *what;
    const char *comm;
    uint32_t kind;
    function_id function;
};

struct breakdown *breakdown_create(void)
{
    struct breakdown *breakdown = NEW(struct breakdown);
    pool_init(&breakdown->cause_keys, sizeof(struct cause_key));
    pool_init(&breakdown->share_keys, sizeof(struct place));
    return breakdown;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as MAX_WAKER_DEPTH
static void cause_cleanup(struct cause *cause)
{
    ranking_cleanup(&cause->stacks);
    ranking_cleanup(&cause->threads);
    ranking_cleanup(&cause->objects);
    ranking_cleanup(&cause->others);
    ranking_cleanup(&cause->interrupts);
    if (cause->meanwhile)
        breakdown_destroy(cause->meanwhile);
}

// NOLINTNEXTLINE(misc-no-recursion): likewise
void breakdown_destroy(struct breakdown *breakdown)
{
    VECTOR_EACH(cause, &breakdown->causes)
        cause_cleanup(cause);
    VECTOR_EACH(share, &breakdown->shares)
        ranking_cleanup(&share->samples);
    vector_free(&breakdown->causes);
    vector_free(&breakdown->shares);
    pool_cleanup(&breakdown->cause_keys);
    pool_cleanup(&breakdown->share_keys);
    free(breakdown);
}

const char *splitter_format(struct splitter *splitter, const char *format, ...)
{
    SCOPED(memory) char *text = FORMAT_ARGUMENTS(format);
    return string_pool_keep(splitter->words, text);
}

const char *splitter_name_step(struct splitter *splitter, string_id from, string_id to)
{
    const struct catalog *catalog = splitter->context->catalog;
    return splitter_format(splitter, to ? "between %s and %s" : "%s%s",
                           catalog_string(catalog, from), catalog_string(catalog, to));
}

const char *splitter_name_syscall(struct splitter *splitter, const char *name, string_id file)
{
    return splitter_format(splitter, "in %s%s%s", name, file ? " of " : "",
                           catalog_string(splitter->context->catalog, file));
}

struct share *breakdown_share(struct breakdown *breakdown, struct place place)
{
    uint32_t id = pool_intern(&breakdown->share_keys, &place);
    if (id > breakdown->shares.count)
        vector_push(&breakdown->shares, (struct share){place});
    return &breakdown->shares.items[id - 1];
}

struct cause *breakdown_charge(struct breakdown *breakdown, struct splitter *splitter,
                               struct cause like, thread_id thread, uint64_t duration_ns)
{
    string_id comm = breakdown->depth ? evidence_thread(splitter->evidence, thread)->comm : 0;
    like.comm = string_pool_keep(splitter->words, catalog_string(splitter->context->catalog, comm));
    like.what = string_pool_keep(splitter->words, like.what);
    uint32_t id = pool_intern(&breakdown->cause_keys,
                              &(struct cause_key){like.what, like.comm, like.kind, like.function});
    if (id > breakdown->causes.count)
        vector_push(&breakdown->causes, like);
    struct cause *cause = &breakdown->causes.items[id - 1];
    cause->duration_ns += duration_ns;
    breakdown->total_ns += duration_ns;
    ranking_add(&cause->threads, thread, (struct cost){1, duration_ns});
    return cause;
}

static const char *name_place(struct splitter *splitter, const struct place *place)
{
    const struct catalog *catalog = splitter->context->catalog;
    if (place->syscall)
        return splitter_name_syscall(splitter, catalog_string(catalog, place->syscall),
                                     place->file);
    return place->call ? "" : splitter_name_step(splitter, place->from, place->to);
}

static void charge_sampled(struct breakdown *breakdown, struct splitter *splitter,
                           const struct share *share, stack_id stack, uint64_t duration_ns)
{
    struct stack_reading reading = stack_read(splitter->context, stack);
    const char *what = reading.in_sonde       ? "in sonde's own code"
                       : reading.in_interrupt ? "in interrupts"
                       : reading.in_fault     ? "in page faults"
                       : share->place.syscall ? name_place(splitter, &share->place)
                       : reading.syscall      ? splitter_name_syscall(splitter, reading.syscall, 0)
                       : reading.in_kernel    ? "in the kernel"
                                              : "";
    struct cause *cause =
        breakdown_charge(breakdown, splitter, (struct cause){CAUSE_RUNNING, reading.function, what},
                         share->thread, duration_ns);
    ranking_add(&cause->stacks, stack, (struct cost){1, duration_ns});
}

// `missed` is whether there should have been more samples.
static void charge_unsampled(struct breakdown *breakdown, struct splitter *splitter,
                             const struct share *share, uint64_t duration_ns, bool missed)
{
    const struct analysis_context *context = splitter->context;
    const struct place *place = &share->place;
    struct cause like = {
        place->state_known ? CAUSE_RUNNING : CAUSE_UNKNOWN,
        place->call ? function_table_of_frame(context->functions, place->call).ids[0] : 0,
        name_place(splitter, place),
    };
    bool in_kernel = missed && !info_number(context->info, "cpu.kernel_sampled", 1) &&
                     !info_get(context->info, INFO_CPU_METHOD);
    // Faults are named if they are enough to account for the time, at 20 microseconds each.
    bool in_faults = in_kernel && share->faults >= duration_ns / 20000 && share->faults;
    if (place->state_known && !place->syscall)
        like.what = splitter_format(splitter, "%s%s%s", like.what, *like.what ? ", " : "",
                                    in_faults   ? "in the kernel, with page faults"
                                    : in_kernel ? "in the kernel, not sampled"
                                                : "not sampled");
    breakdown_charge(breakdown, splitter, like, share->thread, duration_ns);
}

static void settle_share(struct breakdown *breakdown, struct splitter *splitter,
                         const struct share *share)
{
    struct cost all = {0};
    VECTOR_EACH(row, &share->samples.rows)
        cost_add(&all, row->cost);
    breakdown->sample_count += all.count;
    // Each stretch may miss one sample by chance, and many stretches three deviations' worth.
    double period_ns =
        all.count
            ? (double)all.weight / (double)all.count
            : 1e9 / (double)max_u64(info_number(splitter->context->info, "cpu.frequency_hz", 1), 1);
    double slack = fmin((double)share->stretch_count + 0.25, 3 + 3 * sqrt((double)all.count));
    bool missed = (double)share->duration_ns > (double)all.weight + slack * period_ns;
    uint64_t sampled_ns = share->place.state_known && all.weight && !missed
                              ? share->duration_ns
                              : min_u64(all.weight, share->duration_ns);
    breakdown->is_estimate |= sampled_ns && !share->place.state_known;
    uint64_t weight = 0;
    uint64_t given_ns = 0;
    VECTOR_EACH(row, &share->samples.rows) {
        weight += row->cost.weight;
        uint64_t due_ns =
            (uint64_t)((unsigned __int128)sampled_ns * weight / max_u64(all.weight, 1));
        if (due_ns > given_ns && due_ns <= sampled_ns) {
            charge_sampled(breakdown, splitter, share, (stack_id)row->key, due_ns - given_ns);
            given_ns = due_ns;
        }
    }
    if (given_ns < share->duration_ns)
        charge_unsampled(breakdown, splitter, share, share->duration_ns - given_ns, missed);
}

// The brief waits of a step that were seen are a fair sample of those that were not.
static void infer_unseen_waits(struct breakdown *breakdown, struct cause *unseen)
{
    uint64_t unseen_count = 0;
    uint64_t seen_count = 0;
    VECTOR_EACH(row, &unseen->threads.rows)
        unseen_count += row->cost.count;
    VECTOR_EACH(cause, &breakdown->causes)
        seen_count += cause->brief_step == unseen->what ? cause->brief_count : 0;
    if (unseen->duration_ns / max_u64(unseen_count, 1) >= BRIEF_WAIT_NS)
        return;
    VECTOR_EACH(cause, &breakdown->causes) {
        if (cause->brief_step != unseen->what || !seen_count)
            continue;
        uint64_t share_ns =
            (uint64_t)((unsigned __int128)unseen->duration_ns * cause->brief_count / seen_count);
        cause->duration_ns += share_ns;
        cause->inferred_ns += share_ns;
        unseen->duration_ns -= share_ns;
        seen_count -= cause->brief_count;
        breakdown->is_inferred = true;
    }
}

static int compare_largest_first(const void *left, const void *right)
{
    const struct cause *a = left;
    const struct cause *b = right;
    return COMPARE(b->duration_ns, a->duration_ns)
               ?: COMPARE(a->kind, b->kind)
               ?: COMPARE(a->function, b->function) ?: strcmp(a->what, b->what);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as MAX_WAKER_DEPTH
void breakdown_close(struct breakdown *breakdown, struct splitter *splitter)
{
    VECTOR_EACH(share, &breakdown->shares)
        settle_share(breakdown, splitter, share);
    VECTOR_EACH(cause, &breakdown->causes) {
        if (cause->kind == CAUSE_BLOCKED && !cause->stacks.rows.count && !breakdown->depth)
            infer_unseen_waits(breakdown, cause);
    }
    vector_sort(&breakdown->causes, compare_largest_first);
    while (breakdown->causes.count &&
           !breakdown->causes.items[breakdown->causes.count - 1].duration_ns)
        cause_cleanup(&breakdown->causes.items[--breakdown->causes.count]);
    VECTOR_EACH(cause, &breakdown->causes) {
        ranking_sort(&cause->stacks);
        ranking_sort(&cause->threads);
        ranking_sort(&cause->objects);
        ranking_sort(&cause->others);
        ranking_sort(&cause->interrupts);
        if (!cause->meanwhile)
            continue;
        breakdown_close(cause->meanwhile, splitter);
        breakdown->unsure_ns += cause->meanwhile->unsure_ns;
    }
}

const struct cause *breakdown_find(const struct breakdown *breakdown, const struct cause *like)
{
    VECTOR_EACH(cause, &breakdown->causes) {
        if (cause->kind == like->kind && cause->function == like->function &&
            cause->what == like->what)
            return cause;
    }
    return NULL;
}
