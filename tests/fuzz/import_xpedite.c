// The input is tried as appinfo.txt, and after a valid start as samples in binary and as CSV.
#include "fuzz.h"
#include "import/xpedite_files.h"

static void read_samples(struct buffer *bytes, bool is_csv)
{
    SCOPED(xpedite_samples) struct xpedite_samples samples = {0};
    bool found = !error_discard(
        xpedite_samples_open(fmemopen(bytes->items, bytes->count, "r"), is_csv, &samples));
    for (struct xpedite_sample sample;
         found && !error_discard(xpedite_samples_next(&samples, &sample, &found));)
        assert(sample.counter_count <= MAX_PROBE_COUNTERS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(buffer) struct buffer bytes = {0};
    buffer_append_text(&bytes, size % 2 ? "Id=1|Name=a|RecorderReturnSite=" : "");
    buffer_append(&bytes, data, size);
    SCOPED(xpedite_app) struct xpedite_app app = {0};
    error_discard(xpedite_app_parse(buffer_text(&bytes), &app));

    bytes.count = 0;
    buffer_append_text(&bytes, "Tsc,ReturnSite,Data");
    buffer_append(&bytes, data, size);
    read_samples(&bytes, true);

    // A header with no probes and the head of a segment, or else one with a probe table.
    const uint64_t start[] = {0xC01DC01DC0FFEEEE,     size % 3 ? 0x200 : 0x210, 0, 0, 1,
                              size % 3 ? 0 : BIT(32), 0x5CA1AB1E887A57EF,       0, 0, size / 2};
    bytes.count = 0;
    buffer_append(&bytes, start, size % 3 ? sizeof start : 48);
    buffer_append(&bytes, data, size);
    read_samples(&bytes, false);
    return 0;
}
