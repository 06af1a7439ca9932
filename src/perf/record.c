#include "perf/record.h"

#include <sys/sysmacros.h>

// Newer than the oldest headers that we build with.
#define FORMAT_LOST BIT(4)
#define BRANCH_HARDWARE_INDEX BIT(17)
#define BRANCH_COUNTERS BIT(19)
#define MISC_MMAP_BUILD_ID BIT(14)
#define TRAILER_FIELDS                                                             \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

static void read_if(struct cursor *in, uint64_t present, uint64_t *value)
{
    if (present)
        *value = cursor_u64(in);
}

static void decode_thread(struct cursor *in, struct perf_record *record)
{
    record->pid = cursor_u32(in);
    record->tid = cursor_u32(in);
}

// From the thread to the CPU, samples and the trailers of other records have the same fields.
static void decode_common(struct cursor *in, uint64_t fields, struct perf_record *record)
{
    uint64_t unused;
    if (fields & PERF_SAMPLE_TID)
        decode_thread(in, record);
    read_if(in, fields & PERF_SAMPLE_TIME, &record->time_ns);
    read_if(in, fields & PERF_SAMPLE_ADDR, &unused);
    read_if(in, fields & PERF_SAMPLE_ID, &record->event_id);
    read_if(in, fields & PERF_SAMPLE_STREAM_ID, &unused);
    if (fields & PERF_SAMPLE_CPU)
        record->cpu = (uint32_t)cursor_u64(in);
}

static struct perf_rows take_rows(struct cursor *in, uint64_t count, size_t stride)
{
    const void *words = cursor_bytes(in, min_u64(count, UINT32_MAX) * stride * 8);
    return (struct perf_rows){words, words ? count : 0, stride};
}

static size_t count_fields(uint64_t fields)
{
    return (size_t)__builtin_popcountll(fields);
}

static void decode_values(struct cursor *in, uint64_t format, struct perf_sample *sample)
{
    size_t times =
        count_fields(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
    uint64_t count = 1;
    if (format & PERF_FORMAT_GROUP) {
        count = cursor_u64(in);
        cursor_bytes(in, 8 * times);
        times = 0;
    }
    sample->values =
        take_rows(in, count, 1 + times + count_fields(format & (PERF_FORMAT_ID | FORMAT_LOST)));
    sample->value_id_word = format & PERF_FORMAT_ID ? 1 + times : 0;
}

static void decode_branches(struct cursor *in, uint64_t type, struct perf_sample *sample)
{
    uint64_t count = min_u64(cursor_u64(in), UINT32_MAX);
    if (type & BRANCH_HARDWARE_INDEX)
        cursor_u64(in);
    sample->branches = cursor_slice(in, count * 24);
    if (type & BRANCH_COUNTERS)
        cursor_bytes(in, count * 8);
}

// A call chain is addresses in sections, each led by a marker that says whose they are.
static void decode_call_chain(struct cursor *in, struct perf_sample *sample)
{
    sample->chain = take_rows(in, cursor_u64(in), 1);
    size_t count = sample->chain.count;
    const uint64_t *entries = sample->chain.words;
    size_t at = 0;
    if (count && entries[0] == PERF_CONTEXT_KERNEL) {
        sample->kernel_addresses = entries + 1;
        while (++at < count && entries[at] < PERF_CONTEXT_MAX)
            sample->kernel_count++;
    }
    if (at + 2 < count && entries[at] == PERF_CONTEXT_USER) {
        sample->user_returns = entries + at + 2;
        sample->user_return_count = count - at - 2;
    }
}

static void decode_registers(struct cursor *in, uint64_t mask, struct perf_sample *sample)
{
    sample->abi = cursor_u64(in);
    for (; sample->abi && mask; mask &= mask - 1) {
        int number = perf_register_to_dwarf((unsigned)__builtin_ctzll(mask));
        uint64_t value = cursor_u64(in);
        if (number >= 0)
            register_set(&sample->registers, (unsigned)number, value);
    }
}

static void decode_stack(struct cursor *in, struct perf_sample *sample)
{
    uint64_t room = cursor_u64(in);
    if (!room)
        return;
    sample->stack.bytes = cursor_bytes(in, room);
    sample->stack.address = sample->registers.values[REGISTER_SP];
    sample->stack.size = min_u64(cursor_u64(in), room); // as far as the kernel's copy got
}

static void decode_sample(struct cursor *in, const struct perf_layout *layout,
                          struct perf_record *record)
{
    uint64_t fields = layout->sample_type;
    struct perf_sample *sample = &record->sample;
    *sample = (struct perf_sample){0};

    read_if(in, fields & PERF_SAMPLE_IDENTIFIER, &record->event_id);
    read_if(in, fields & PERF_SAMPLE_IP, &sample->ip);
    decode_common(in, fields, record);
    read_if(in, fields & PERF_SAMPLE_PERIOD, &sample->period);
    if (fields & PERF_SAMPLE_READ)
        decode_values(in, layout->read_format, sample);
    if (fields & PERF_SAMPLE_CALLCHAIN)
        decode_call_chain(in, sample);
    if (fields & PERF_SAMPLE_RAW)
        sample->raw = cursor_slice(in, cursor_u32(in));
    if (fields & PERF_SAMPLE_BRANCH_STACK)
        decode_branches(in, layout->branch_sample_type, sample);
    if (fields & PERF_SAMPLE_REGS_USER)
        decode_registers(in, layout->user_registers, sample);
    if (fields & PERF_SAMPLE_STACK_USER)
        decode_stack(in, sample);
}

static void decode_file_identity(struct cursor in, uint16_t misc, struct perf_mapping *mapping)
{
    if (misc & MISC_MMAP_BUILD_ID) {
        uint32_t size = cursor_u32(&in) & 0xff;
        mapping->build_id_bytes = (uint32_t)min_u64(size, cursor_left(&in));
        mapping->build_id = in.at;
        return;
    }
    uint32_t major = cursor_u32(&in);
    mapping->device = makedev(major, cursor_u32(&in));
    mapping->inode = cursor_u64(&in);
    mapping->inode_generation = cursor_u64(&in);
}

static void decode_kernel_code(struct cursor *in, struct perf_mapping *mapping)
{
    *mapping = (struct perf_mapping){.start = cursor_u64(in)};
    mapping->size = cursor_u32(in);
    cursor_u16(in); // its type
    if (cursor_u16(in) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER)
        mapping->size = 0;
    mapping->path = cursor_string(in);
}

// Before Linux 3.16 the path came right after the file's identity. No protection looks like a path.
static bool has_protection(struct cursor in)
{
    uint8_t first = cursor_u8(&in);
    return first != '/' && first != '[';
}

static void decode_mapping(struct cursor *in, struct perf_record *record)
{
    struct perf_mapping *mapping = &record->mapping;
    *mapping = (struct perf_mapping){0};
    decode_thread(in, record);
    mapping->start = cursor_u64(in);
    mapping->size = cursor_u64(in);
    mapping->file_offset = cursor_u64(in);
    if (record->type == PERF_RECORD_MMAP2)
        decode_file_identity(cursor_slice(in, 24), record->misc, mapping);
    if (record->type == PERF_RECORD_MMAP2 && has_protection(*in)) {
        mapping->protection = cursor_u32(in);
        cursor_u32(in); // flags
    }
    mapping->path = cursor_string(in);
}

static void decode_other(struct cursor *in, const struct perf_layout *layout,
                         struct perf_record *record)
{
    uint64_t fields = layout->without_trailers ? 0 : layout->sample_type & TRAILER_FIELDS;
    size_t trailer_bytes = 8 * count_fields(fields);
    struct cursor body = cursor_slice(in, excess_u64(cursor_left(in), trailer_bytes));
    decode_common(in, fields, record);
    read_if(in, fields & PERF_SAMPLE_IDENTIFIER, &record->event_id);

    switch (record->type) {
    case PERF_RECORD_KSYMBOL:
        decode_kernel_code(&body, &record->mapping);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        decode_mapping(&body, record);
        break;
    case PERF_RECORD_COMM:
        decode_thread(&body, record);
        record->comm = cursor_string(&body);
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        record->pid = cursor_u32(&body);
        record->parent.pid = cursor_u32(&body);
        record->tid = cursor_u32(&body);
        record->parent.tid = cursor_u32(&body);
        break;
    case PERF_RECORD_LOST:
        cursor_u64(&body); // the id of whichever event wrote next
        record->lost_count = cursor_u64(&body);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        record->lost_count = cursor_u64(&body);
        break;
    case RECORD_DEFERRED_CHAIN:
        record->deferred.cookie = cursor_u64(&body);
        record->deferred.addresses = take_rows(&body, cursor_u64(&body), 1);
        break;
    default:
        break;
    }
    if (body.overrun)
        cursor_fail(in);
}

uint64_t perf_record_event_id(struct cursor in, const struct perf_layout *layout)
{
    uint64_t fields = layout->sample_type;
    bool is_sample = cursor_u32(&in) == PERF_RECORD_SAMPLE;
    cursor_u16(&in);
    struct cursor body =
        cursor_slice(&in, cursor_u16(&in) - (uint64_t)sizeof(struct perf_event_header));
    if (!(fields & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)) ||
        (!is_sample && layout->without_trailers))
        return 0;
    if (fields & PERF_SAMPLE_IDENTIFIER)
        fields = 0;
    uint64_t before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
    size_t after = count_fields(fields & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
    cursor_bytes(&body, is_sample ? 8 * count_fields(fields & before)
                                  : cursor_left(&body) - 8 * (after + 1));
    return cursor_u64(&body);
}

struct error *perf_record_decode(struct cursor *in, const struct perf_layout *layout,
                                 struct perf_record *record)
{
    record->type = cursor_u32(in);
    record->misc = cursor_u16(in);
    uint16_t size = cursor_u16(in);
    if (size % 8)
        cursor_fail(in);
    struct cursor body = cursor_slice(in, size - (uint64_t)sizeof(struct perf_event_header));
    record->event_id = record->time_ns = 0;
    record->pid = record->tid = record->cpu = 0;
    if (record->type == PERF_RECORD_SAMPLE)
        decode_sample(&body, layout, record);
    else
        decode_other(&body, layout, record);
    return cursor_check(&body, "a perf record");
}
