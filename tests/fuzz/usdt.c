// A static probe's note, and the patterns that choose probes and functions.
#include "capture/calls/usdt.h"

#include <assert.h>

#include "capture/calls/patterns.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    // The addresses and names are of no interest, and would keep the fuzzer from the arguments.
    SCOPED(memory) char *text = string_copy_part((const char *)data, size);
    SCOPED(buffer) struct buffer note = {0};
    vector_extend(&note, 3 * sizeof(uint64_t) + 2);
    buffer_append(&note, text, strlen(text) + 1);
    struct usdt_probe probe;
    usdt_parse(cursor_over(data, size), &probe);
    bool parsed = usdt_parse(cursor_over(note.items, note.count), &probe);
    assert(parsed && probe.argument_count <= MAX_UPROBE_FETCHES);
    for (size_t i = 0; i < probe.argument_count; i++)
        assert(probe.fetches[i].base < REGISTER_COUNT && probe.fetches[i].index < REGISTER_COUNT &&
               probe.fetches[i].load_bytes <= 8);
    SCOPED(buffer) struct buffer shown = {0};
    usdt_format(&probe, &(struct uprobe_hit){.fetched = {size, ~size}, .texts = {text}}, &shown);

    SCOPED(pattern_list) pattern_list patterns = {0};
    const text_vector texts = {(const char *[]){text}, 1};
    pattern_list_add(&patterns, &texts);
    error_discard(pattern_list_add_numbered(&patterns, &texts, true, 6));
    pattern_consider(patterns.items, "main");
    error_discard(pattern_unmatched_error(patterns.items, "function"));
    return 0;
}
