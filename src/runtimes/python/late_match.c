// Chooses, from the stacks that late readings have found, the one that a sample was in: see late.h.
//
// The sample has the interpreter's instruction pointer, and its frame's address, somewhere in the
// registers and the C frame of the evaluating function. The two must agree with a frame that was
// read.
#include "base/clock.h"
#include "runtimes/python/history.h"
#include "runtimes/python/instruction_pointers.h"

enum {
    REST_FACTOR =
        4, // the main thread's own readings take at most one part of its time in this many
    MAX_PLACES_TRIED = 4096,
    MAX_FRAME_WORDS = 256,
    // How far the instruction pointer may be past the instruction that a frame says it is at. From
    // 3.11, caches follow an instruction.
    MAX_ADVANCE_BYTES = 20,
    MAX_OLD_ADVANCE_BYTES = 6,
};

// Why a place that has the sample's frame and code is believed, the weakest reason first.
enum grounds {
    NO_GROUNDS,
    SAME_FUNCTION, // at another line, which is then reported; for the interpreter alone
    STILL_THERE,   // the latest reading has it, at another line
    SAME_LINE,
    SAME_LINE_AND_PATH, // and the latest reading has the same callers
};

struct choice {
    enum grounds grounds;
    struct python_place *place;
    int64_t offset;
};

struct matching {
    struct python *python;
    struct python_history *history;
    const struct runtime_walk *walk;
    struct python_place *fresh; // the leaf of a reading of this thread since the sample, or NULL
    size_t evaluation;          // the index of the native frame that ran the innermost Python one
    bool is_alone;              // nothing inside that is native code, or the kernel
    uint64_t instruction;       // the pointer that is being tried
    struct choice best;
};

static bool is_in_range(const struct matching *matching, struct address_range range, size_t index)
{
    return address_range_has(range, (matching->walk->trace->addresses[index] & ~WORD_IS_HIDDEN) -
                                        matching->python->runtime.bias);
}

// Others are known only by the size of their frames.
static bool is_surely_evaluation(const struct matching *matching, size_t index)
{
    const struct python_build *build = matching->python->runtime.file;
    return is_in_range(matching, build->evaluation[0], index) ||
           is_in_range(matching, build->evaluation[1], index);
}

static bool is_at(const struct matching *matching, const struct python_place *place,
                  uint64_t pointer)
{
    return pointer - place->bytecode.start - (uint64_t)place->item.offset <=
           (matching->python->layout.minor < 11 ? MAX_OLD_ADVANCE_BYTES : MAX_ADVANCE_BYTES);
}

static bool is_cut(const struct runtime_walk *walk)
{
    return walk->ending == STACK_CUT_DEPTH || walk->ending == STACK_CUT_NO_RULE;
}

// Whether an evaluation that has called out is at the place's instruction. Its registers have been
// saved between its own frame and that of the evaluation inside it, or else are still the leaf's.
static bool rests_at(const struct matching *matching, const struct python_place *place,
                     size_t inner, size_t outer)
{
    const struct runtime_walk *walk = matching->walk;
    for (uint64_t at = walk->trace->stack_pointers[inner], word;
         at < walk->trace->stack_pointers[outer + 1]; at += sizeof word) {
        if (!stack_read(walk->copy, at, &word) || is_at(matching, place, word))
            return true;
    }
    for (unsigned number = 0; !inner && number < REGISTER_COUNT; number++) {
        if (is_at(matching, place, walk->registers->values[number]))
            return true;
    }
    return false;
}

// The frames from `top` to the next entry are one evaluation's. Returns the last of those items.
static const struct python_place *end_of_evaluation(const struct matching *matching,
                                                    const struct python_place *top)
{
    while (matching->python->layout.minor > 9 && top->item.code && top->caller)
        top = python_place(matching->history, top->caller);
    return top;
}

// Whether the place and its callers account for each evaluation in the native stack.
static bool fits(const struct matching *matching, const struct python_place *top)
{
    const struct walk_trace *trace = matching->walk->trace;
    const uint64_t *starts = trace->stack_pointers;
    size_t inner = matching->evaluation;
    for (size_t at = inner; at + 1 < trace->count;
         at = python_next_evaluation(matching->python, trace, at + 1)) {
        const struct python_place *end = top ? end_of_evaluation(matching, top) : NULL;
        bool is_its_own = end &&
                          (end->item.code || (end->item.address >= starts[at] &&
                                              end->item.address < starts[at + 1])) &&
                          (at == matching->evaluation || rests_at(matching, top, inner, at));
        if (!is_its_own && (at == matching->evaluation || is_surely_evaluation(matching, at)))
            return false;
        if (!is_its_own)
            continue;
        inner = at;
        top = python_place(matching->history, end->caller);
        while (top && !top->item.code)
            top = python_place(matching->history, top->caller);
    }
    return !top || is_cut(matching->walk);
}

static frame_token token_at(const struct matching *matching, const struct python_place *place,
                            int64_t offset)
{
    struct python_item item = place->item;
    frame_token token = 0;
    item.offset = offset;
    return python_token(matching->python, &item, &token) ? token : 0;
}

// `fresh` is the latest reading's frame at the same address, or NULL.
static struct choice judge(const struct matching *matching, struct python_place *place,
                           const struct python_place *fresh)
{
    if (!python_points_into(matching->instruction, place->bytecode) ||
        python_place_may_be_displaced(matching->python, place))
        return (struct choice){NO_GROUNDS};
    // The pointer moves on as soon as an instruction has begun.
    int64_t next = (int64_t)(matching->instruction - place->bytecode.start);
    int64_t offset = next - PYTHON_INSTRUCTION_BYTES;
    frame_token token = token_at(matching, place, offset);
    if (token == place->token || next == place->item.offset) {
        bool has_path =
            fresh && fresh->caller == place->caller && fresh->item.identity == place->item.identity;
        return (struct choice){has_path ? SAME_LINE_AND_PATH : SAME_LINE, place,
                               place->item.offset};
    }
    // Between two instructions, it may have jumped to the first of a line.
    bool is_certain = matching->evaluation || token == token_at(matching, place, next);
    if (place == fresh && is_certain)
        return (struct choice){STILL_THERE, place, offset};
    return (struct choice){matching->is_alone ? SAME_FUNCTION : NO_GROUNDS, place,
                           place->item.offset};
}

static bool is_better(struct choice choice, struct choice best)
{
    return choice.grounds > best.grounds || (choice.grounds && choice.grounds == best.grounds &&
                                             choice.place->last_reading > best.place->last_reading);
}

static void try_frame_at(struct matching *matching, uint64_t address)
{
    const struct python_history *history = matching->history;
    const union map_value *newest =
        address == UINT64_MAX ? NULL : map_find(&history->by_address, address);
    if (!newest)
        return;
    const struct python_place *fresh = matching->fresh;
    while (fresh && fresh->item.address != address)
        fresh = python_place(history, fresh->caller);
    struct python_place *place = python_place(history, (uint32_t)newest->number);
    for (int tried = 0;
         place && tried < MAX_PLACES_TRIED && matching->best.grounds != SAME_LINE_AND_PATH;
         tried++, place = python_place(history, place->older)) {
        struct choice choice = judge(matching, place, fresh);
        if (is_better(choice, matching->best) &&
            (choice.grounds == SAME_LINE_AND_PATH || !python_place_is_past(history, place)) &&
            fits(matching, place))
            matching->best = choice;
    }
}

// The frame's address is in a register, or else anywhere in the C frame.
static void try_frames(struct matching *matching, const struct registers *registers)
{
    for (uint64_t left = registers->known & CALLEE_SAVED_REGISTERS; left; left &= left - 1)
        try_frame_at(matching, registers->values[__builtin_ctzll(left)]);
    const uint64_t *starts = matching->walk->trace->stack_pointers + matching->evaluation;
    uint64_t end = min_u64(starts[1], starts[0] + MAX_FRAME_WORDS * sizeof(uint64_t));
    for (uint64_t at = starts[0], word;
         !matching->best.grounds && at < end && stack_read(matching->walk->copy, at, &word);
         at += sizeof word)
        try_frame_at(matching, word);
}

// Takes the evaluation at that index for the innermost.
static void start_at(struct matching *matching, size_t index)
{
    const struct python_build *build = matching->python->runtime.file;
    matching->evaluation = index;
    matching->is_alone = !matching->walk->in_kernel;
    for (size_t i = 0; i < index; i++)
        matching->is_alone &= is_in_range(matching, build->code, i);
}

// Sets `best` by what the evaluation at that index was doing.
static void match_evaluation(struct matching *matching, size_t index)
{
    const struct runtime_walk *walk = matching->walk;
    const uint64_t *starts = walk->trace->stack_pointers;
    start_at(matching, index);
    struct frame_state frame = {*walk->registers, .interrupted = true};
    if (index + 1 >= walk->trace->count ||
        !walker_step_exactly(walk->walker, walk->copy, &frame, index) ||
        frame.registers.values[REGISTER_SP] != starts[index])
        return;
    struct python_pointers pointers;
    python_list_pointers(&matching->history->call_sites, &matching->python->runtime, walk, index,
                         &frame.registers, &pointers);
    for (size_t i = 0; i < pointers.trusted_count && !matching->best.grounds; i++) {
        matching->instruction = pointers.items[i].value;
        try_frames(matching, &frame.registers);
    }
    if (matching->best.grounds && python_place_is_alive(matching->python, matching->best.place,
                                                        matching->python->runtime.time_ns))
        python_vote_for_pointers(&pointers, matching->best.place->bytecode);
    else
        matching->best = (struct choice){NO_GROUNDS};
}

// The thread may have gone on into other evaluations, which are left off.
static void take_fresh_reading(struct matching *matching)
{
    const struct python_history *history = matching->history;
    if (history->latest.time_ns > matching->python->runtime.time_ns + PYTHON_FAIR_LATENESS_NS ||
        !matching->is_alone || matching->evaluation + 1 >= matching->walk->trace->count)
        return;
    struct python_place *place = matching->fresh;
    while (place && !(place->item.code && fits(matching, place)))
        place = python_place(history, end_of_evaluation(matching, place)->caller);
    // Before 3.11 an evaluation has one frame, so one that fits has lost nothing.
    bool is_only_a_caller = place == matching->fresh && matching->python->layout.minor >= 11 &&
                            history->latest.flags & PYTHON_READING_LACKS_LEAF;
    if (place && !is_only_a_caller)
        matching->best = (struct choice){SAME_FUNCTION, place, place->item.offset};
}

// Takes the fresh reading if the sample's stack shows that its innermost frame had made that call.
static void confirm_fresh_reading(struct matching *matching)
{
    struct python_place *fresh = matching->fresh;
    const struct python_item *entry = &end_of_evaluation(matching, fresh)->item;
    struct python_pointers pointers;
    python_search_pointers(&matching->history->call_sites, &matching->python->runtime,
                           matching->walk, entry->code ? 0 : entry->address, fresh->bytecode,
                           &pointers);
    for (size_t i = 0; i < pointers.count; i++) {
        if (is_at(matching, fresh, pointers.items[i].value))
            matching->best = (struct choice){SAME_LINE_AND_PATH, fresh, fresh->item.offset};
    }
}

static bool has_fresh_reading(const struct python *python)
{
    return python->history->latest.tid == (uint32_t)python->runtime.memory.tid &&
           python->history->latest.time_ns >= python->runtime.time_ns;
}

static void read_now(struct python *python)
{
    uint64_t start_ns = clock_now_ns();
    if (has_fresh_reading(python) || start_ns < python->history->rests_until_ns)
        return;
    SCOPED(buffer) struct buffer reading = {0};
    python_read_late(python, &reading);
    // A longer time was spent waiting for a CPU.
    python->history->rests_until_ns =
        start_ns + REST_FACTOR * min_u64(clock_now_ns() - start_ns, MICROSECONDS(250));
    python_history_add(python, cursor_over(reading.items, reading.count));
}

static void list_choice(const struct matching *matching, struct python_reading *reading)
{
    bool is_fresh_leaf = matching->best.place == matching->fresh && matching->evaluation;
    reading->flags = PYTHON_READING_IS_LATE |
                     (is_fresh_leaf ? matching->history->latest.flags &
                                          (PYTHON_READING_COLLECTS | PYTHON_READING_HOLDS_GIL)
                                    : 0);
    reading->items.count = 0;
    for (const struct python_place *place = matching->best.place; place;
         place = python_place(matching->history, place->caller))
        vector_push(&reading->items, place->item);
    reading->items.items[0].offset = matching->best.offset;
}

void python_weave_late(struct python *python, struct cursor reading, struct runtime_walk *walk)
{
    size_t index = python_next_evaluation(python, walk->trace, 0);
    if (!walk->walker || (index == walk->trace->count && !is_cut(walk))) {
        python_weave(python, NULL, walk);
        return;
    }
    python->runtime.time_ns = python->runtime.time_ns ?: clock_now_ns();
    python->history = python->history ?: NEW(struct python_history);
    if (cursor_left(&reading))
        python_history_add(python, reading);
    else
        read_now(python);
    struct matching matching = {python, python->history, walk};
    if (has_fresh_reading(python))
        matching.fresh = python_place(python->history, python->history->latest.leaf);
    match_evaluation(&matching, index);
    if (!matching.best.grounds)
        take_fresh_reading(&matching);
    if (!matching.best.grounds && matching.fresh && index &&
        !python_place_may_be_displaced(python, matching.fresh) &&
        (index == walk->trace->count || fits(&matching, matching.fresh)))
        confirm_fresh_reading(&matching);
    if (matching.best.grounds)
        list_choice(&matching, &python->reading);
    python_weave(python, matching.best.grounds ? &python->reading : NULL, walk);
}
