// What goroutines and threads wait for. The functions on a goroutine's stack say what kind of wait
// it is. Go keeps no record of who holds a lock, or of who could use a channel, so none is named.
//
// Limits: a million goroutines, 1,024 frames of each, and 64 cases of a select.
#include <inttypes.h>

#include "base/text.h"
#include "runtimes/go/goroutine.h"
#include "runtimes/go/variables.h"

enum {
    MAX_GOROUTINES = 1 << 20,
    MAX_FRAMES = 1024,
    MAX_CASES = 64,
    MAX_LOCK_NAMES = 256,     // that are looked for among the symbols
    WAITER_SEARCH_WORDS = 32, // the innermost frames of a wait for a lock
    THREAD_STACK_BYTES = 16 << 10,
};

enum subject {
    SUBJECT_NONE,
    SUBJECT_LOCK,
    SUBJECT_CHANNEL,
    SUBJECT_CHANNELS,
};

// The innermost of these functions on a stack tells the wait.
static const struct wait_rule {
    const char *function;
    enum wait_kind kind;
    const char *text; // the subject follows it
    enum subject subject;
    uint8_t semaphore_offset; // in the lock
    bool is_idle;
} rules[] = {
    {"sync.(*Mutex).Lock", WAIT_LOCK, "mutex", SUBJECT_LOCK, 4},
    {"sync.(*RWMutex).Lock", WAIT_LOCK, "the readers of read-write lock", SUBJECT_LOCK, 8},
    {"sync.(*RWMutex).RLock", WAIT_LOCK, "the writer of read-write lock", SUBJECT_LOCK, 12},
    {"sync.(*WaitGroup).Wait", WAIT_WAKE_UP, "a wait group"},
    {"sync.(*Cond).Wait", WAIT_WAKE_UP, "a condition variable"},
    {"runtime.chansend", WAIT_WAKE_UP, "a receiver on", SUBJECT_CHANNEL},
    {"runtime.chanrecv", WAIT_WAKE_UP, "a value from", SUBJECT_CHANNEL},
    {"runtime.selectgo", WAIT_WAKE_UP, "a select on", SUBJECT_CHANNELS},
    {"runtime.block", WAIT_SLEEP, "nothing, in an empty select", .is_idle = true},
    {"runtime.coroswitch", WAIT_OTHER, "its turn as an iterator", .is_idle = true},
    {"time.Sleep", WAIT_SLEEP, "a timer"},
    {"internal/poll.(*FD).Accept", WAIT_IO, "a connection", .is_idle = true},
    {"internal/poll.(*pollDesc).waitWrite", WAIT_IO, "a socket or pipe to take data"},
    {"internal/poll.(*FD).Read", WAIT_IO, "data from a socket or pipe"},
};
static const struct wait_rule other_input = {"", WAIT_IO, "a socket or pipe"};
static const struct wait_rule other_wait = {"", WAIT_OTHER, "the Go runtime"};

// What a stack says.
struct reading {
    const struct wait_rule *rule;
    bool has_own_code; // of the program, and not of Go's library
};

struct listing {
    struct runtime *runtime;
    const struct go_layout *layout;
    struct map readings;   // by a hash of the stack
    struct map lock_names; // by address
    struct map cargoes;    // by half a channel's address
};

static struct reading read_stack(struct runtime *runtime, const struct walk_trace *trace)
{
    struct go_table *table = go_code_table(go_reader_code(runtime));
    struct reading reading = {0};
    const struct wait_rule *otherwise = &other_wait;
    for (size_t i = 0; i < trace->count && !reading.has_own_code; i++) {
        struct location_text calls[MAX_FRAME_LOCATIONS];
        size_t count = trace->addresses[i] & WORD_TAG_MASK
                           ? 0
                           : go_table_locate(table, trace->addresses[i] - runtime->bias, calls);
        for (size_t call = 0; call < count; call++) {
            for (size_t rule = 0; rule < COUNT_OF(rules) && !reading.rule; rule++)
                reading.rule =
                    text_equals(calls[call].symbol, rules[rule].function) ? &rules[rule] : NULL;
            if (text_equals(calls[call].symbol, "runtime.netpollblock"))
                otherwise = &other_input;
            reading.has_own_code |= !go_name_is_of_library(calls[call].symbol);
        }
    }
    reading.rule = reading.rule ?: otherwise;
    return reading;
}

static const struct reading *reading_of(struct listing *listing, const struct walk_trace *trace)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < trace->count; i++)
        hash = hash_u64(hash + trace->addresses[i]);
    union map_value *known = map_put(&listing->readings, hash >> 1);
    if (!known->pointer) {
        struct reading reading = read_stack(listing->runtime, trace);
        known->pointer = memory_copy(&reading, sizeof reading);
    }
    return known->pointer;
}

// Only the goroutine's stack leads to its place in a semaphore's queue. No other place has both
// the goroutine and something to wait for. Gives 0 if none is found.
static uint64_t find_semaphore(const struct listing *listing, const struct goroutine *goroutine)
{
    const struct target_memory *memory = &listing->runtime->memory;
    const uint16_t *at = listing->layout->offsets;
    uint64_t words[WAITER_SEARCH_WORDS];
    size_t size = min_u64(sizeof words, goroutine->stack_end - goroutine->sp);
    size_t count = memory->read(memory, goroutine->sp, words, size) / sizeof *words;
    for (size_t i = 0; i < count; i++) {
        bool is_waiter =
            words[i] > UINT32_MAX && words[i] % sizeof *words == 0 &&
            words[i] - goroutine->stack_start > goroutine->stack_end - goroutine->stack_start &&
            target_word(memory, words[i] + at[GO_WAITER_TASK]) == goroutine->address;
        uint64_t semaphore = is_waiter ? target_word(memory, words[i] + at[GO_WAITER_ITEM]) : 0;
        if (semaphore)
            return semaphore;
    }
    return 0;
}

static void describe_lock(struct listing *listing, const struct goroutine *goroutine,
                          const struct wait_rule *rule, struct buffer *text)
{
    uint64_t address = excess_u64(find_semaphore(listing, goroutine), rule->semaphore_offset);
    if (!address) {
        buffer_append_text(text, " at an unknown address");
    } else if (listing->lock_names.count < MAX_LOCK_NAMES ||
               map_find(&listing->lock_names, address)) {
        union map_value *name = map_put(&listing->lock_names, address);
        struct buffer found = {0};
        if (!name->pointer) {
            go_append_variable(listing->runtime, address, &found);
            name->pointer = buffer_text(&found);
        }
        buffer_format(text, " %s", (const char *)name->pointer);
    } else {
        buffer_format(text, " 0x%" PRIx64, address);
    }
    buffer_append_text(text, " (Go does not record who holds it)");
}

enum cargo {
    CARGO_NOT_SEEN,
    CARGO_OF_OTHER_KIND,
    CARGO_OF_TIMES,
    CARGO_OF_SIGNALS,
};

static enum cargo cargo_of(struct listing *listing, uint64_t channel)
{
    struct runtime *runtime = listing->runtime;
    const struct target_memory *memory = &runtime->memory;
    const struct go_table *table = go_code_table(go_reader_code(runtime));
    union map_value *known = map_put(&listing->cargoes, channel >> 1);
    if (!known->number) {
        uint64_t type =
            target_word(memory, channel + listing->layout->offsets[GO_CHANNEL_ITEM_TYPE]);
        known->number = go_type_is(table, memory, runtime->bias, type, "time.Time") ? CARGO_OF_TIMES
                        : go_type_is(table, memory, runtime->bias, type, "os.Signal")
                            ? CARGO_OF_SIGNALS
                            : CARGO_OF_OTHER_KIND;
    }
    return (enum cargo)known->number;
}

// The runtime itself sends on the channels of timers and of signals.
static void describe_channels(struct listing *listing, const struct goroutine *goroutine,
                              const struct wait_rule *rule, struct runtime_wait *wait)
{
    const struct target_memory *memory = &listing->runtime->memory;
    const uint16_t *at = listing->layout->offsets;
    bool may_receive = !text_equals(rule->function, "runtime.chansend");
    uint64_t channel = 0;
    size_t count = 0;
    bool has_signal = false;
    for (uint64_t waiter = goroutine->waiter; waiter && count < MAX_CASES; count++) {
        channel = target_word(memory, waiter + at[GO_WAITER_CHANNEL]);
        wait->has_timeout |= may_receive && cargo_of(listing, channel) == CARGO_OF_TIMES;
        has_signal |= may_receive && cargo_of(listing, channel) == CARGO_OF_SIGNALS;
        waiter = target_word(memory, waiter + at[GO_WAITER_NEXT]);
    }
    wait->closed = !has_signal && !wait->has_timeout;
    wait->is_idle |= has_signal;
    wait->listens = !wait->closed;
    if (count == 1 && !wait->closed) {
        wait->kind = WAIT_SLEEP;
        wait->text.count = 0;
        wait->has_timeout = false;
        buffer_append_text(&wait->text, has_signal ? "a signal" : "a timer");
    } else if (!count) {
        buffer_append_text(&wait->text, " a nil channel, which is for ever");
    } else if (count == 1) {
        buffer_format(&wait->text, " channel 0x%" PRIx64, channel);
    } else {
        buffer_format(&wait->text, " %s%zu channels%s", count == MAX_CASES ? "at least " : "",
                      count, has_signal ? ", one of them for signals" : "");
    }
}

static void describe(struct listing *listing, const struct goroutine *goroutine,
                     const struct walk_trace *trace, struct runtime_wait *wait)
{
    const struct reading *reading = reading_of(listing, trace);
    const struct wait_rule *rule = reading->rule;
    wait->kind = rule->kind;
    wait->closed = rule->kind == WAIT_LOCK || rule->kind == WAIT_WAKE_UP;
    wait->is_idle = rule->is_idle || (!reading->has_own_code && rule->kind != WAIT_LOCK);
    wait->listens = rule->kind == WAIT_IO || (rule->kind == WAIT_SLEEP && !rule->is_idle);
    buffer_append_text(&wait->text, rule->text);
    if (rule->subject == SUBJECT_LOCK)
        describe_lock(listing, goroutine, rule, &wait->text);
    else if (rule->subject != SUBJECT_NONE)
        describe_channels(listing, goroutine, rule, wait);
    wait->closed &= !wait->is_idle;
}

// One that runs, or is in a system call, is on a thread, and is shown with that.
static void list_goroutine(struct listing *listing, uint64_t address, struct task_visitor visitor)
{
    struct runtime *runtime = listing->runtime;
    struct goroutine goroutine;
    if (!goroutine_read(runtime, address, &goroutine) || goroutine.status != GOROUTINE_WAITING)
        return;
    uint64_t words[MAX_FRAMES];
    struct walk_trace trace = {words, 0, MAX_FRAMES};
    struct runtime_task task = {.noun = "goroutine", .id = goroutine.id, .trace = &trace};
    task.ending = goroutine_walk(runtime, &goroutine, &trace);
    // The collector counts a goroutine as waiting while that works for it.
    if (!trace.count || !text_equals(go_reader_place(runtime, *words).name, "runtime.gopark"))
        return;
    if (goroutine.id != 1 && go_reader_place(runtime, goroutine.started_at - 1).is_go)
        task.started_at = goroutine.started_at - 1;
    describe(listing, &goroutine, &trace, &task.wait);

    // It may have run meanwhile, and have come back to wait at the same depth.
    uint64_t words_again[MAX_FRAMES];
    struct walk_trace again = {words_again, 0, MAX_FRAMES};
    goroutine_walk(runtime, &goroutine, &again);
    if (again.count == trace.count &&
        memcmp(words, words_again, trace.count * sizeof *words) == 0 &&
        goroutine_is_unchanged(runtime, &goroutine))
        visitor.visit(visitor.context, &task);
    runtime_wait_cleanup(&task.wait);
}

static bool is_list_of_goroutines(struct runtime *runtime, struct go_slice slice)
{
    return goroutine_read(runtime, target_word(&runtime->memory, slice.items),
                          &(struct goroutine){0});
}

static void free_values(struct map *map)
{
    MAP_EACH(entry, map)
        free(entry->value.pointer);
    map_cleanup(map);
}

void go_list_goroutines(struct runtime *runtime, struct task_visitor visitor)
{
    struct listing listing = {runtime, go_reader_layout(runtime)};
    SCOPED(vector) u64_vector addresses = {0};
    uint64_t list = listing.layout ? go_find_slice(runtime, is_list_of_goroutines) : 0;
    uint64_t count = go_read_slice(runtime, list, MAX_GOROUTINES, &addresses);
    if (!count && go_reader_code(runtime))
        runtime_note(runtime, "The goroutines of process %d could not be read.",
                     runtime->memory.pid);
    if (count > MAX_GOROUTINES)
        runtime_note(runtime, "Only the first %d goroutines of process %d are listed.",
                     MAX_GOROUTINES, runtime->memory.pid);
    VECTOR_EACH(address, &addresses)
        list_goroutine(&listing, *address, visitor);
    if (count)
        go_list_timers(runtime, visitor);
    free_values(&listing.readings);
    free_values(&listing.lock_names);
    map_cleanup(&listing.cargoes);
}

// A thread that has no goroutine is parked, or watches the others, the timers and the network.
// The runtime also keeps a thread for the goroutine that waits for signals.
bool go_explain_wait(struct runtime *runtime, const uint64_t *call, struct runtime_wait *wait)
{
    if (!go_reader_code(runtime))
        return false;
    uint64_t words[MAX_FRAMES];
    struct walk_trace trace = {words, 0, MAX_FRAMES};
    struct frame_state frame = {.interrupted = true};
    register_set(&frame.registers, REGISTER_SP, call[CALL_SP]);
    register_set(&frame.registers, REGISTER_PC, call[CALL_PC]);
    if (go_walk_live(runtime, frame, THREAD_STACK_BYTES, &trace) != STACK_WHOLE)
        return false;
    bool is_idle =
        !text_equals(go_reader_place(runtime, words[trace.count - 1]).name, "runtime.goexit");
    for (size_t i = 0; i < trace.count; i++)
        is_idle |= text_equals(go_reader_place(runtime, words[i]).name, "runtime.notetsleepg");
    if (!is_idle)
        return false;
    wait->kind = WAIT_WAKE_UP;
    wait->is_idle = true;
    buffer_append_text(&wait->text, "work from the Go runtime");
    return true;
}
