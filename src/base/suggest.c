#include "base/suggest.h"

#include "base/text.h"

enum {
    MAX_COMPARED_LETTERS = 32,
    MAX_LISTED_WORDS = 16
};

size_t edit_distance(const char *left, const char *right)
{
    size_t columns = strnlen(right, MAX_COMPARED_LETTERS);
    size_t row[MAX_COMPARED_LETTERS + 1] = {0};
    for (size_t j = 0; j <= columns; j++)
        row[j] = j;
    for (size_t i = 0; i < MAX_COMPARED_LETTERS && left[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= columns; j++) {
            size_t replaced = diagonal + (left[i] != right[j - 1]);
            diagonal = row[j];
            row[j] = min_u64(replaced, min_u64(row[j], row[j - 1]) + 1);
        }
    }
    return row[columns];
}

struct error *unknown_word_error(const char *what, const char *word, const text_vector *known)
{
    const char *nearest = NULL;
    size_t least = min_u64(3, strlen(word) / 2 + 1);
    SCOPED(buffer) struct buffer all = {0};
    VECTOR_EACH(candidate, known) {
        size_t distance = strlen(word) > 3 && text_starts_with(*candidate, word)
                              ? 1
                              : edit_distance(word, *candidate);
        if (distance < least) {
            least = distance;
            nearest = *candidate;
        }
        buffer_format(&all, "%s%s", all.count ? ", " : "", *candidate);
    }
    if (nearest)
        return error_new("unknown %s '%s'; did you mean '%s'?", what, word, nearest);
    if (known->count > MAX_LISTED_WORDS || word[0] == '-')
        return error_new("unknown %s '%s'; see --help", what, word);
    return error_new("unknown %s '%s'; choose from %s", what, word, buffer_text(&all));
}
