#include "analysis/ranking.h"

struct ranked *ranking_add(struct ranking *ranking, uint64_t key, struct cost cost)
{
    union map_value *place = map_put(&ranking->places, min_u64(key, UINT64_MAX - 1));
    if (!place->number) {
        vector_push(&ranking->rows, (struct ranked){.key = key, .arrival = ranking->rows.count});
        place->number = ranking->rows.count;
    }
    struct ranked *row = &ranking->rows.items[place->number - 1];
    cost_add(&row->cost, cost);
    return row;
}

void ranking_add_text(struct ranking *ranking, const char *text, struct cost cost)
{
    ranking_add(ranking, *text ? (uintptr_t)text : 0, cost)->text = text;
}

static int compare_rows(const void *left_item, const void *right_item)
{
    const struct ranked *left = left_item;
    const struct ranked *right = right_item;
    int order = cost_compare(left->cost, right->cost);
    return order ? order : COMPARE(left->arrival, right->arrival);
}

void ranking_sort(struct ranking *ranking)
{
    map_cleanup(&ranking->places);
    vector_sort(&ranking->rows, compare_rows);
}

void ranking_cleanup(struct ranking *ranking)
{
    vector_free(&ranking->rows);
    map_cleanup(&ranking->places);
}
