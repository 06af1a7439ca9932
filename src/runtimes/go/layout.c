#include "runtimes/go/layout.h"

#include "base/cursor.h"
#include "base/text.h"

#define MAX_TYPES_BYTES MIB(256)

// Offsets in the description of a type (internal/abi/type.go).
enum {
    TYPE_KIND = 23,
    TYPE_NAME = 40, // from the start of the program's types
    TYPE_BYTES = 48,
    STRUCT_FIELDS = 56, // a slice
    KIND_MASK = 31,
    KIND_STRUCT = 25,
    NAME_TEXT = 2, // after flags and a length
    MAX_NAME_BYTES = 64,
    MAX_FIELDS = 256,
};

struct field_description {
    uint64_t name;
    uint64_t type;
    uint64_t offset; // Go 1.18 has it doubled, plus a flag
};

static const struct {
    const char *type;
    const char *name;
} fields[GO_FIELD_COUNT] = {
    [GO_TASK_STACK] = {"runtime.g", "stack"},
    [GO_TASK_THREAD] = {"runtime.g", "m"},
    [GO_TASK_SAVED] = {"runtime.g", "sched"},
    [GO_TASK_STATUS] = {"runtime.g", "atomicstatus"},
    [GO_TASK_ID] = {"runtime.g", "goid"},
    [GO_TASK_STARTED_AT] = {"runtime.g", "gopc"},
    [GO_TASK_WAITER] = {"runtime.g", "waiting"},
    [GO_SAVED_SP] = {"runtime.gobuf", "sp"},
    [GO_SAVED_PC] = {"runtime.gobuf", "pc"},
    [GO_SAVED_TASK] = {"runtime.gobuf", "g"},
    [GO_THREAD_C_CALLS] = {"runtime.m", "ncgocall"},
    [GO_WAITER_TASK] = {"runtime.sudog", "g"},
    [GO_WAITER_ITEM] = {"runtime.sudog", "elem"},
    [GO_WAITER_CHANNEL] = {"runtime.sudog", "c"},
    [GO_WAITER_NEXT] = {"runtime.sudog", "waitlink"},
    [GO_CHANNEL_ITEM_TYPE] = {"runtime.hchan", "elemtype"},
    [GO_SPAN_STATE] = {"runtime.mspan", "state"},
    [GO_SPAN_PAGES] = {"runtime.mspan", "npages"},
    [GO_SPAN_OBJECTS] = {"runtime.mspan", "allocCount"},
    [GO_SPAN_OBJECT_BYTES] = {"runtime.mspan", "elemsize"},
    [GO_PROCESSOR_POOL] = {"runtime.p", "deferpool"},
    [GO_PROCESSOR_POOL_ITEMS] = {"runtime.p", "deferpoolbuf"},
    [GO_PROCESSOR_TIMERS] = {"runtime.p", "timers"},
    [GO_TIMERS_HEAP] = {"runtime.timers", "heap"},
    [GO_TIMER_ACTION] = {"runtime.timer", "f"},
    [GO_TIMER_ARGUMENT] = {"runtime.timer", "arg"},
    [GO_TIMER_STATE] = {"runtime.timer", "state"},
    [GO_TIMER_OLD_STATUS] = {"runtime.timer", "status"},
};

// A type shares its name with the pointer to it, so that has a star in front.
static bool is_name(struct cursor in, const char *name, bool has_star)
{
    cursor_u8(&in);
    size_t length = strlen(name);
    if (cursor_u8(&in) != length + has_star || (has_star && cursor_u8(&in) != '*'))
        return false;
    const uint8_t *text = cursor_bytes(&in, length);
    return text && memcmp(text, name, length) == 0;
}

static bool has_name_at(const struct target_memory *memory, uint64_t address, const char *name,
                        bool has_star)
{
    uint8_t bytes[MAX_NAME_BYTES];
    size_t size = min_u64(NAME_TEXT + has_star + strlen(name), sizeof bytes);
    return target_read(memory, address, bytes, size) &&
           is_name(cursor_over(bytes, size), name, has_star);
}

bool go_type_is(const struct go_table *table, const struct target_memory *memory, uint64_t bias,
                uint64_t type, const char *name)
{
    uint64_t offset = target_number(memory, type + TYPE_NAME, sizeof(uint32_t));
    return has_name_at(memory, go_table_program(table)->types.start + bias + offset, name, true);
}

// This searches the file, since reading all that in the process would add to its resident memory.
static void find_structs(const struct go_table *table, uint64_t *addresses)
{
    struct go_span types = go_table_program(table)->types;
    size_t size = types.end - types.start;
    if (size < TYPE_BYTES || size > MAX_TYPES_BYTES ||
        !target_read(go_table_file(table), types.end - 1, &(uint8_t){0}, 1))
        return;
    SCOPED(memory) uint8_t *bytes = memory_resize(NULL, size, 1);
    if (!target_read(go_table_file(table), types.start, bytes, size))
        return;
    for (size_t at = 0; at + TYPE_BYTES <= size; at += sizeof(uint64_t)) {
        if ((bytes[at + TYPE_KIND] & KIND_MASK) != KIND_STRUCT)
            continue;
        struct cursor offset = cursor_over(bytes + at + TYPE_NAME, sizeof(uint32_t));
        struct cursor name = cursor_over(bytes, size);
        cursor_bytes(&name, cursor_u32(&offset));
        for (size_t field = 0; field < GO_FIELD_COUNT; field++) {
            if (!addresses[field] && is_name(name, fields[field].type, true))
                addresses[field] = types.start + at;
        }
    }
}

// UINT64_MAX if there is no such field.
static uint64_t find_offset(const struct target_memory *memory, uint64_t type, const char *name)
{
    struct field_description list[MAX_FIELDS];
    size_t count = target_word(memory, type + STRUCT_FIELDS + sizeof(uint64_t));
    if (count > MAX_FIELDS ||
        !target_read(memory, target_word(memory, type + STRUCT_FIELDS), list, count * sizeof *list))
        return UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        if (has_name_at(memory, list[i].name, name, false))
            return list[i].offset;
    }
    return UINT64_MAX;
}

bool go_layout_read(const struct go_table *table, const struct target_memory *memory, uint64_t bias,
                    struct go_layout *layout)
{
    uint64_t structs[GO_FIELD_COUNT] = {0};
    find_structs(table, structs);
    for (size_t field = 0; field < GO_FIELD_COUNT; field++) {
        uint64_t offset = structs[field]
                              ? find_offset(memory, structs[field] + bias, fields[field].name)
                              : UINT64_MAX;
        offset >>= go_table_program(table)->minor == 18;
        if (field < GO_FIRST_OPTIONAL_FIELD && offset > GO_MAX_STRUCT_BYTES - 2 * sizeof(uint64_t))
            return false;
        layout->offsets[field] = offset <= UINT16_MAX ? (uint16_t)offset : 0;
    }
    return true;
}
