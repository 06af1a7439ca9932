// A typed, growable array. All zeros is an empty vector. Growing moves the items.
#pragma once

#include <string.h>

#include "base/memory.h"

#define VECTOR(type)     \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

NEVER_NULL void *vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

#define VECTOR_ITEM_SIZE(vector) sizeof(__typeof__(*(vector)->items))

// Makes room for `extra` more items.
#define vector_reserve(vector, extra)                                                    \
    do {                                                                                 \
        size_t needed_ = (vector)->count + (extra);                                      \
        if (UNLIKELY(needed_ > (vector)->capacity || !(vector)->items))                  \
            (vector)->items = vector_grow((vector)->items, &(vector)->capacity, needed_, \
                                          VECTOR_ITEM_SIZE(vector));                     \
    } while (0)

#define vector_push(vector, ...)                            \
    do {                                                    \
        __typeof__(*(vector)->items) pushed_ = __VA_ARGS__; \
        vector_reserve(vector, 1);                          \
        (vector)->items[(vector)->count++] = pushed_;       \
    } while (0)

// Grows the vector to at least `wanted` items; new ones are zero.
#define vector_extend(vector, wanted)                                                        \
    do {                                                                                     \
        size_t added_ = excess_u64(wanted, (vector)->count);                                 \
        if (added_ || !(vector)->items) {                                                    \
            vector_reserve(vector, added_);                                                  \
            memset((vector)->items + (vector)->count, 0, VECTOR_ITEM_SIZE(vector) * added_); \
            (vector)->count += added_;                                                       \
        }                                                                                    \
    } while (0)

#define vector_sort(vector, compare)                                                    \
    do {                                                                                \
        if ((vector)->count > 1)                                                        \
            qsort((vector)->items, (vector)->count, VECTOR_ITEM_SIZE(vector), compare); \
    } while (0)

#define vector_free(vector)                       \
    do {                                          \
        free((vector)->items);                    \
        (vector)->items = NULL;                   \
        (vector)->count = (vector)->capacity = 0; \
    } while (0)

#define VECTOR_EACH(item, vector)                                  \
    for (__typeof__ (*(vector)->items)(*(item)) = (vector)->items; \
         (item) && (item) < (vector)->items + (vector)->count; (item)++)

// SCOPED(vector) frees any vector, since `items` is its first member.
static inline void vector_cleanup(void *vector)
{
    memory_cleanup(vector);
}

// For items sorted by a leading uint64_t: how many have a key that is <= `key`.
static inline size_t sorted_rank(const void *items, size_t count, size_t item_size, uint64_t key)
{
    size_t low = 0;
    size_t high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        uint64_t found;
        memcpy(&found, (const char *)items + middle * item_size, sizeof found);
        if (found <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

#define vector_rank(vector, key) \
    sorted_rank((vector)->items, (vector)->count, VECTOR_ITEM_SIZE(vector), key)

// The qsort order that sorted_rank() expects.
int compare_leading_u64(const void *left, const void *right);

typedef VECTOR(uint32_t) u32_vector;
typedef VECTOR(uint64_t) u64_vector;
// Borrowed strings.
typedef VECTOR(const char *) text_vector;
// Owned strings: release with string_list_cleanup().
typedef VECTOR(char *) string_list;

void string_list_cleanup(string_list *list);
// Takes `text`, and drops it if the list already has an equal string.
void string_list_add_once(string_list *list, char *text);
bool u64_vector_contains(const u64_vector *values, uint64_t value);
