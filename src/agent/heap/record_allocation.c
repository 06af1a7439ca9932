#include "agent/heap/record_allocation.h"

#include <string.h>

#include "agent/heap/python_process.h"
#include "agent/heap/python_stacks.h"
#include "agent/ring.h"
#include "model/core_events.h"

enum {
    DENSE_STAMP_UNITS = 20000, // some microseconds
    STAMP_USES = 15,
    LOG_BITS = 16,
    PREFETCH_WORDS = 64,
    SPARE_FINDER_TRIES = 1 << 14,
};

_Thread_local struct heap_thread heap_thread __attribute__((tls_model("initial-exec")));
static const _Atomic uint64_t closed_gate;
const _Atomic uint64_t *recording_gate = &closed_gate;
static bool is_hooked;
// Threads that the program's limits leave no finder of their own take turns with the spare one.
static _Atomic bool spare_finder_is_taken;
static const struct heap_thread *spare_finder_user; // the last

static void open_gate(void)
{
    recording_gate = is_hooked ? &closed_gate : &link_control->state;
    heap_thread.state = 0;
    spare_finder_is_taken = false;
}

static void leave_parent(void)
{
    open_gate();
    python_process_leave_parent();
}

const struct link_settings link_settings = {
    .kind = HEAP_AGENT_KIND,
    .variable = HEAP_AGENT_VARIABLE,
    .ring_bytes = MIB(1),
    .small_ring_bytes = KIB(8),
    .mailbox_bytes = sizeof(struct heap_filter),
    .waits = true,
    .patience_ns = SECONDS(2),
    .forked = leave_parent,
};

void recording_open(bool through_hooks)
{
    is_hooked = through_hooks;
    link_open();
    open_gate();
}

// -ln(fraction / 2^32), times 2^24, for a fraction other than 0. Floating point would change the
// program's exception flags, or raise its SIGFPE.
static uint64_t negative_log(uint32_t fraction)
{
    const uint64_t ln_2 = 2977044472; // times 2^32
    unsigned zeros = (unsigned)__builtin_clz(fraction);
    uint64_t mantissa = (uint64_t)fraction << zeros; // from 1 to 2, times 2^31
    uint64_t log2 = 0;
    // Squaring doubles the logarithm, which moves its next bit in front of the point.
    for (int bit = 0; bit < LOG_BITS; bit++) {
        mantissa = mantissa * mantissa >> 31;
        log2 = log2 << 1 | mantissa >> 32;
        mantissa >>= mantissa >> 32;
    }
    return (((uint64_t)(zeros + 1) << 24) - (log2 << (24 - LOG_BITS))) * ln_2 >> 32;
}

// The gaps between samples are exponential, so every byte is as likely to be one, whatever came
// before: a block is sampled with probability 1 - exp(-size / interval).
static void draw_countdown(void)
{
    // SplitMix64.
    uint64_t bits = heap_thread.random += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    uint64_t gap = negative_log((uint32_t)((bits ^ bits >> 31) >> 32) | 1);
    heap_thread.countdown = heap_thread.countdown_at_sample =
        (uint64_t)((unsigned __int128)gap * heap_thread.interval_bytes >> 24) + 1;
}

// Reading the counter is a quarter of the cost of a record. A lone thread's records are in order
// without it, so while they come thick and fast, several share a stamp.
static inline uint64_t next_stamp(bool is_in_order)
{
    if (atomic_load_explicit(&ring_claim_count, memory_order_relaxed) > 1)
        return is_in_order ? link_stamp_in_order() : link_stamp();
    if (LIKELY(heap_thread.stamp_uses)) {
        heap_thread.stamp_uses--;
        return heap_thread.stamp;
    }
    uint64_t stamp = link_stamp();
    if (stamp - heap_thread.stamp < DENSE_STAMP_UNITS &&
        !link_control->settings[HEAP_SETTING_PRECISE_TIMES])
        heap_thread.stamp_uses = STAMP_USES;
    return heap_thread.stamp = stamp;
}

// A thread that the recorder ignores goes back to the cost of a dormant one.
static void note_refusal(void)
{
    if (ring_is_ignored())
        heap_thread.state = 0;
}

__attribute__((always_inline)) static inline bool
write_words(enum heap_tag tag, uint64_t value, size_t count, uint64_t first, uint64_t second)
{
    struct wire_record *record = ring_reserve(2);
    if (!record) {
        note_refusal();
        return false;
    }
    record->stamp = next_stamp(false);
    record->words[0] = first;
    record->words[1] = second;
    ring_commit(record, tag, count, value);
    return true;
}

// A sanitizer's reports have no place for the frames of our wrappers.
static void look_for_python(uint64_t caller_pc)
{
    if (!is_hooked)
        python_process_look(caller_pc);
}

__attribute__((noinline)) static void adopt_state(uint64_t state)
{
    static const heap_filter_count never = 0;
    static const heap_filter_count always = 1;
    heap_thread = (struct heap_thread){
        .countdown = UINT64_MAX, .filter = &never, .finder = heap_thread.finder};
    const uint64_t *settings = link_control->settings;
    if (wire_is_on(state) && write_words(HEAP_GREETING, HEAP_WIRE_VERSION, 0, 0, 0) &&
        settings[HEAP_SETTING_VERSION] != HEAP_WIRE_VERSION) {
        heap_thread.state = state;
        return;
    }
    if (wire_is_on(state) && !ring_is_ignored()) {
        heap_thread.interval_bytes = settings[HEAP_SETTING_INTERVAL_BYTES];
        heap_thread.samples = heap_thread.interval_bytes ? link_mailbox() : NULL;
        heap_thread.filter = heap_thread.samples ? heap_thread.samples->counts : &always;
        heap_thread.filter_mask = heap_thread.samples ? SIZE_MAX : 0;
        heap_thread.random = link_stamp() ^ (uintptr_t)&heap_thread;
        heap_thread.countdown = 0;
        if (heap_thread.interval_bytes)
            draw_countdown();
    }
    atomic_signal_fence(memory_order_seq_cst);
    heap_thread.state = state;
    if (heap_thread.countdown != UINT64_MAX)
        look_for_python(0);
}

static inline bool is_recording(void)
{
    if (UNLIKELY(heap_thread.is_inside))
        return false;
    if (UNLIKELY(!ring_of_thread->slot))
        link_check_fork();
    uint64_t state = link_state();
    if (UNLIKELY(state != heap_thread.state || !heap_thread.filter))
        adopt_state(state);
    return heap_thread.countdown < BIT(62);
}

static uint32_t visit(void)
{
    return (uint32_t)(heap_thread.state >> 32);
}

bool recording_enter(size_t size)
{
    if (!is_recording())
        return false;
    if (heap_thread.interval_bytes) {
        if (size < heap_thread.countdown) {
            heap_thread.countdown -= size;
            return false;
        }
        draw_countdown();
    }
    return heap_thread.is_inside = true;
}

// The recorder opens the file while it is sure to be mapped.
__attribute__((noinline)) static bool announce(const struct loaded_code *code)
{
    if (!write_words(HEAP_CODE, 0, 2, code->start, code->end))
        return false;
    ring_await_recorder();
    code_mark_announced(code, visit());
    look_for_python(0);
    return code_is_announced(code, visit());
}

// A forked child's thread keeps the finder that it had in the parent.
static inline struct stack_finder *finder_of_ring(void)
{
    struct ring_writer *ring = ring_of_thread;
    if (UNLIKELY(!heap_thread.finder || heap_thread.finder != ring->kept) &&
        !heap_thread.has_no_finder) {
        heap_thread.finder = ring->kept = ring->kept ?: heap_thread.finder ?: stack_finder_create();
        heap_thread.has_no_finder = !heap_thread.finder;
        if (heap_thread.finder)
            stack_finder_forget(heap_thread.finder);
    }
    return heap_thread.finder;
}

// NULL if another thread holds it for long.
static struct stack_finder *take_spare_finder(void)
{
    for (int tries = SPARE_FINDER_TRIES;
         spare_finder_is_taken || atomic_exchange(&spare_finder_is_taken, true); tries--) {
        if (!tries) {
            heap_thread.has_used_spare_finder = false;
            return NULL;
        }
    }
    if (spare_finder_user != &heap_thread || !heap_thread.has_used_spare_finder)
        stack_finder_forget(stack_finder_spare());
    spare_finder_user = &heap_thread;
    heap_thread.has_used_spare_finder = true;
    return stack_finder_spare();
}

static inline void commit_block(struct wire_record *record, enum heap_tag tag, const void *address,
                                size_t size, size_t frame_count, uint64_t origin)
{
    record->stamp = next_stamp(true);
    record->words[0] = (uintptr_t)address;
    record->words[1] = size;
    // The recorder has read this line, so getting it back takes a while.
    __builtin_prefetch(record->words + PREFETCH_WORDS, 1);
    ring_commit(record, tag, 2 + frame_count, origin);
}

// Ends the thread's reservation. Returns the code that must be announced before the record is begun
// again, or NULL. Without a finder, the stack is cut after the caller.
static const struct loaded_code *finish_by_walking(struct stack_finder *finder, enum heap_tag tag,
                                                   enum heap_function function, const void *address,
                                                   size_t size, const struct caller *caller)
{
    uint64_t leaf = caller->pc - 1;
    struct found_stack walk = {{function, STACK_CUT_NO_RULE}, 1, &leaf};
    if (finder)
        walk = stack_finder_walk(finder, function, caller);
    if (walk.unannounced) {
        ring_cancel();
        return walk.unannounced;
    }
    size_t count = excess_u64(ring_fit(2 + walk.count), 2);
    if (count < walk.count)
        walk.origin = (struct heap_origin){function, STACK_CUT_DEPTH};
    struct wire_record *record = ring_enlarge(2 + count);
    // The finder's next stacks would refer to this one, which the recorder will not have.
    if (finder && (!record || count < walk.count))
        stack_finder_forget(finder);
    if (record) {
        memcpy(record->words + 2, walk.addresses, count * sizeof *walk.addresses);
        commit_block(record, tag, address, size, count, heap_origin_pack(walk.origin));
    }
    return NULL;
}

// For a stack that the thread's own finder does not know. False if the record has to be begun
// again.
__attribute__((noinline)) static bool finish_slowly(struct wire_record *record, enum heap_tag tag,
                                                    enum heap_function function,
                                                    const void *address, size_t size,
                                                    const struct caller *caller)
{
    struct stack_finder *spare = heap_thread.finder ? NULL : take_spare_finder();
    uint32_t number = spare ? stack_finder_recall(spare, function, caller, visit()) : 0;
    const struct loaded_code *unannounced = NULL;
    if (number)
        commit_block(
            record, tag, address, size, 0,
            heap_origin_pack((struct heap_origin){.function = function, .number = number}));
    else
        unannounced =
            finish_by_walking(heap_thread.finder ?: spare, tag, function, address, size, caller);
    bool tries_again = unannounced && announce(unannounced);
    if (unannounced && !tries_again)
        link_control->homeless++;
    if (spare)
        spare_finder_is_taken = false;
    if (!tries_again)
        look_for_python(caller->pc);
    return !tries_again;
}

// For a process that runs Python. It writes other records meanwhile, so no reservation keeps
// signal handlers away from the finder.
static inline uint32_t number_with_python(enum heap_function function, const struct caller *caller)
{
    struct stack_finder *finder = finder_of_ring() ?: take_spare_finder();
    if (UNLIKELY(!finder))
        return 0;
    struct python_stack stack;
    heap_thread.is_inside = true;
    do
        stack = python_stack_find(finder, function, caller, visit());
    while (UNLIKELY(stack.unannounced) && announce(stack.unannounced));
    heap_thread.is_inside = false;
    if (UNLIKELY(finder != heap_thread.finder))
        spare_finder_is_taken = false;
    return stack.number;
}

__attribute__((noinline, flatten)) static void write_with_python(enum heap_tag tag,
                                                                 enum heap_function function,
                                                                 const void *address, size_t size,
                                                                 const struct caller *caller)
{
    struct wire_record *record = ring_reserve(2);
    if (LIKELY(record)) {
        ring_cancel();
        uint32_t number = number_with_python(function, caller);
        if ((record = ring_reserve(2))) {
            commit_block(record, tag, address, size, 0, heap_process_origin(function, number));
            return;
        }
    }
    note_refusal();
}

__attribute__((always_inline)) static inline void write_with_stack(enum heap_tag tag,
                                                                   enum heap_function function,
                                                                   const void *address, size_t size,
                                                                   const struct caller *caller)
{
    for (struct wire_record *record;;) {
        if (UNLIKELY(python_process.numbers_stacks)) {
            write_with_python(tag, function, address, size, caller);
            return;
        }
        if (!(record = ring_reserve(2)))
            break;
        struct stack_finder *finder = finder_of_ring();
        uint32_t number =
            LIKELY(finder) ? stack_finder_recall(finder, function, caller, visit()) : 0;
        if (LIKELY(number)) {
            commit_block(
                record, tag, address, size, 0,
                heap_origin_pack((struct heap_origin){.function = function, .number = number}));
            return;
        }
        if (finish_slowly(record, tag, function, address, size, caller))
            return;
    }
    note_refusal();
}

// A family shares the filter, and its processes have the same addresses.
static uint64_t recent_key(uint64_t address)
{
    return address ^ link_process.number * UINT64_C(0x9e3779b97f4a7c15);
}

static void count_sample(struct heap_filter *filter, uint64_t address)
{
    size_t index = heap_filter_index(address);
    filter->recent[index % HEAP_FILTER_RECENT] = recent_key(address);
    filter->counts[index]++;
}

// True if it has taken the block out of the counts. One that may outlive the call is only
// forgotten.
static bool uncount_sample(struct heap_filter *filter, uint64_t address, bool is_tentative)
{
    size_t index = heap_filter_index(address);
    _Atomic uint64_t *recent = &filter->recent[index % HEAP_FILTER_RECENT];
    uint64_t key = recent_key(address);
    if (*recent != key || !atomic_compare_exchange_strong(recent, &key, 0) || is_tentative)
        return false;
    // A recorder that leaves clears the counts, at any moment.
    uint16_t count = filter->counts[index];
    while (count && !atomic_compare_exchange_weak(&filter->counts[index], &count, count - 1))
        continue;
    return true;
}

__attribute__((flatten)) void *recording_leave(enum heap_function function, void *block,
                                               size_t size, const struct caller *caller)
{
    heap_thread.is_inside = false;
    if (!block)
        return NULL;
    if (heap_thread.samples)
        count_sample(heap_thread.samples, (uintptr_t)block);
    write_with_stack(HEAP_ALLOCATED, function, block, size, caller);
    return block;
}

bool recording_free(const void *block, bool is_tentative, const void *return_address)
{
    if (!block || !is_recording())
        return false;
    if (UNLIKELY(code_span_has(code_of_loader, (uintptr_t)return_address)))
        code_note_loader_free(block, visit());
    unsigned flags =
        (is_tentative ? HEAP_TENTATIVE : 0) |
        (heap_thread.countdown == heap_thread.countdown_at_sample ? HEAP_NONE_BETWEEN : 0);
    if (heap_thread.samples && uncount_sample(heap_thread.samples, (uintptr_t)block, is_tentative))
        flags |= HEAP_UNCOUNTED;
    return write_words(HEAP_FREEING, flags, 1, (uintptr_t)block, 0);
}

void recording_settle(bool took_place)
{
    write_words(HEAP_SETTLED, took_place, 0, 0, 0);
}

void recording_tell(enum heap_tag tag)
{
    if (link_state() && is_recording())
        write_words(tag, 0, 0, 0, 0);
}

void recording_map(enum heap_function function, const void *address, size_t size,
                   const struct caller *caller)
{
    if (!is_recording())
        return;
    // This may be the first that is seen of Python.
    struct loaded_code code;
    if (code_find(caller->pc, &code) && !code_is_announced(&code, visit()))
        announce(&code);
    look_for_python(caller->pc);
    if (function != HEAP_MMAP || !python_process_maps_arena(caller->pc))
        write_with_stack(HEAP_MAPPED, function, address, size, caller);
}

bool recording_unmap(const void *address, size_t size, bool is_tentative)
{
    return is_recording() && write_words(HEAP_UNMAPPING, is_tentative ? HEAP_TENTATIVE : 0, 2,
                                         (uintptr_t)address, size);
}

void recording_end(void)
{
    bool is_told = is_recording() && write_words(HEAP_SHUTDOWN, 0, 0, 0, 0);
    recording_gate = &closed_gate;
    if (is_told)
        ring_await_recorder();
}

__attribute__((destructor)) static void say_goodbye(void)
{
    bool has_ended = !is_hooked && recording_gate == &closed_gate;
    if (!has_ended && is_recording() && write_words(HEAP_EXITING, 0, 0, 0, 0))
        ring_await_recorder();
}
