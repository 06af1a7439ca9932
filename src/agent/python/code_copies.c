// Copies the parts of a code object that name a frame: see runtimes/python/codes.c.
#include "agent/python/interpreter.h"
#include "agent/ring.h"

enum {
    SENT_SETS = 1 << 12,
    SENT_WAYS = 4,
};

// What has been sent lately. One that is pushed out is just sent again.
static _Atomic uint64_t sent[SENT_SETS][SENT_WAYS];

// False if the record is lost. What cannot be read is left out, and the recorder finds it missing.
static bool send_bytes(struct own_memory *memory, uint64_t address, uint64_t size)
{
    for (uint64_t done = 0, part; done < size; done += part) {
        part = min_u64(size - done, PYTHON_PIECE_BYTES);
        size_t words = 1 + (part + sizeof(uint64_t) - 1) / sizeof(uint64_t);
        struct wire_record *record = ring_reserve(words);
        if (!record)
            return false;
        record->words[0] = address + done;
        if (!own_memory_read(size > OWN_BLOCK_BYTES && memory != OWN_MEMORY_TRUSTED ? NULL : memory,
                             address + done, record->words + 1, part)) {
            ring_cancel();
            break;
        }
        record->stamp = link_stamp();
        ring_commit(record, PYTHON_CODE_PIECE, words, part);
    }
    return true;
}

static bool send_string(const struct python_layout *layout, struct own_memory *memory,
                        uint64_t string)
{
    uint64_t fields = string + layout->header_bytes;
    uint64_t length = own_memory_word(memory, fields + PYTHON_SIZE);
    uint64_t state =
        own_memory_word(memory, fields + PYTHON_STRING_STATE) >> layout->string.kind_shift;
    return send_bytes(memory, string, python_string_bytes(layout, length, state));
}

__attribute__((noinline)) static bool send_code(const struct python_layout *layout,
                                                struct own_memory *memory,
                                                const struct python_item *frame)
{
    uint64_t code = frame->code;
    uint64_t table = own_memory_word(memory, code + layout->code.line_table) + layout->header_bytes;
    uint64_t table_bytes = own_memory_word(memory, table + PYTHON_SIZE);
    if (table_bytes > PYTHON_COPIED_TABLE_BYTES)
        return true;
    // The line table is the last of the fields that are read.
    struct wire_record *record;
    if (!send_bytes(memory, code, layout->code.line_table + sizeof(uint64_t)) ||
        !send_string(layout, memory, own_memory_word(memory, code + layout->code.name)) ||
        !send_string(layout, memory, own_memory_word(memory, code + layout->code.file)) ||
        !send_bytes(memory, table, PYTHON_BYTES_DATA + table_bytes) || !(record = ring_reserve(2)))
        return false;
    record->words[0] = code;
    record->words[1] = frame->identity;
    record->stamp = link_stamp();
    ring_commit(record, PYTHON_CODE_END, 2, 0);
    return true;
}

// The recorder knows each process apart, so a forked child sends everything again.
void python_send_code(const struct python_layout *layout, struct own_memory *memory,
                      const struct python_item *frame)
{
    uint64_t mark = frame->identity ^ link_state() ^ link_process.number;
    _Atomic uint64_t *set = sent[frame->identity % SENT_SETS];
    for (size_t way = 0; way < SENT_WAYS; way++) {
        if (atomic_load_explicit(&set[way], memory_order_acquire) == mark)
            return;
    }
    if (!send_code(layout, memory, frame))
        return;
    for (size_t way = SENT_WAYS - 1; way; way--)
        set[way] = set[way - 1];
    set[0] = mark;
}
