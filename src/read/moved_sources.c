#include "read/moved_sources.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

enum {
    SIDE_COUNT = 2
};

// A function that has a unit. Texts are ids in the result's strings.
struct place {
    uint32_t group; // of the functions that it might be taken for
    uint32_t side;
    uint32_t line; // 0 if the unit has none
    uint32_t file;
    function_id function;
};

typedef VECTOR(struct place) place_vector;

size_t unit_file_length(const char *unit)
{
    const char *colon = strrchr(unit, ':');
    bool has_line = colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")];
    return has_line ? (size_t)(colon - unit) : strlen(unit);
}

static uint32_t intern_part(struct string_pool *strings, const char *text, size_t length)
{
    SCOPED(memory) char *part = string_copy_part(text, length);
    return string_pool_intern(strings, part);
}

static int compare_places(const void *left, const void *right)
{
    const struct place *a = left;
    const struct place *b = right;
    return COMPARE(key_pair(a->group, a->side), key_pair(b->group, b->side))
               ?: COMPARE(a->line, b->line);
}

// Groups them by signature, and by the path or only the name of their file.
static void sort_into_groups(place_vector *places, const struct label_set *sides,
                             const struct string_pool *strings, bool by_path)
{
    SCOPED(string_pool) struct string_pool groups = {0};
    VECTOR_EACH(place, places) {
        const char *file = string_pool_get(strings, place->file);
        SCOPED(memory)
        char *key = string_format("%s\n%s", sides[place->side].functions[place->function].signature,
                                  by_path ? file : path_base(file));
        place->group = string_pool_intern(&groups, key);
    }
    vector_sort(places, compare_places);
}

// The places of a group, on each side.
struct group {
    struct place *first[SIDE_COUNT];
    size_t count[SIDE_COUNT];
};

// False after the last. `next` starts as 0.
static bool next_group(const place_vector *places, size_t *next, struct group *group)
{
    if (*next == places->count)
        return false;
    uint32_t id = places->items[*next].group;
    for (uint32_t side = 0; side < SIDE_COUNT; side++) {
        size_t first = *next;
        while (*next < places->count && places->items[*next].group == id &&
               places->items[*next].side == side)
            ++*next;
        group->first[side] = places->items + first;
        group->count[side] = *next - first;
    }
    return true;
}

// 0 unless the side's places are all in one file.
static uint32_t only_file(const struct group *group, size_t side)
{
    for (size_t i = 1; i < group->count[side]; i++) {
        if (group->first[side][i].file != group->first[side]->file)
            return 0;
    }
    return group->count[side] ? group->first[side]->file : 0;
}

// What is left of two paths without the folders and the name that they end with alike.
static uint64_t differing_starts(struct string_pool *strings, const char *old, const char *new)
{
    size_t old_length = strlen(old);
    size_t new_length = strlen(new);
    while (old_length && new_length && old[old_length - 1] == new[new_length - 1]) {
        old_length--;
        new_length--;
    }
    while ((old_length && old[old_length - 1] != '/') ||
           (new_length && new[new_length - 1] != '/')) {
        old_length++;
        new_length++;
    }
    uint32_t old_start = intern_part(strings, old, old_length);
    return key_pair(old_start, intern_part(strings, new, new_length));
}

// The old start and the new one that most functions agree on.
static uint64_t find_checkouts(const place_vector *places, struct string_pool *strings)
{
    SCOPED(map) struct map votes = {0};
    uint64_t best = 0;
    uint64_t most = 0;
    struct group group;
    for (size_t next = 0; next_group(places, &next, &group);) {
        uint32_t old = only_file(&group, 0);
        uint32_t new = only_file(&group, 1);
        if (!old || !new || old == new)
            continue;
        uint64_t starts =
            differing_starts(strings, string_pool_get(strings, old), string_pool_get(strings, new));
        uint64_t count = ++map_put(&votes, starts)->number;
        best = count > most ? starts : best;
        most = max_u64(most, count);
    }
    return best;
}

// A file that both sides have is in neither checkout, or both ran it from the same one.
static void drop_checkouts(place_vector *places, struct string_pool *strings, uint64_t starts)
{
    SCOPED(map) struct map files = {0};
    VECTOR_EACH(place, places)
        map_put(&files, key_pair(place->side, place->file))->number = 1;
    VECTOR_EACH(place, places) {
        const char *start =
            string_pool_get(strings, (uint32_t)(place->side ? starts : starts >> 32));
        const char *file = string_pool_get(strings, place->file);
        if (text_starts_with(file, start) && !map_find(&files, key_pair(!place->side, place->file)))
            place->file = string_pool_intern(strings, file + strlen(start));
    }
}

static void match_lines(const struct group *group)
{
    size_t common = 0;
    bool is_reordered = false;
    for (size_t old = 0, new = 0; old < group->count[0] && new < group->count[1];) {
        int order = COMPARE(group->first[0][old].line, group->first[1][new].line);
        common += order == 0;
        is_reordered |= order == 0 && old != new;
        old += order <= 0;
        new += order >= 0;
    }
    if (common == min_u64(group->count[0], group->count[1]))
        return;
    bool keeps_order = group->count[0] == group->count[1] && !is_reordered;
    for (size_t i = 0; i < group->count[0]; i++)
        group->first[0][i].line = keeps_order ? group->first[1][i].line : 0;
    for (size_t i = 0; !keeps_order && i < group->count[1]; i++)
        group->first[1][i].line = 0;
}

void moved_sources_match(struct moved_sources *moved, const struct label_set sides[2])
{
    struct string_pool *strings = &moved->strings;
    SCOPED(vector) place_vector places = {0};
    for (uint32_t side = 0; side < SIDE_COUNT; side++) {
        moved->units[side] = NEW_ARRAY(const char *, sides[side].count);
        for (function_id id = 0; id < sides[side].count; id++) {
            const char *unit = moved->units[side][id] = sides[side].functions[id].unit;
            size_t length = unit_file_length(unit);
            uint32_t line = unit[length] ? (uint32_t)strtoul(unit + length + 1, NULL, 10) : 0;
            if (length)
                vector_push(&places,
                            (struct place){0, side, line, intern_part(strings, unit, length), id});
        }
    }
    sort_into_groups(&places, sides, strings, false);
    drop_checkouts(&places, strings, find_checkouts(&places, strings));
    sort_into_groups(&places, sides, strings, true);
    struct group group;
    for (size_t next = 0; next_group(&places, &next, &group);)
        match_lines(&group);
    VECTOR_EACH(place, &places) {
        const char *file = string_pool_get(strings, place->file);
        SCOPED(memory) char *unit = place->line ? string_format("%s:%u", file, place->line) : NULL;
        moved->units[place->side][place->function] = string_pool_keep(strings, unit ?: file);
    }
}

void moved_sources_cleanup(struct moved_sources *moved)
{
    for (size_t side = 0; side < SIDE_COUNT; side++)
        free((void *)moved->units[side]);
    string_pool_cleanup(&moved->strings);
}
