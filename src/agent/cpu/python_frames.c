// Adds the thread's Python frames to a sample.
#include "agent/cpu/sampler.h"
#include "agent/python/interpreter.h"

static bool python_read(void *memory, uint64_t address, void *data, uint32_t size)
{
    return own_memory_read(memory, address, data, size);
}

#include "runtimes/python/walk.h"

_Static_assert(sizeof(struct python_offer) <= CPU_PYTHON_OFFER_BYTES, "the mailbox has room");

// A stack of hundreds of different functions takes a millisecond to read. Past a free part, reading
// gets one part of the thread's time in REST_FACTOR. The cost is averaged over many samples, so
// that what a sample stands for hardly depends on where the last few fell.
#define FREE_COST_NS MICROSECONDS(50)
enum {
    REST_FACTOR = 25,
    AVERAGED_SAMPLES = 64,
};

struct python_reader {
    struct own_memory memory;
    struct python_state_search search;
    // Records of code objects come in between, so these cannot be put straight into the ring.
    struct python_item items[CPU_PYTHON_PART_ITEMS];
};

static bool write_items(const struct python_item *items, size_t count, uint32_t flags)
{
    size_t words = count * sizeof *items / sizeof(uint64_t);
    struct wire_record *record = ring_reserve(words);
    if (!record)
        return false;
    own_memory_copy(record->words, items, count * sizeof *items);
    record->stamp = link_stamp();
    ring_commit(record, CPU_PYTHON, words, flags);
    return true;
}

static bool write_reading(const struct python_layout *layout, struct python_reader *reader,
                          uint64_t state)
{
    struct own_memory *memory = &reader->memory;
    struct python_walk walk;
    struct python_item item, last = {0};
    uint32_t flags = 0;
    size_t count = 0;
    python_walk_begin(layout, memory, state, &walk);
    for (size_t total = 0; python_walk_next(layout, memory, &walk, &item); total++) {
        if (total == MAX_PYTHON_ITEMS) {
            flags |= PYTHON_READING_IS_CUT;
            break;
        }
        if (item.code && item.code == last.code && item.offset == last.offset) {
            item.identity = last.identity;
        } else if (item.code && python_walk_identify(layout, memory, &walk, &item)) {
            python_send_code(layout, memory, &item);
            last = item;
        }
        reader->items[count++] = item;
        if (count == COUNT_OF(reader->items) && !write_items(reader->items, count, 0))
            return false;
        count %= COUNT_OF(reader->items);
    }
    flags |= python_gil_flags(layout, memory, &walk, state);
    return write_items(reader->items, count, walk.is_broken ? PYTHON_READING_IS_BROKEN : flags);
}

bool python_frames_are_known(void)
{
    return python_take_layout(cpu_python_offer(link_mailbox())) != NULL;
}

bool python_frames_write(struct sampled_thread *thread)
{
    const struct python_layout *layout = python_take_layout(cpu_python_offer(link_mailbox()));
    if (!layout)
        return true;
    struct python_reader *reader = thread->python =
        thread->python ?: link_private_memory(sizeof *reader);
    if (!reader)
        return true;
    uint64_t start_ns = timer_read_clock_ns();
    own_memory_refresh(&reader->memory);
    uint64_t state = python_own_state(layout, &reader->memory, &reader->search);
    bool is_written =
        state ? write_reading(layout, reader, state) : write_items(reader->items, 0, 0);
    thread->python_cost_ns += excess_u64(timer_read_clock_ns(), start_ns) / AVERAGED_SAMPLES -
                              thread->python_cost_ns / AVERAGED_SAMPLES;
    return is_written;
}

uint32_t python_frames_stride(const struct sampled_thread *thread)
{
    uint64_t rest_ns = excess_u64(thread->python_cost_ns, FREE_COST_NS) * REST_FACTOR;
    uint64_t period_ns = link_control->settings[CPU_SETTING_PERIOD_NS];
    return (uint32_t)min_u64(1 + rest_ns / (period_ns ?: 1), CPU_MAX_SAMPLED_PERIODS);
}
