#include "fleet/push.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/units.h"
#include "clickhouse/rows.h"
#include "fleet/lookup.h"

#define INSERT_BYTES MIB(16)

struct upload {
    struct database *database;
    struct digest digest;
    uint64_t attempt;
};

struct error *labels_check(const text_vector *labels)
{
    VECTOR_EACH(label, labels) {
        if (!strchr(*label, '=') || **label == '=')
            return error_new("the label '%s' is not of the form KEY=VALUE", *label);
    }
    return NULL;
}

void labels_add(text_vector *labels, string_list *made, const char *key, const char *value)
{
    if (!value)
        return;
    vector_push(made, string_format("%s=%s", key, value));
    vector_push(labels, made->items[made->count - 1]);
}

static struct error *drop_known(struct database *database, const char *table, struct map *ids)
{
    SCOPED(buffer) struct buffer known = {0};
    TRY(lookup_hashes(database, table, "hash", ids, &known));
    for (struct cursor in = cursor_over(known.items, known.count);
         cursor_left(&in) >= sizeof(uint64_t);)
        map_remove(ids, cursor_u64(&in) & INT64_MAX);
    return NULL;
}

static struct error *insert_if_large(struct database *database, const char *table,
                                     struct buffer *rows)
{
    if (rows->count < INSERT_BYTES)
        return NULL;
    TRY(database_insert(database, table, rows));
    rows->count = 0;
    return NULL;
}

static struct error *
insert_each(const struct upload *upload, const char *table, const struct map *ids,
            void (*write)(const struct digest *digest, uint32_t id, struct buffer *rows))
{
    SCOPED(buffer) struct buffer rows = {0};
    MAP_EACH(entry, ids) {
        write(&upload->digest, (uint32_t)entry->value.number, &rows);
        TRY(insert_if_large(upload->database, table, &rows));
    }
    return database_insert(upload->database, table, &rows);
}

// Frames go first, so the store has the frames of every stack that it has.
static struct error *push_stacks(const struct upload *upload, uint64_t *new_count)
{
    const struct digest *digest = &upload->digest;
    const struct catalog *catalog = recording_catalog(digest->recording);
    SCOPED(map) struct map stacks = {0};
    for (uint32_t id = 1; id < digest->rows.count; id++) {
        stack_id stack = ((const struct digest_row *)pool_get(&digest->rows, id))->stack;
        map_put(&stacks, digest->stack_hashes.items[stack])->number = stack;
    }
    TRY(drop_known(upload->database, "{stacks}", &stacks));
    SCOPED(map) struct map frames = {0};
    MAP_EACH(entry, &stacks) {
        for (stack_id id = (stack_id)entry->value.number; id;
             id = catalog_stack(catalog, id)->parent) {
            frame_id frame = catalog_stack(catalog, id)->frame;
            map_put(&frames, digest->frame_hashes.items[frame])->number = frame;
        }
    }
    TRY(drop_known(upload->database, "{frames}", &frames));
    TRY(insert_each(upload, "{frames}", &frames, digest_write_frame));
    *new_count = stacks.count;
    return insert_each(upload, "{stacks}", &stacks, digest_write_stack);
}

static void row_upload(struct buffer *rows, const struct upload *upload)
{
    buffer_fixed(rows, upload->digest.begin_unix_ns / SECONDS(86400), sizeof(uint16_t));
    row_number(rows, upload->digest.identity);
    row_number(rows, upload->attempt);
}

static struct error *push_samples(const struct upload *upload)
{
    const struct digest *digest = &upload->digest;
    const struct catalog *catalog = recording_catalog(digest->recording);
    SCOPED(buffer) struct buffer rows = {0};
    for (uint32_t id = 1; id < digest->rows.count; id++) {
        const struct digest_row *row = pool_get(&digest->rows, id);
        row_upload(&rows, upload);
        row_text(&rows, catalog_string(catalog, row->comm));
        row_text(&rows, catalog_string(catalog, row->event));
        row_number(&rows, digest->stack_hashes.items[row->stack]);
        vector_push(&rows, (uint8_t)row->ending);
        row_number(&rows, digest->sums.items[id].samples);
        row_number(&rows, digest->sums.items[id].weight);
        TRY(insert_if_large(upload->database, "{samples}", &rows));
    }
    return database_insert(upload->database, "{samples}", &rows);
}

static void gather_labels(const struct info *facts, const text_vector *given, struct info *labels)
{
    SCOPED(info) struct info all = {0};
    if (info_get(facts, "machine.host"))
        info_set(&all, LABEL_FACT "host", info_get(facts, "machine.host"));
    VECTOR_EACH(fact, &facts->entries) {
        if (text_starts_with(fact->key, LABEL_FACT))
            info_set(&all, fact->key, fact->value);
    }
    labels_to_facts(given, &all);
    VECTOR_EACH(label, &all.entries) {
        if (!info_get(labels, label->key))
            info_set(labels, label->key, info_get(&all, label->key));
    }
}

void labels_to_facts(const text_vector *labels, struct info *facts)
{
    VECTOR_EACH(label, labels) {
        size_t length = strcspn(*label, "=");
        SCOPED(memory) char *key = string_format(LABEL_FACT "%.*s", (int)length, *label);
        info_set(facts, key, *label + length + 1);
    }
}

static struct error *commit(const struct upload *upload, const text_vector *given)
{
    const struct digest *digest = &upload->digest;
    const struct recording_health *health = recording_health(digest->recording);
    SCOPED(info) struct info labels = {0};
    gather_labels(recording_info(digest->recording), given, &labels);
    SCOPED(buffer) struct buffer row = {0};
    row_upload(&row, upload);
    row_number(&row, digest->begin_unix_ns);
    row_number(&row, digest->duration_ns);
    row_number(&row, digest->rows.count - 1);
    row_number(&row, digest->lost);
    vector_push(&row, health->cut_short || health->damaged_chunks);
    buffer_varint(&row, labels.entries.count);
    VECTOR_EACH(label, &labels.entries)
        row_text(&row, label->key + strlen(LABEL_FACT));
    buffer_varint(&row, labels.entries.count);
    VECTOR_EACH(label, &labels.entries)
        row_text(&row, label->value);
    return database_insert(
        upload->database,
        "{uploads} (day, upload, attempt, begin_unix_ns, duration_ns, row_count, lost, "
        "is_cut_short, label_keys, label_values)",
        &row);
}

static void upload_cleanup(struct upload *upload)
{
    digest_cleanup(&upload->digest);
}

struct error *push_recording(struct database *database, struct recording *recording,
                             struct time_range range, const text_vector *labels,
                             struct push_result *result)
{
    SCOPED(upload) struct upload upload = {database, .attempt = database_new_attempt()};
    *result = (struct push_result){.is_refused = true};
    TRY(digest_make(&upload.digest, recording, range));
    uint64_t retention_ns = database_retention_ns(database);
    if (retention_ns && upload.digest.begin_unix_ns + upload.digest.duration_ns <
                            excess_u64(clock_read_ns(CLOCK_REALTIME), retention_ns))
        return error_new("it is older than the store's retention of %s",
                         duration_text(retention_ns).text);
    *result = (struct push_result){upload.digest.samples};
    if (!upload.digest.sums.count)
        return NULL;
    // This only saves work: readers take one attempt of each upload, however many there are.
    SCOPED(buffer) struct buffer earlier = {0};
    TRY(database_select(database, &earlier,
                        "SELECT attempt FROM {uploads} WHERE upload = %" PRIu64 " LIMIT 1",
                        upload.digest.identity));
    result->was_there = earlier.count;
    if (result->was_there)
        return NULL;
    TRY(push_stacks(&upload, &result->new_stacks));
    TRY(push_samples(&upload));
    return commit(&upload, labels);
}
