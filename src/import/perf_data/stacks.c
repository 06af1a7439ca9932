// A sample's stack, from whatever perf kept of it: a call chain, a dump of the stack, the CPU's own
// record of calls, or only an address.
#include "base/text.h"
#include "base/units.h"
#include "import/perf_data/reader.h"
#include "unwind/guesser.h"

// The kernel will add the user's part of the chain in a later record.
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
enum {
    DEFAULT_CHAIN_LIMIT = 127,
    MAX_UNWOUND_FRAMES = 16384,
    BRANCH_REST_BYTES = 16,
    FILES_IN_A_NOTE = 4
};

static bool find_code(void *context, uint64_t address, struct code_range *range)
{
    struct perf_reader *reader = context;
    const struct mapping *mapping = address_space_find(&reader->task->process->space, address);
    if (!mapping)
        return false;
    const struct unwind_table *table = perf_unwind_table(reader, code_of(mapping));
    *range = (struct code_range){mapping->start, mapping->end, 0, table ? &table->module : NULL};
    if (table)
        range->bias =
            mapping->start - mapping->file_offset -
            binary_code_shift(table->binary, mapping->file_offset, mapping->end - mapping->start);
    return true;
}

static enum step_result guess_step(const struct walker *walker, const struct code_range *code,
                                   const struct stack_memory *memory, struct frame_state *frame)
{
    const struct perf_reader *reader = walker->context;
    const struct process *process = reader->task->process;
    // Frame pointers in a file that is missing would skip callers. A tid of 0 reads no memory.
    if (!code->module &&
        code_of(address_space_find(&process->space, code->start))->kind == CODE_FILE)
        return STEP_FAILED;
    return guesser_step(reader->guesser, (pid_t)process->pid, 0, walker, code, memory, frame);
}

static enum stack_ending unwind(struct perf_reader *reader, const struct perf_sample *sample)
{
    if (!reader->guesser) {
        reader->guesser = guesser_create();
        reader->walker = (struct walker){NEW(struct rule_cache), reader, find_code, guess_step};
    }
    vector_reserve(&reader->addresses, MAX_UNWOUND_FRAMES);
    struct walk_trace trace = {reader->addresses.items, 0, MAX_UNWOUND_FRAMES};
    struct frame_state frame = {.registers = sample->registers, .interrupted = true};
    enum walk_end end = walker_walk(&reader->walker, &sample->stack, &frame, &trace);
    reader->addresses.count = trace.count;
    reader->tally.short_dumps += end == WALK_PAST_COPY;
    return end == WALK_ROOT      ? STACK_WHOLE
           : end == WALK_NO_RULE ? STACK_CUT_NO_RULE
                                 : STACK_CUT_DEPTH;
}

// The addresses that follow a marker in a call chain.
static struct perf_rows chain_part(struct perf_rows chain, uint64_t context)
{
    size_t first = 0;
    while (first < chain.count && chain.words[first++] != context)
        continue;
    size_t end = first;
    while (end < chain.count && chain.words[end] < PERF_CONTEXT_MAX)
        end++;
    return (struct perf_rows){end > first ? chain.words + first : NULL, end - first, 1};
}

static enum stack_ending follow_chain(struct perf_reader *reader, const struct perf_event *event,
                                      const struct perf_sample *sample, bool in_user)
{
    struct perf_rows user = chain_part(sample->chain, PERF_CONTEXT_USER);
    // simpleperf leaves the marker out where there is no kernel part.
    if (in_user && sample->chain.count && sample->chain.words[0] < PERF_CONTEXT_MAX && !user.count)
        user = sample->chain;
    for (size_t i = 0; i < user.count; i++) {
        if (user.words[i] && user.words[i] < PERF_CONTEXT_MAX)
            vector_push(&reader->addresses, user.words[i] - (i > 0));
    }
    reader->tally.from_frame_pointers += user.count > 0;
    size_t limit = event->attr.sample_max_stack ?: DEFAULT_CHAIN_LIMIT;
    bool deferred = chain_part(sample->chain, CONTEXT_USER_DEFERRED).count > 0;
    return user.count + sample->kernel_count == limit || deferred ? STACK_CUT_DEPTH
                                                                  : STACK_UNCHECKED;
}

static enum stack_ending follow_branches(struct perf_reader *reader,
                                         const struct perf_sample *sample)
{
    struct perf_rows user = chain_part(sample->chain, PERF_CONTEXT_USER);
    if (user.count)
        vector_push(&reader->addresses, user.words[0]);
    for (struct cursor in = sample->branches; cursor_left(&in);
         cursor_bytes(&in, BRANCH_REST_BYTES))
        vector_push(&reader->addresses, cursor_u64(&in));
    return STACK_UNCHECKED;
}

// Fills in the addresses of user code, leaf first.
static enum stack_ending find_user_stack(struct perf_reader *reader, const struct perf_event *event,
                                         const struct perf_sample *sample, bool in_user)
{
    struct process *process = reader->task->process;
    reader->addresses.count = 0;
    if (event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)
        return follow_branches(reader, sample);
    if (!sample->stack.size && !sample->chain.count && !sample->abi) {
        reader->tally.without_chain += !(event->layout.sample_type & PERF_SAMPLE_CALLCHAIN);
        return STACK_UNCHECKED;
    }
    if (!(event->layout.sample_type & PERF_SAMPLE_STACK_USER) ||
        chain_part(sample->chain, PERF_CONTEXT_USER).count)
        return follow_chain(reader, event, sample, in_user);
    if (!sample->abi)
        return STACK_WHOLE; // a kernel thread
    if (!reader->is_native || sample->abi != PERF_SAMPLE_REGS_ABI_64) {
        reader->tally.foreign_dumps++;
        return STACK_CUT_NO_RULE;
    }
    // In an exec or an exit, the saved registers are those of a program that no longer exists.
    bool mapped = address_space_find(&process->space, sample->registers.values[REGISTER_PC]);
    process->in_exec &= !in_user && (!mapped || !sample->stack.size);
    if (!in_user && process->in_exec)
        return STACK_WHOLE;
    return unwind(reader, sample);
}

struct error *perf_build_stack(struct perf_reader *reader, const struct task *task,
                               const struct perf_event *event, const struct perf_record *record,
                               struct sample_event *result)
{
    const struct perf_sample *sample = &record->sample;
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    bool in_user = mode == PERF_RECORD_MISC_USER;
    bool has_ip = event->layout.sample_type & PERF_SAMPLE_IP;
    reader->task = task;
    enum stack_ending ending = find_user_stack(reader, event, sample, in_user);

    // With precise events the sampled instruction is not where the chain was taken. It is the leaf.
    u32_vector *frames = &reader->frames;
    frames->count = 0;
    if (has_ip && mode == PERF_RECORD_MISC_KERNEL)
        vector_push(frames, perf_kernel_frame(reader, sample->ip));
    else if (has_ip && in_user)
        vector_push(frames, perf_user_frame(reader, task->process, sample->ip));
    else if (has_ip)
        vector_push(frames, import_function(reader->import, FRAME_NAMED, NULL, FRAME_NAME_UNKNOWN));
    struct perf_rows kernel = chain_part(sample->chain, PERF_CONTEXT_KERNEL);
    if (mode == PERF_RECORD_MISC_KERNEL && sample->chain.count &&
        sample->chain.words[0] < PERF_CONTEXT_MAX)
        kernel = chain_part(sample->chain, sample->chain.words[0]);
    bool kernel_has_leaf = has_ip && mode == PERF_RECORD_MISC_KERNEL && sample->kernel_count;
    for (size_t i = kernel_has_leaf; i < kernel.count && !(has_ip && in_user); i++)
        vector_push(frames, perf_kernel_frame(reader, kernel.words[i] - (frames->count > 0)));
    for (size_t i = has_ip && in_user; i < reader->addresses.count; i++)
        vector_push(frames, perf_user_frame(reader, task->process, reader->addresses.items[i]));
    if (ending == STACK_CUT_DEPTH || ending == STACK_CUT_NO_RULE)
        vector_push(frames, catalog_intern_marker(reader->import->catalog, FRAME_NAME_CUT));
    frames_reverse(frames);
    TRY(import_stack(reader->import, frames, result));
    result->ending = ending;
    return NULL;
}

static char *list_files(const string_list *files)
{
    struct buffer text = {0};
    for (size_t i = 0; i < min_u64(files->count, FILES_IN_A_NOTE); i++)
        buffer_format(&text, "%s%s", i ? ", " : "", files->items[i]);
    if (files->count > FILES_IN_A_NOTE)
        buffer_format(&text, " and %zu more", files->count - FILES_IN_A_NOTE);
    return buffer_text(&text);
}

void perf_note_stacks(struct perf_reader *reader)
{
    struct import *import = reader->import;
    const struct stack_tally *tally = &reader->tally;
    uint64_t samples = 0;
    VECTOR_EACH(event, &reader->events)
        samples += event->samples;
    if (tally->without_chain)
        import_note(import,
                    "%s have no call stacks, so totals leave out callees. Record with `perf record "
                    "--call-graph dwarf`, or with sonde.",
                    tally->without_chain < samples ? "Some samples" : "The samples");
    if (tally->from_frame_pointers && !simpleperf_fact(reader, "simpleperf_version"))
        import_note(import, "These stacks were taken by frame pointers. In code that was built "
                            "without them, callers are missing or wrong.");
    if (tally->foreign_dumps)
        import_note(import, "Stack dumps of 32-bit programs, or from another kind of CPU, are not "
                            "unwound. Import the file on the kind that recorded it.");
    if (tally->short_dumps * 100 >= samples && samples)
        import_note(import,
                    "%s stacks are deeper than the dump that perf kept. Record with "
                    "--call-graph dwarf,65528, or with sonde.",
                    count_text(tally->short_dumps).text);
    SCOPED(memory) char *missing = list_files(&reader->missing);
    if (*missing)
        import_note(import,
                    "Stacks could not be unwound through %s: the files that ran are not "
                    "here. Give their folder with --symfs or --symbols.",
                    missing);
    SCOPED(memory) char *unidentified = list_files(&reader->unidentified);
    if (*unidentified)
        import_note(import,
                    "The file has no build id for %s. Only a copy under --symfs can name "
                    "them, and it cannot be checked.",
                    unidentified);
}

void perf_stacks_cleanup(struct perf_reader *reader)
{
    if (reader->guesser)
        guesser_destroy(reader->guesser);
    free(reader->walker.cache);
    vector_free(&reader->addresses);
    vector_free(&reader->frames);
}
