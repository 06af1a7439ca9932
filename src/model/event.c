#include "model/event.h"

#include "base/text.h"

#define SCHEMA_ENTRY(kind, name) [kind] = &name##_schema,

static const struct schema foreign_schema = {"", EVENT_FOREIGN, 0, NULL};
static const struct schema *const schemas[EVENT_KIND_COUNT] = {&foreign_schema,
                                                               ALL_EVENTS(SCHEMA_ENTRY)};

const struct schema *schema_of(enum event_kind kind)
{
    return schemas[kind];
}

const struct schema *schema_named(const char *name)
{
    for (size_t kind = EVENT_FOREIGN + 1; kind < EVENT_KIND_COUNT; kind++) {
        if (text_equals(schemas[kind]->name, name))
            return schemas[kind];
    }
    return NULL;
}

int schema_find_field(const struct schema *schema, const char *name)
{
    for (size_t i = 0; i < schema->field_count; i++) {
        if (text_equals(schema->fields[i].name, name))
            return (int)i;
    }
    return -1;
}

bool sampled_event_is_clock(const char *name)
{
    // Imported names may have modifiers, as in "cpu-clock:u".
    size_t length = strcspn(name, ":/");
    return length > strlen("-clock") &&
           text_starts_with(name + length - strlen("-clock"), "-clock");
}
