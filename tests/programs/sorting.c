// `sorting N` sorts N numbers in n log n time, or with QUADRATIC defined in n^2. Up to a few
// hundred numbers the two cost about the same.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "work.h"

#ifdef QUADRATIC
static SEPARATE void insert_sorted(uint32_t *values, uint32_t *spare, long count)
{
    for (long end = 1; end < count; end++) {
        uint32_t value = values[end];
        long at = end;
        for (; at && values[at - 1] > value; at--) {
            values[at] = values[at - 1];
            AFTER_CALL();
        }
        values[at] = value;
    }
}
#define SORT insert_sorted
#else
static SEPARATE void merge_sort(uint32_t *values, uint32_t *spare, long count)
{
    long half = count / 2;
    if (!half)
        return;
    merge_sort(values, spare, half);
    merge_sort(values + half, spare, count - half);
    for (long left = 0, right = half, out = 0; out < count; out++) {
        int takes_left = right == count || (left < half && values[left] <= values[right]);
        spare[out] = values[takes_left ? left++ : right++];
    }
    memcpy(values, spare, (size_t)count * sizeof *values);
}
#define SORT merge_sort
#endif

int main(int count, char **words)
{
    long size = count > 1 ? atol(words[1]) : 1000;
    uint32_t *values = calloc(2 * (size_t)size, sizeof *values);
    uint64_t state = 1;
    for (int pass = 0; pass < 8; pass++) {
        for (long i = 0; i < size; i++)
            values[i] = (uint32_t)((state = state * 6364136223846793005ULL + 1) >> 32);
        SORT(values, values + size, size);
    }
    int in_order = values[0] <= values[size - 1];
    free(values);
    return !in_order;
}
