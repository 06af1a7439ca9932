// The input is tried as a section of probes' notes, as patterns, and as events for the assembler.
#include "capture/probes/probe_notes.h"
#include "fuzz.h"
#include "model/probe_wire.h"
#include "state/transactions.h"

static void check(void *context, const struct transaction *transaction)
{
    assert(transaction->step_count >= 1 && transaction->step_count <= MAX_TXN_STEPS);
    for (size_t i = 1; i < transaction->step_count; i++)
        assert(transaction->steps[i].time_ns > transaction->steps[i - 1].time_ns);
    if (transaction->fate == TXN_WHOLE)
        free(memory_copy(transaction->counters, transaction->step_count * 2 * sizeof(uint64_t)));
}

static void assemble(struct cursor in)
{
    static const enum event_kind kinds[] = {EVENT_PROBE,      EVENT_PROBE_DATA,   EVENT_PROBE_DATA,
                                            EVENT_PROBE_DATA, EVENT_PROBE_DETAIL, EVENT_LOSS,
                                            EVENT_THREAD_END, EVENT_PROBE};
    SCOPED(catalog) struct catalog *catalog = catalog_create();
    const string_id names[] = {
        catalog_intern_string(catalog, "a"), catalog_intern_string(catalog, "b"),
        catalog_intern_string(catalog, LOSS_PROBES), catalog_intern_string(catalog, LOSS_SKIPPED)};
    for (uint32_t i = 0; i < 3; i++)
        catalog_intern_thread(catalog, (struct thread){1, 1 + i / 2, 0, names[i]});
    uint8_t options = cursor_u8(&in);
    SCOPED(txn_assembler)
    struct txn_assembler *assembler = txn_assembler_create(
        catalog, (struct txn_rules){options & 1 ? "a" : NULL, options & 2 ? "[ab]" : NULL, 2,
                                    .on_transaction = check});
    for (uint64_t time_ns = 0; cursor_left(&in) && time_ns < 100; time_ns++) {
        uint16_t bits = cursor_u16(&in);
        uint64_t values[2 + MAX_PROBE_COUNTERS] = {names[bits >> 5 & 3], bits >> 7 & 7,
                                                   names[bits >> 10 & 3], bits >> 12};
        txn_assembler_take(assembler, &(struct event){time_ns, NULL, kinds[bits & 7], bits >> 3 & 3,
                                                      .values = values});
    }
    txn_assembler_finish(assembler);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(vector) probe_note_list notes = {0};
    error_discard(probe_notes_parse(cursor_over(data, size), &notes));
    VECTOR_EACH(note, &notes)
        assert(strlen(note->name) + strlen(note->file) < size);
    SCOPED(memory)
    char *patterns = string_copy_part(size ? (const char *)data : "", min_u64(size, 64));
    probe_name_matches(patterns, "some_probe");
    assemble(cursor_over(data, size));
    return 0;
}
