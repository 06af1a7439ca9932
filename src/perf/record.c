#include "perf/record.h"

#include <sys/sysmacros.h>

#define UNSUPPORTED_FIELDS (PERF_SAMPLE_READ | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK)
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

// A call chain is addresses in sections, each led by a marker that says whose they are.
static void decode_call_chain(struct cursor *in, struct perf_sample *sample)
{
    uint64_t count = cursor_u64(in);
    const uint64_t *entries = (const void *)cursor_bytes(in, min_u64(count, UINT32_MAX) * 8);
    if (!entries || !count || entries[0] != PERF_CONTEXT_KERNEL)
        return;
    sample->kernel_addresses = entries + 1;
    while (sample->kernel_count + 1 < count && entries[sample->kernel_count + 1] < PERF_CONTEXT_MAX)
        sample->kernel_count++;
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
    if (fields & UNSUPPORTED_FIELDS)
        cursor_fail(in);
    read_if(in, fields & PERF_SAMPLE_IDENTIFIER, &record->event_id);
    read_if(in, fields & PERF_SAMPLE_IP, &sample->ip);
    decode_common(in, fields, record);
    read_if(in, fields & PERF_SAMPLE_PERIOD, &sample->period);
    if (fields & PERF_SAMPLE_CALLCHAIN)
        decode_call_chain(in, sample);
    if (fields & PERF_SAMPLE_REGS_USER)
        decode_registers(in, layout->user_registers, sample);
    if (fields & PERF_SAMPLE_STACK_USER)
        decode_stack(in, sample);
}

static void decode_mapping(struct cursor *in, struct perf_record *record)
{
    struct perf_mapping *mapping = &record->mapping;
    decode_thread(in, record);
    mapping->start = cursor_u64(in);
    mapping->size = cursor_u64(in);
    mapping->file_offset = cursor_u64(in);
    uint32_t major = cursor_u32(in);
    mapping->device = makedev(major, cursor_u32(in));
    mapping->inode = cursor_u64(in);
    mapping->inode_generation = cursor_u64(in);
    cursor_u64(in); // protection and flags
    mapping->path = cursor_string(in);
}

static void decode_other(struct cursor *in, const struct perf_layout *layout,
                         struct perf_record *record)
{
    uint64_t fields = layout->sample_type & TRAILER_FIELDS;
    size_t trailer_bytes = 8 * (size_t)__builtin_popcountll(fields);
    struct cursor body = cursor_slice(in, excess_u64(cursor_left(in), trailer_bytes));
    decode_common(in, fields, record);
    read_if(in, fields & PERF_SAMPLE_IDENTIFIER, &record->event_id);

    switch (record->type) {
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
    default:
        break;
    }
    if (body.overrun)
        cursor_fail(in);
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
