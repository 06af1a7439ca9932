#include "capture/calls/patterns.h"

#include <inttypes.h>

#include "base/file.h"

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"

// The colons of "std::sort" and "[abi:cxx11]" do not end a library's name.
static struct pattern parse(const char *text, size_t length)
{
    struct pattern pattern = {.text = text, .glob = string_copy_part(text, length)};
    char *colon = strchr(pattern.glob, ':');
    bool is_tag = colon && colon - pattern.glob >= 4 && text_starts_with(colon - 4, "[abi");
    if (colon && colon[1] != ':' && !is_tag) {
        *colon = 0;
        pattern.library = pattern.glob;
        pattern.glob = string_copy(colon + 1);
    }
    return pattern;
}

void pattern_list_add(pattern_list *patterns, const text_vector *texts)
{
    VECTOR_EACH(text, texts)
        vector_push(patterns, parse(*text, strlen(*text)));
}

struct error *pattern_list_add_numbered(pattern_list *patterns, const text_vector *texts,
                                        bool bare_allowed, uint64_t most)
{
    VECTOR_EACH(text, texts) {
        const char *equals = strrchr(*text, '=');
        uint64_t number = 0;
        if (!equals && !bare_allowed)
            return error_new("'%s' is not FUNCTION=N", *text);
        TRY(count_parse(equals ? equals + 1 : *text, &number));
        if (!number || number > most)
            return error_new("the number in '%s' must be from 1 to %" PRIu64, *text, most);
        struct pattern pattern = equals ? parse(*text, (size_t)(equals - *text)) : parse("*", 1);
        pattern.number = number;
        vector_push(patterns, pattern);
    }
    return NULL;
}

void pattern_list_cleanup(pattern_list *patterns)
{
    VECTOR_EACH(pattern, patterns) {
        free(pattern->library);
        free(pattern->glob);
        for (size_t i = 0; i < NEAR_NAME_COUNT; i++)
            free(pattern->near[i].name);
    }
    vector_free(patterns);
}

bool pattern_matches_file(const struct pattern *pattern, const char *path)
{
    const char *name = path_base(path);
    const char *library = pattern->library;
    return !library || text_matches(library, name) || text_matches(library, path) ||
           (text_starts_with(name, library) &&
            (text_starts_with(name + strlen(library), ".so") ||
             (strstr(library, ".so") && name[strlen(library)] == '.')));
}

void pattern_consider(struct pattern *pattern, const char *name)
{
    const char *start = pattern->glob + strspn(pattern->glob, "*");
    SCOPED(memory) char *word = string_copy_part(start, strcspn(start, "*"));
    size_t length = strlen(word);
    // "parse" is near "json::parse", and "prase*" near "parse_line".
    SCOPED(memory)
    char *part = string_copy_part(name, start[length] ? strnlen(name, length) : strlen(name));
    size_t distance = 2 * edit_distance(word, part);
    if (length > 2 && strcasestr(name, word))
        distance = min_u64(distance, text_ends_with(name, word) ? 1 : 3);
    if (distance > max_u64(length, 3))
        return;
    for (size_t i = 0; i < NEAR_NAME_COUNT; i++) {
        if (pattern->near[i].name && text_equals(pattern->near[i].name, name))
            return;
        if (pattern->near[i].name && pattern->near[i].distance <= distance)
            continue;
        free(pattern->near[NEAR_NAME_COUNT - 1].name);
        memmove(&pattern->near[i + 1], &pattern->near[i],
                (NEAR_NAME_COUNT - 1 - i) * sizeof *pattern->near);
        pattern->near[i].name = string_copy(name);
        pattern->near[i].distance = distance;
        return;
    }
}

struct error *pattern_unmatched_error(const struct pattern *pattern, const char *what)
{
    SCOPED(buffer) struct buffer near = {0};
    for (size_t i = 0; i < NEAR_NAME_COUNT && pattern->near[i].name; i++)
        buffer_format(&near, "%s'%s'", i ? " or " : "; did you mean ", pattern->near[i].name);
    return error_new("no %s matches '%s'%s%s", what, pattern->text, buffer_text(&near),
                     near.count ? "?" : "");
}
