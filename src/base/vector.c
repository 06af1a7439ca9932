#include "base/vector.h"

void *vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    *capacity = max_u64(max_u64(needed, 8), *capacity * 2);
    return memory_resize(items, *capacity, item_size);
}

int compare_leading_u64(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

void string_list_cleanup(string_list *list)
{
    VECTOR_EACH(text, list)
        free(*text);
    vector_free(list);
}

void string_list_add_once(string_list *list, char *text)
{
    VECTOR_EACH(known, list) {
        if (strcmp(*known, text) == 0) {
            free(text);
            return;
        }
    }
    vector_push(list, text);
}

bool u64_vector_contains(const u64_vector *values, uint64_t value)
{
    VECTOR_EACH(item, values) {
        if (*item == value)
            return true;
    }
    return false;
}
