// The `workloads` of sonde.yml. Generators have the keys and defaults that Perun gives them.
#include "base/text.h"
#include "history/config.h"
#include "history/config_keys.h"

#define AT(member) offsetof(struct generator, member)

static const struct key common_keys[] = {{"type", KEY_OTHER}, {"id", KEY_TEXT, AT(id)}, {0}};
static const struct key singleton_keys[] = {{"value", KEY_TEXT, AT(value)}, {0}};
static const struct key integer_keys[] = {
    {"min_range", KEY_COUNT, AT(least)},
    {"max_range", KEY_COUNT, AT(greatest)},
    {"step", KEY_COUNT, AT(step)},
    {"factor", KEY_REAL, AT(factor)},
    {0},
};
static const struct key string_keys[] = {
    {"min_len", KEY_COUNT, AT(least)}, {"max_len", KEY_COUNT, AT(greatest)},
    {"step_len", KEY_COUNT, AT(step)}, {"factor", KEY_REAL, AT(factor)},
    {"seed", KEY_COUNT, AT(seed)},     {0},
};
static const struct key text_file_keys[] = {
    {"min_lines", KEY_COUNT, AT(least)},
    {"max_lines", KEY_COUNT, AT(greatest)},
    {"step", KEY_COUNT, AT(step)},
    {"factor", KEY_REAL, AT(factor)},
    {"min_rows", KEY_COUNT, AT(least_columns)},
    {"max_rows", KEY_COUNT, AT(greatest_columns)},
    {"randomize_rows", KEY_SWITCH, AT(random_columns)},
    {"seed", KEY_COUNT, AT(seed)},
    {0},
};
static const struct key external_keys[] = {
    {"external_generator", KEY_TEXT, AT(command)},
    {"output_dir", KEY_TEXT, AT(folder)},
    {"file_format", KEY_TEXT, AT(file_format)},
    {"seed", KEY_COUNT, AT(seed)},
    {0},
};

// From GENERATOR_SINGLETON on. The first two keys of each are required.
static const char *const type_names[] = {"singleton", "integer",  "string",
                                         "textfile",  "external", NULL};
static const struct key *const type_keys[] = {singleton_keys, integer_keys, string_keys,
                                              text_file_keys, external_keys};

bool config_is_generator_key(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(type_keys); i++) {
        for (const struct key *key = type_keys[i]; key->name; key++) {
            if (text_equals(key->name, name))
                return true;
        }
    }
    return text_equals(name, "type") || text_equals(name, "id");
}

struct error *config_read_generator(const struct node *node, struct generator *generator)
{
    *generator = (struct generator){.value = node->text,
                                    .step = 1,
                                    .seed = 1,
                                    .least_columns = 5,
                                    .greatest_columns = 80,
                                    .random_columns = true};
    if (node->kind == NODE_TEXT)
        return NULL;
    if (node->kind != NODE_MAP)
        return node_error(node,
                          "a workload is words for the command, or a generator with a `type`");
    size_t type;
    TRY(keys_require(node, "type", "integer"));
    TRY(keys_choose(node_member(node, "type"), "type", type_names, &type));
    generator->type = (enum generator_type)(GENERATOR_SINGLETON + type);
    const struct key *keys = type_keys[type];
    TRY(keys_read(node, (struct key_group[]){{common_keys, generator}, {keys, generator}, {0}}));
    for (size_t i = 0; i < 2 && keys[i].name; i++)
        TRY(keys_require(node, keys[i].name, keys[i].type == KEY_COUNT ? "1000" : "..."));
    const struct node *factor = node_member(node, "factor");
    if (factor && generator->factor <= 1)
        return node_error(factor, "it must be more than 1");
    if (factor && (node_member(node, "step") || node_member(node, "step_len")))
        return node_error(factor, "give a step or a factor, not both");
    return node_blame(node, generator_check(generator));
}
