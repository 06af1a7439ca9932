#include "history/classes.h"

void growth_set_add(struct growth_set *set, const char *name, int side, struct point point)
{
    uint32_t id = string_pool_intern(&set->names, name);
    vector_extend(&set->growths, id + 1);
    if (isfinite(point.size) && isfinite(point.cost))
        vector_push(&set->growths.items[id].sides[side], point);
}

void growth_set_add_table(struct growth_set *set, int side, const struct captured_table *points)
{
    for (size_t row = 0; row < points->row_count; row++) {
        const char *kind = captured_text(points, row, "kind");
        SCOPED(memory)
        char *name =
            string_format(*kind ? "%s (%s)" : "%s", captured_text(points, row, "function"), kind);
        growth_set_add(set, name, side,
                       (struct point){captured_value(points, row, "size"),
                                      captured_value(points, row, "cost")});
    }
}

void growth_set_cleanup(struct growth_set *set)
{
    VECTOR_EACH(growth, &set->growths) {
        vector_free(&growth->sides[OLD]);
        vector_free(&growth->sides[NEW]);
    }
    vector_free(&set->growths);
    string_pool_cleanup(&set->names);
}

void growth_set_compare(struct growth_set *set, struct class_row model, struct string_pool *strings,
                        class_rows *rows)
{
    for (uint32_t id = 0; id < set->growths.count; id++) {
        SCOPED(vector) bin_vector old = {0};
        SCOPED(vector) bin_vector new = {0};
        points_bin(&set->growths.items[id].sides[OLD], &old);
        points_bin(&set->growths.items[id].sides[NEW], &new);
        model.function = string_pool_keep(strings, string_pool_get(&set->names, id));
        model.change = bins_compare(&old, &new);
        if (model.change.old != FAMILY_COUNT && model.change.new != FAMILY_COUNT)
            vector_push(rows, model);
    }
}

void class_rows_write(const class_rows *rows, struct table_sink *sink)
{
    static const struct column columns[] = {
        {"benchmark", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING},
        {"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_LABEL},
        {"verdict", COLUMN_TEXT},
        {"old_model", COLUMN_TEXT},
        {"new_model", COLUMN_TEXT},
        {"divergence", COLUMN_REAL, COLUMN_DETAIL},
        {"whole_command", COLUMN_BOOL, COLUMN_SPARSE},
        {0},
    };
    static const struct table table = {"classes", "Complexity classes", columns};
    static const struct {
        int direction;
        const char *verdict;
    } order[] = {{1, "slower"}, {-1, "faster"}, {0, "same"}};
    sink->begin(sink, &table);
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        VECTOR_EACH(row, rows) {
            if (row->change.direction == order[i].direction)
                SINK_ROW(sink, cell_text(row->benchmark), cell_text(row->function),
                         cell_text(order[i].verdict), cell_text(family_name(row->change.old)),
                         cell_text(family_name(row->change.new)),
                         cell_real(row->change.growth_ratio), cell_bool(row->whole_command));
        }
    }
    table_sink_end(sink);
}
