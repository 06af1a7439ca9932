#include "read/labels.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "read/moved_sources.h"

// The ways to lengthen a label, in the order in which they are tried.
enum detail {
    DETAIL_PARAMETERS,
    DETAIL_UNIT_NAME,
    DETAIL_UNIT_PATH,
    DETAIL_COUNT
};

struct side {
    struct label_set set;
    const char **units; // by function, as labels show them; NULL for the functions' own
    bool *is_repeat;    // by function: an earlier one has become the same as it; may be NULL
};

#define FUNCTION_EACH(function, side)                          \
    for (struct function * (function) = (side)->set.functions; \
         (function) < (side)->set.functions + (side)->set.count; (function)++)

static const char *unit_of(const struct side *side, const struct function *function)
{
    return side->units ? side->units[function - side->set.functions] : function->unit;
}

static uint64_t *count_in_module(const struct side *side, struct map *counts,
                                 const struct function *function, const char *text)
{
    uint32_t module = string_pool_intern(side->set.strings, function->module);
    return &map_put(counts, key_pair(module, string_pool_intern(side->set.strings, text)))->number;
}

// Adds the labels that several functions of one module have to `shared`. A static function that was
// both sampled and traced is there with its unit and without, and counts once.
static void count_labels(const struct side *side, struct map *counts, struct string_pool *shared)
{
    SCOPED(map) struct map with_units = {0};
    FUNCTION_EACH(function, side)
    {
        if (*function->unit)
            ++*count_in_module(side, &with_units, function, function->signature);
    }
    FUNCTION_EACH(function, side)
    {
        if ((side->is_repeat && side->is_repeat[function - side->set.functions]) ||
            (function->may_lack_unit &&
             *count_in_module(side, &with_units, function, function->signature)))
            continue;
        if (++*count_in_module(side, counts, function, function->label) > 1)
            string_pool_intern(shared, function->label);
    }
}

static const char *keep_label(const struct side *side, const char *name, const char *place)
{
    SCOPED(memory) char *label = string_format("%s (%s)", name, place);
    return string_pool_keep(side->set.strings, label);
}

static const char *lengthen(const struct side *side, const struct function *function,
                            enum detail detail)
{
    const char *unit = unit_of(side, function);
    if (detail == DETAIL_PARAMETERS)
        return function->signature;
    if (!*unit)
        return function->label;
    return keep_label(side, function->signature,
                      detail == DETAIL_UNIT_NAME ? path_base(unit) : unit);
}

// Adds the labels for which the side's recording does not have this detail at all, as `perf
// script` has no parameters. They could not be matched if the other side made them longer.
static void find_fixed_labels(const struct side *side, enum detail detail,
                              struct string_pool *fixed)
{
    SCOPED(string_pool) struct string_pool detailed = {0};
    FUNCTION_EACH(function, side)
    {
        if (!(detail == DETAIL_PARAMETERS ? function->may_lack_parameters
                                          : function->may_lack_unit))
            string_pool_intern(&detailed, function->label);
    }
    uint32_t detailed_end = string_pool_count(&detailed);
    FUNCTION_EACH(function, side)
    {
        if (*function->label && string_pool_intern(&detailed, function->label) >= detailed_end)
            string_pool_intern(fixed, function->label);
    }
}

static void lengthen_shared_labels(const struct side *sides, size_t count, enum detail detail)
{
    struct map counts[2] = {0};
    SCOPED(string_pool) struct string_pool labels = {0}; // the fixed ones, and then the shared
    for (size_t i = 0; count > 1 && i < count; i++)
        find_fixed_labels(&sides[i], detail, &labels);
    uint32_t fixed_end = string_pool_count(&labels);
    for (size_t i = 0; i < count; i++)
        count_labels(&sides[i], &counts[i], &labels);
    uint32_t shared_end = string_pool_count(&labels);
    for (size_t i = 0; i < count; i++) {
        FUNCTION_EACH(function, &sides[i])
        {
            // The modules of two recordings may differ in name, so a pair goes by the label alone.
            uint32_t id = count > 1 ? string_pool_intern(&labels, function->label) : 0;
            if (count > 1 ? id >= fixed_end && id < shared_end
                          : *count_in_module(&sides[i], &counts[i], function, function->label) > 1)
                function->label = lengthen(&sides[i], function, detail);
        }
        map_cleanup(&counts[i]);
    }
}

// What is known of the functions that have one label.
struct namesakes {
    const char *modules[2]; // by side: that of any of them
    bool is_shared;         // by several modules of a side
    uint8_t lone_sides;     // a bit for each side where one is in a module that only that side has
};

struct module_survey {
    struct string_pool labels;
    VECTOR(struct namesakes) namesakes; // by label
    struct string_pool modules;
    VECTOR(uint8_t) sides; // by module: a bit for each side that has it
};

static struct namesakes *namesakes_of(struct module_survey *survey, const struct function *function)
{
    uint32_t id = string_pool_intern(&survey->labels, function->label);
    vector_extend(&survey->namesakes, (size_t)id + 1);
    return &survey->namesakes.items[id];
}

static uint8_t *sides_of(struct module_survey *survey, const struct function *function)
{
    uint32_t id = string_pool_intern(&survey->modules, function->module);
    vector_extend(&survey->sides, (size_t)id + 1);
    return &survey->sides.items[id];
}

// Every module of Python has a `<module>`. If each side has one in a module that the other lacks,
// as with old.py and new.py, those keep the short label and so are matched.
static void add_modules(const struct side *sides, size_t count)
{
    const uint8_t both = BIT(0) | BIT(1);
    struct module_survey survey = {0};
    for (size_t i = 0; i < count; i++) {
        FUNCTION_EACH(function, &sides[i])
        *sides_of(&survey, function) |= (uint8_t)BIT(i);
    }
    for (size_t i = 0; i < count; i++) {
        FUNCTION_EACH(function, &sides[i])
        {
            struct namesakes *namesakes = namesakes_of(&survey, function);
            namesakes->modules[i] = namesakes->modules[i] ?: function->module;
            namesakes->is_shared |= !text_equals(namesakes->modules[i], function->module);
            if (!*function->module || *sides_of(&survey, function) != both)
                namesakes->lone_sides |= (uint8_t)BIT(i);
        }
    }
    for (size_t i = 0; i < count; i++) {
        FUNCTION_EACH(function, &sides[i])
        {
            if (!step_kind_is_source(function->kind) || !*function->module)
                continue;
            const struct namesakes *namesakes = namesakes_of(&survey, function);
            if (namesakes->is_shared &&
                (namesakes->lone_sides != both || *sides_of(&survey, function) == both))
                function->label = keep_label(&sides[i], function->label, function->module);
        }
    }
    string_pool_cleanup(&survey.labels);
    vector_free(&survey.namesakes);
    string_pool_cleanup(&survey.modules);
    vector_free(&survey.sides);
}

static void assign(const struct side *sides, size_t count, bool with_modules)
{
    for (size_t i = 0; i < count; i++) {
        FUNCTION_EACH(function, &sides[i])
        function->label = function->name;
    }
    for (enum detail detail = 0; detail < DETAIL_COUNT; detail++)
        lengthen_shared_labels(sides, count, detail);
    if (with_modules)
        add_modules(sides, count);
}

void labels_assign(struct label_set set, bool with_modules)
{
    assign(&(struct side){set}, 1, with_modules);
}

static void find_repeats(struct side *side)
{
    side->is_repeat = NEW_ARRAY(bool, side->set.count);
    SCOPED(string_pool) struct string_pool seen = {0};
    FUNCTION_EACH(function, side)
    {
        SCOPED(memory)
        char *key = string_format("%d\n%s\n%s\n%s", function->kind, function->signature,
                                  function->module, unit_of(side, function));
        uint32_t known = string_pool_count(&seen);
        side->is_repeat[function - side->set.functions] = string_pool_intern(&seen, key) < known;
    }
}

void labels_assign_pair(struct label_set old, struct label_set new)
{
    SCOPED(moved_sources) struct moved_sources moved = {0};
    moved_sources_match(&moved, (struct label_set[]){old, new});
    struct side sides[] = {{old, moved.units[0]}, {new, moved.units[1]}};
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        find_repeats(&sides[i]);
    assign(sides, COUNT_OF(sides), true);
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        free(sides[i].is_repeat);
}

// Whether `text` is the first `length` bytes of the place and a closing parenthesis.
static bool is_place(const char *text, const char *place, size_t length)
{
    return length && strncmp(text, place, length) == 0 && text_equals(text + length, ")");
}

bool label_could_be(const struct function *function, const char *text)
{
    if (!text_starts_with(text, function->signature))
        return false;
    text += strlen(function->signature);
    if (!text_starts_with(text, " ("))
        return false;
    text += strlen(" (");
    const char *const places[] = {path_base(function->unit), function->unit, function->module};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (is_place(text, places[i], strlen(places[i])) ||
            is_place(text, places[i], unit_file_length(places[i])))
            return true;
    }
    return false;
}
