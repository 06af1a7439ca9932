#include "agent/heap/python_stacks.h"

#include <string.h>

#include "agent/heap/python_allocators.h"
#include "agent/heap/python_process.h"
#include "agent/python/interpreter.h"
#include "agent/readable.h"
#include "agent/ring.h"

static inline bool python_read(void *memory, uint64_t address, void *data, uint32_t size)
{
    memcpy(data, memory_at(address), size);
    return true;
}

#include "runtimes/python/walk.h"

enum {
    SET_BITS = 14,
    WAYS = 4,
    KNOWN_FRAME_BITS = 9,
    // A number is given up early, so that it still holds when the record that has it is read.
    USED_NUMBERS = HEAP_MAX_PROCESS_STACKS / 2,
    MAX_PART_WORDS = 480, // fits a small ring
    ITEM_WORDS = sizeof(struct python_item) / sizeof(uint64_t),
};
_Static_assert(1 + (MAX_PYTHON_ITEMS + 1) * ITEM_WORDS <= STACK_SCRATCH_WORDS,
               "room for a reading");

// A key is mixed with its serial, so a torn entry matches nothing.
struct told_stack {
    _Atomic uint64_t mixed_key;
    _Atomic uint64_t serial;
};

static struct {
    struct told_stack (*sets)[WAYS];
    _Atomic uint64_t last_serial;
    uint64_t base_serial; // a stack's number counts from this
} told;

// A new stack has mostly the frames of the last. These have been checked, and their code sent.
static struct known_frame {
    _Atomic uint64_t mixed_key;
    _Atomic uint64_t identity;
} known_frames[BIT(KNOWN_FRAME_BITS)];

// Of the last stack that the thread has told whole.
static _Thread_local struct {
    uint64_t frames_key;
    uint64_t entry; // the innermost; 0 if nothing may be shared
} last_told __attribute__((tls_model("initial-exec")));

bool python_stacks_prepare(void)
{
    told.sets = told.sets ?: link_private_memory(sizeof *told.sets << SET_BITS);
    return told.sets;
}

void python_stacks_count_anew(void)
{
    told.base_serial = told.last_serial;
}

static inline uint64_t field(uint64_t address, uint32_t size)
{
    uint64_t value = 0;
    python_read(NULL, address, &value, size);
    return value;
}

// Equal hashes mean equal readings, but for the addresses of frames. It takes a few loads for each
// frame: from 3.11, where an instruction is also says which code object has it.
static inline uint64_t hash_frames(const struct python_layout *layout, uint64_t state)
{
    struct python_walk walk;
    python_walk_begin(layout, NULL, state, &walk);
    uint64_t hash = 0;
    uint64_t frame = walk.frame;
    for (size_t left = MAX_PYTHON_ITEMS; frame && left--;
         frame = field(frame + layout->frame.previous, sizeof frame)) {
        uint64_t code =
            field(frame + layout->frame.code, sizeof code) & ~(uint64_t)PYTHON_POINTER_TAGS;
        uint64_t place = 1;
        uint64_t detail = 0;
        if (layout->minor < 11) {
            place = code;
            detail = (uint64_t)*python_freed_codes_at(code) << 32 |
                     field(frame + layout->frame.instruction, sizeof(uint32_t));
        } else if (layout->minor == 11) {
            place = field(frame + layout->frame.instruction, sizeof place);
            detail =
                (uint64_t)*python_freed_codes_at(code) << 8 | field(frame + layout->frame.owner, 1);
        } else if (field(frame + layout->frame.owner, 1) < PYTHON_OWNED_BY_C_STACK && code) {
            place = field(frame + layout->frame.instruction, sizeof place);
            detail = field(code + layout->code.serial, sizeof(uint32_t));
        }
        hash = stack_hash_mix(hash, place) + detail * UINT64_C(0xbf58476d1ce4e5b9);
    }
    return hash;
}

// What a function does before its first line, such as making its generator, is its caller's doing.
// The index of that line's first instruction is two words before the end of a code object's fields.
static bool has_begun(const struct python_layout *layout, const struct python_item *frame)
{
    uint32_t end = layout->code.bytecode_copies ?: layout->code.bytecode;
    return !end || frame->offset >=
                       (int32_t)field(frame->code + end - 2 * sizeof(uint64_t), sizeof(int32_t)) *
                           (int64_t)PYTHON_INSTRUCTION_BYTES;
}

// Early releases of 3.11 free a frame's code object while the frame is still listed.
static bool is_being_freed(const struct python_layout *layout, const struct python_item *frame)
{
    return layout->minor == 11 && !field(frame->code, sizeof(uint64_t));
}

// Sends its code object too. False if the walk has broken.
static inline bool identify(const struct python_layout *layout, uint64_t era,
                            struct python_walk *walk, struct python_item *frame)
{
    uint32_t freed = layout->code.serial ? 0 : *python_freed_codes_at(frame->code);
    uint64_t serial =
        layout->code.serial ? field(frame->code + layout->code.serial, sizeof(uint32_t)) : freed;
    uint64_t key =
        stack_hash_mix(era, frame->code) ^ stack_hash_mix(serial << 32, (uint64_t)frame->offset);
    struct known_frame *known = &known_frames[key >> (64 - KNOWN_FRAME_BITS)];
    frame->identity = atomic_load_explicit(&known->identity, memory_order_acquire);
    if ((atomic_load_explicit(&known->mixed_key, memory_order_relaxed) ^ frame->identity) == key)
        return true;
    if (!python_walk_identify(layout, NULL, walk, frame))
        return false;
    frame->identity ^= stack_hash_mix(0, freed) >> 1;
    python_send_code(layout, OWN_MEMORY_TRUSTED, frame);
    atomic_store_explicit(&known->identity, frame->identity, memory_order_release);
    atomic_store_explicit(&known->mixed_key, key ^ frame->identity, memory_order_release);
    return true;
}

// Sends the frames' code objects too. Returns how many words the reading has.
static size_t make_reading(uint64_t state, uint64_t *restrict words)
{
    const struct python_layout *layout = python_process.layout;
    struct python_reading_head head = {PYTHON_READING_OF_ALLOCATION};
    struct python_walk walk = {0};
    uint64_t era = python_process_era();
    struct python_item *items = (struct python_item *)(words + 1);
    if (state)
        python_walk_begin(layout, NULL, state, &walk);
    for (size_t steps = 0;; steps++) {
        struct python_item *item = &items[head.count];
        if (!python_walk_next(layout, NULL, &walk, item))
            break;
        if (steps == MAX_PYTHON_ITEMS) {
            head.flags |= PYTHON_READING_IS_CUT;
            break;
        }
        if (item->code && (is_being_freed(layout, item) || (!steps && !has_begun(layout, item))))
            continue;
        if (item->code && !identify(layout, era, &walk, item))
            break;
        head.count++;
    }
    // One that is marked as broken would be made again by the recorder, far too late.
    head.count = walk.is_broken ? 0 : head.count;
    memcpy(words, &head, sizeof head);
    return 1 + head.count * (size_t)ITEM_WORDS;
}

static bool send_record(enum heap_tag tag, uint64_t value, const uint64_t *words, size_t count,
                        uint64_t stamp)
{
    struct wire_record *record = ring_reserve(count);
    if (!record)
        return false;
    record->stamp = stamp;
    memcpy(record->words, words, count * sizeof *words);
    ring_commit(record, tag, count, value);
    return true;
}

static bool send_parts(size_t offset, const uint64_t *words, size_t count, uint64_t stamp)
{
    for (size_t done = 0; done < count; done += MAX_PART_WORDS) {
        if (!send_record(HEAP_STACK_PART, offset + done, words + done,
                         min_u64(count - done, MAX_PART_WORDS), stamp))
            return false;
    }
    return true;
}

// Where on the native stack the reading's innermost entry to the interpreter is. Without one, the
// reading fits any native frames.
static uint64_t innermost_entry(const uint64_t *words, size_t count)
{
    const struct python_item *item = (const struct python_item *)(words + 1);
    for (; count > ITEM_WORDS; count -= ITEM_WORDS, item++) {
        if (!item->code)
            return item->address;
    }
    return UINT64_MAX;
}

// Returns its serial, or `told.base_serial` if the recorder will not have it.
__attribute__((noinline)) static uint64_t tell(struct stack_finder *finder,
                                               enum heap_function function,
                                               const struct hashed_stack *native, uint64_t state,
                                               uint64_t frames_key, uint64_t key)
{
    uint64_t entry = frames_key == last_told.frames_key ? last_told.entry : 0;
    size_t shared = stack_finder_shared(finder, entry);
    size_t native_words = 2 * (native->count - shared);
    uint64_t *words = stack_finder_spell(finder, native->count, shared);
    last_told.entry = 0;
    if (!send_parts(0, words, native_words, link_stamp()))
        return told.base_serial;
    size_t count = shared ? 0 : make_reading(state, words);
    // After those of the code objects, whichever thread has sent them.
    uint64_t stamp = link_stamp_in_order();
    uint64_t serial = ++told.last_serial;
    if (!send_parts(native_words, words, count, stamp) ||
        !send_record(HEAP_STACK_END,
                     heap_process_origin(function, (uint32_t)(serial - told.base_serial)),
                     (const uint64_t[]){native->count, native->ending, native->is_unusual, shared},
                     4, stamp))
        return told.base_serial;
    last_told.frames_key = frames_key;
    last_told.entry = shared ? entry : innermost_entry(words, count);
    struct told_stack *set = told.sets[key >> (64 - SET_BITS)];
    struct told_stack *oldest = set;
    for (size_t way = 1; way < WAYS; way++)
        oldest = set[way].serial < oldest->serial ? &set[way] : oldest;
    atomic_store_explicit(&oldest->serial, serial, memory_order_release);
    atomic_store_explicit(&oldest->mixed_key, key ^ serial, memory_order_release);
    return serial;
}

// 0 if the recorder has to be told.
static inline uint64_t find_serial(uint64_t key)
{
    const struct told_stack *set = told.sets[key >> (64 - SET_BITS)];
    uint64_t last = atomic_load_explicit(&told.last_serial, memory_order_relaxed);
    uint64_t found = 0;
    for (size_t way = 0; way < WAYS; way++) {
        uint64_t serial = atomic_load_explicit(&set[way].serial, memory_order_acquire);
        bool matches =
            (atomic_load_explicit(&set[way].mixed_key, memory_order_relaxed) ^ serial) == key;
        found = max_u64(found, matches ? serial : 0);
    }
    return found + USED_NUMBERS > last ? found : 0;
}

struct python_stack python_stack_find(struct stack_finder *finder, enum heap_function function,
                                      const struct caller *caller, uint32_t visit)
{
    bool is_attached = function >= HEAP_PYMEM_MALLOC;
    uint64_t era = python_process_era();
    struct hashed_stack native = {stack_finder_recall_hash(finder, caller, visit)};
    if (UNLIKELY(!native.hash)) {
        native = stack_finder_walk_and_hash(finder, caller, false);
        if (native.unannounced)
            return (struct python_stack){.unannounced = native.unannounced};
    }
    if (UNLIKELY(!python_process_runs(era) || (native.count && !is_attached)))
        python_process_look(caller->pc);
    // A signal may have come half-way through a change of frames.
    bool may_read = python_process_runs(era) && (is_attached || !native.may_be_in_handler);
    uint64_t state = may_read ? python_process_hold_state(is_attached) : 0;
    uint64_t frames_key = era ^ (state ? hash_frames(python_process.layout, state) : 0);
    uint64_t key =
        stack_hash_mix(stack_hash_mix((uint64_t)function << 58, native.hash), frames_key);
    uint64_t serial = find_serial(key);
    if (UNLIKELY(!serial)) {
        if (!native.count)
            native = stack_finder_walk_and_hash(finder, caller, true);
        serial = native.unannounced ? told.base_serial
                                    : tell(finder, function, &native, state, frames_key, key);
    }
    if (state)
        python_process_release_state(is_attached);
    return (struct python_stack){(uint32_t)(serial - told.base_serial), native.unannounced};
}
