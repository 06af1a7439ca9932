#include "analysis/heap/profile.h"

void tally_list_add(struct tally_list *list, uint64_t key, const struct tally *tally)
{
    uint64_t *place = &map_put(&list->places, key)->number;
    if (!*place) {
        vector_push(&list->rows, (struct keyed_tally){.key = key});
        *place = list->rows.count;
    }
    tally_add(&list->rows.items[*place - 1].tally, tally);
}

static int compare_rows(const void *left, const void *right)
{
    const struct keyed_tally *a = left;
    const struct keyed_tally *b = right;
    return COMPARE(b->rank, a->rank) ?: COMPARE(a->key, b->key);
}

void tally_list_sort(struct tally_list *list, enum heap_measure measure)
{
    VECTOR_EACH(row, &list->rows)
        row->rank = round(row->tally.of[measure]);
    vector_sort(&list->rows, compare_rows);
}

void tally_list_cleanup(struct tally_list *list)
{
    vector_free(&list->rows);
    map_cleanup(&list->places);
}
