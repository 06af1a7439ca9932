// The input is a sample type, then perf records.
#include "fuzz.h"
#include "perf/record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor in = cursor_over(data, size);
    struct perf_layout layout = {cursor_u64(&in), perf_unwind_register_mask()};
    for (struct perf_record record;
         cursor_left(&in) && !error_discard(perf_record_decode(&in, &layout, &record));) {
        if (record.type == PERF_RECORD_SAMPLE) {
            free(memory_copy(record.sample.stack.bytes, record.sample.stack.size));
            free(memory_copy(record.sample.kernel_addresses, 8 * record.sample.kernel_count));
        } else if (record.type == PERF_RECORD_MMAP2) {
            assert(strlen(record.mapping.path) < size);
        }
    }
    return 0;
}
