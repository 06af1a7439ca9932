#include "unwind/code_reader.h"

#include "base/proc.h"
#include "unwind/unwind_table.h"

struct cursor code_read(struct code_reader *reader, uint64_t address, size_t size)
{
    const struct code_range *code = reader->code;
    if (address < code->start || address >= code->end)
        return cursor_over(NULL, 0);
    uint64_t offset = address - reader->window_address;
    if (offset >= reader->window_size || reader->window_size - offset < size) {
        size_t wanted = min_u64(sizeof reader->window, code->end - address);
        const struct unwind_table *table = (const struct unwind_table *)code->module;
        reader->window_size =
            table ? binary_read(table->binary, address - code->bias, reader->window, wanted)
                  : proc_read_memory(reader->tid, address, reader->window, wanted);
        reader->window_address = address;
        offset = 0;
    }
    return cursor_over(reader->window + offset, min_u64(size, reader->window_size - offset));
}
