#include "agent/heap/witness.h"

#include <errno.h>

#include "agent/ring.h"

enum {
    DENSE_STAMP_UNITS = 20000, // some microseconds
    STAMP_USES = 15,
    PREFETCH_WORDS = 64,
};

_Thread_local struct witness witness __attribute__((tls_model("initial-exec")));
static const _Atomic uint64_t closed_gate;
const _Atomic uint64_t *witness_gate = &closed_gate;
static bool is_hooked;

static void open_gate(void)
{
    witness_gate = is_hooked ? &closed_gate : &link_control->state;
    witness.state = 0;
}

const struct link_settings link_settings = {
    .kind = HEAP_AGENT_KIND,
    .variable = HEAP_AGENT_VARIABLE,
    .ring_bytes = MIB(1),
    .mailbox_bytes = sizeof(struct heap_filter),
    .waits = true,
    .patience_ns = SECONDS(2),
    .forked = open_gate,
};

void witness_open(bool through_hooks)
{
    is_hooked = through_hooks;
    link_open();
    open_gate();
}

// Within 0.00002, for a positive number.
static double natural_log(double x)
{
    union {
        double real;
        uint64_t bits;
    } parts = {x};
    int exponent = (int)(parts.bits >> 52) - 1023;
    parts.bits = (parts.bits & (BIT(52) - 1)) | UINT64_C(1023) << 52;
    double z = (parts.real - 1) / (parts.real + 1);
    return exponent * 0.6931471805599453 +
           2 * z * (1 + z * z * (1 / 3.0 + z * z * (0.2 + z * z / 7)));
}

// The gaps between samples are exponential, so every byte is as likely to be one, whatever came
// before: a block is sampled with probability 1 - exp(-size / interval).
static void draw_countdown(void)
{
    // SplitMix64.
    uint64_t bits = witness.random += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    double gap = -natural_log((double)(((bits ^ bits >> 31) >> 11) + 1) / (double)BIT(53));
    witness.countdown = witness.countdown_at_sample =
        (uint64_t)(gap * (double)witness.interval_bytes) + 1;
}

// Reading the counter is a quarter of the cost of a record. A lone thread's records are in order
// without it, so while they come thick and fast, several share a stamp.
static inline uint64_t next_stamp(bool is_in_order)
{
    if (link_control->slots_used > 1)
        return is_in_order ? link_stamp_in_order() : link_stamp();
    if (LIKELY(witness.stamp_uses)) {
        witness.stamp_uses--;
        return witness.stamp;
    }
    uint64_t stamp = link_stamp();
    if (stamp - witness.stamp < DENSE_STAMP_UNITS &&
        !link_control->settings[HEAP_SETTING_PRECISE_TIMES])
        witness.stamp_uses = STAMP_USES;
    return witness.stamp = stamp;
}

__attribute__((always_inline)) static inline bool
write_words(enum heap_tag tag, uint64_t value, size_t count, uint64_t first, uint64_t second)
{
    struct wire_record *record = ring_reserve(2);
    if (!record)
        return false;
    record->stamp = next_stamp(false);
    record->words[0] = first;
    record->words[1] = second;
    ring_commit(record, tag, count, value);
    return true;
}

__attribute__((noinline)) static void adopt_state(uint64_t state)
{
    static const heap_filter_count never = 0;
    static const heap_filter_count always = 1;
    witness = (struct witness){.countdown = UINT64_MAX, .filter = &never};
    const uint64_t *settings = link_control->settings;
    if (wire_is_on(state) && write_words(HEAP_GREETING, HEAP_WIRE_VERSION, 0, 0, 0) &&
        settings[HEAP_SETTING_VERSION] != HEAP_WIRE_VERSION) {
        witness.state = state;
        return;
    }
    if (wire_is_on(state)) {
        witness.interval_bytes = settings[HEAP_SETTING_INTERVAL_BYTES];
        witness.samples = witness.interval_bytes ? link_mailbox() : NULL;
        witness.filter = witness.samples ? witness.samples->counts : &always;
        witness.filter_mask = witness.samples ? SIZE_MAX : 0;
        witness.random = link_stamp() ^ (uintptr_t)&witness;
        witness.countdown = 0;
        if (witness.interval_bytes)
            draw_countdown();
    }
    atomic_signal_fence(memory_order_seq_cst);
    witness.state = state;
}

static inline bool is_recording(void)
{
    if (UNLIKELY(witness.is_inside))
        return false;
    if (UNLIKELY(!ring_of_thread->slot))
        link_check_fork();
    uint64_t state = link_state();
    if (UNLIKELY(state != witness.state || !witness.filter))
        adopt_state(state);
    return witness.countdown < BIT(62);
}

static uint32_t visit(void)
{
    return (uint32_t)(witness.state >> 32);
}

bool witness_enter(size_t size)
{
    if (!is_recording())
        return false;
    if (witness.interval_bytes) {
        if (size < witness.countdown) {
            witness.countdown -= size;
            return false;
        }
        draw_countdown();
    }
    return witness.is_inside = true;
}

// The recorder opens the file while it is sure to be mapped.
__attribute__((noinline)) static bool announce(const struct loaded_code *code)
{
    if (!write_words(HEAP_CODE, 0, 2, code->start, code->end))
        return false;
    ring_await_recorder();
    code_mark_announced(code, visit());
    return code_is_announced(code, visit());
}

static inline struct trail *trail_of_ring(void)
{
    struct ring_writer *ring = ring_of_thread;
    if (UNLIKELY(!witness.trail || witness.trail != ring->kept)) {
        witness.trail = ring->kept = ring->kept ?: trail_create();
        if (witness.trail)
            trail_forget(witness.trail);
    }
    return witness.trail;
}

static inline void commit_block(struct wire_record *record, enum heap_tag tag, const void *address,
                                size_t size, size_t frame_count, struct heap_origin origin)
{
    record->stamp = next_stamp(true);
    record->words[0] = (uintptr_t)address;
    record->words[1] = size;
    // The recorder has read this line, so getting it back takes a while.
    __builtin_prefetch(record->words + PREFETCH_WORDS, 1);
    ring_commit(record, tag, 2 + frame_count, heap_origin_pack(origin));
}

// False if the record has to be begun again.
__attribute__((noinline)) static bool
finish_by_walking(struct wire_record *record, enum heap_tag tag, enum heap_function function,
                  const void *address, size_t size, const struct caller *caller)
{
    struct trail_result walk = {0};
    if (witness.trail)
        walk = trail_walk(witness.trail, function, caller, record->words + 2);
    if (witness.trail && !walk.unannounced) {
        commit_block(record, tag, address, size, walk.count, walk.origin);
        return true;
    }
    ring_cancel();
    if (witness.trail && announce(walk.unannounced))
        return false;
    link_control->homeless++;
    return true;
}

__attribute__((always_inline)) static inline void write_with_stack(enum heap_tag tag,
                                                                   enum heap_function function,
                                                                   const void *address, size_t size,
                                                                   const struct caller *caller)
{
    for (struct wire_record *record; (record = ring_reserve(2 + HEAP_MAX_FRAMES));) {
        struct trail *trail = trail_of_ring();
        uint32_t number = LIKELY(trail) ? trail_recall(trail, function, caller, visit()) : 0;
        if (LIKELY(number)) {
            commit_block(record, tag, address, size, 0,
                         (struct heap_origin){.function = function, .number = number});
            return;
        }
        if (finish_by_walking(record, tag, function, address, size, caller))
            return;
    }
}

static void count_sample(struct heap_filter *filter, uint64_t address)
{
    size_t index = heap_filter_index(address);
    filter->recent[index % HEAP_FILTER_RECENT] = address;
    filter->counts[index]++;
}

// True if it has taken the block out of the counts. One that may outlive the call is only
// forgotten.
static bool uncount_sample(struct heap_filter *filter, uint64_t address, bool is_tentative)
{
    size_t index = heap_filter_index(address);
    _Atomic uint64_t *recent = &filter->recent[index % HEAP_FILTER_RECENT];
    if (*recent != address || !atomic_compare_exchange_strong(recent, &address, 0) || is_tentative)
        return false;
    // A recorder that leaves clears the counts, at any moment.
    uint16_t count = filter->counts[index];
    while (count && !atomic_compare_exchange_weak(&filter->counts[index], &count, count - 1))
        continue;
    return true;
}

__attribute__((flatten)) void *witness_leave(enum heap_function function, void *block, size_t size,
                                             const struct caller *caller)
{
    witness.is_inside = false;
    if (!block)
        return NULL;
    if (witness.samples)
        count_sample(witness.samples, (uintptr_t)block);
    write_with_stack(HEAP_ALLOCATED, function, block, size, caller);
    return block;
}

bool witness_free(const void *block, bool is_tentative, const void *return_address)
{
    if (!block || !is_recording())
        return false;
    if (UNLIKELY(code_span_has(code_of_loader, (uintptr_t)return_address)))
        code_note_loader_free(block, visit());
    unsigned flags = (is_tentative ? HEAP_TENTATIVE : 0) |
                     (witness.countdown == witness.countdown_at_sample ? HEAP_NONE_BETWEEN : 0);
    if (witness.samples && uncount_sample(witness.samples, (uintptr_t)block, is_tentative))
        flags |= HEAP_UNCOUNTED;
    return write_words(HEAP_FREEING, flags, 1, (uintptr_t)block, 0);
}

void witness_settle(bool took_place)
{
    write_words(HEAP_SETTLED, took_place, 0, 0, 0);
}

void witness_bypass(void)
{
    if (link_state() && is_recording())
        write_words(HEAP_BYPASSED, 0, 0, 0, 0);
}

void witness_map(enum heap_function function, const void *address, size_t size,
                 const struct caller *caller)
{
    if (is_recording())
        write_with_stack(HEAP_MAPPED, function, address, size, caller);
}

bool witness_unmap(const void *address, size_t size, bool is_tentative)
{
    return is_recording() && write_words(HEAP_UNMAPPING, is_tentative ? HEAP_TENTATIVE : 0, 2,
                                         (uintptr_t)address, size);
}

__attribute__((destructor)) static void say_goodbye(void)
{
    if (is_recording() && write_words(HEAP_EXITING, 0, 0, 0, 0))
        ring_await_recorder();
}
