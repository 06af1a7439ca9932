#include "page/series.h"

enum {
    MAX_SLICE_BITS = 62
};

// Whether an earlier row took it in. If not, the caller puts it at `index`.
static bool merge(struct page_series *series, const struct series_row *row, size_t index)
{
    unsigned bits = series->slice_bits;
    if (row->span_ns >> bits)
        return false;
    union map_value *latest = map_put(&series->latest, key_pair(row->thread, row->key));
    struct series_row *earlier = latest->number ? &series->rows.items[latest->number - 1] : NULL;
    if (!earlier || earlier->end_ns >> bits != row->end_ns >> bits) {
        latest->number = index + 1;
        return false;
    }
    uint64_t begin_ns = min_u64(excess_u64(earlier->end_ns, earlier->span_ns),
                                excess_u64(row->end_ns, row->span_ns));
    earlier->end_ns = max_u64(earlier->end_ns, row->end_ns);
    earlier->span_ns = earlier->span_ns || row->span_ns ? earlier->end_ns - begin_ns : 0;
    earlier->count += row->count;
    earlier->amount += row->amount;
    return true;
}

static void thin(struct page_series *series)
{
    uint64_t elapsed_ns =
        excess_u64(series->rows.items[series->rows.count - 1].end_ns, series->rows.items[0].end_ns);
    while (series->slice_bits < MAX_SLICE_BITS && elapsed_ns >> series->slice_bits > series->limit)
        series->slice_bits++;
    uint64_t last_ns = series->rows.items[series->rows.count - 1].end_ns;
    do {
        series->slice_bits += series->slice_bits < MAX_SLICE_BITS;
        map_cleanup(&series->latest);
        size_t kept = 0;
        VECTOR_EACH(row, &series->rows) {
            if (!merge(series, row, kept))
                series->rows.items[kept++] = *row;
        }
        series->rows.count = kept;
    } while (series->rows.count > series->limit / 4 * 3 && last_ns >> series->slice_bits &&
             series->slice_bits < MAX_SLICE_BITS);
    series->limit = max_u64(series->limit, series->rows.count / 3 * 4 + 2);
}

void page_series_add(struct page_series *series, struct series_row row)
{
    if (series->rows.count >= series->limit)
        thin(series);
    if (!series->slice_bits || !merge(series, &row, series->rows.count))
        vector_push(&series->rows, row);
}

// Column by column, as varints. Ends are differences, with the sign in the lowest bit.
void page_series_write(const struct page_series *series, struct document *document,
                       const char *name)
{
    if (!series->rows.count)
        return;
    SCOPED(buffer) struct buffer bytes = {0};
    uint64_t last_ns = 0;
    VECTOR_EACH(row, &series->rows) {
        buffer_varint(&bytes, row->end_ns >= last_ns ? (row->end_ns - last_ns) * 2
                                                     : (last_ns - row->end_ns) * 2 + 1);
        last_ns = row->end_ns;
    }
    VECTOR_EACH(row, &series->rows)
        buffer_varint(&bytes, row->span_ns);
    VECTOR_EACH(row, &series->rows)
        buffer_varint(&bytes, row->thread);
    VECTOR_EACH(row, &series->rows)
        buffer_varint(&bytes, row->key);
    VECTOR_EACH(row, &series->rows)
        buffer_varint(&bytes, row->count);
    VECTOR_EACH(row, &series->rows)
        buffer_varint(&bytes, row->amount);
    json_begin_object(&document->index, name);
    json_number_member(&document->index, "row_count", series->rows.count);
    json_number_member(&document->index, "slice_ns",
                       series->slice_bits ? BIT(series->slice_bits) : 0);
    document_add(document, "section", &bytes);
    json_end_object(&document->index);
}

void page_series_cleanup(struct page_series *series)
{
    vector_free(&series->rows);
    map_cleanup(&series->latest);
}
