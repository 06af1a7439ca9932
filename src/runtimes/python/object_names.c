// Finds what a program calls one of its objects, such as a lock. Only names are read, never values.
#include <inttypes.h>

#include "runtimes/python/calls.h"

enum {
    SEARCHED_CALLS = 3,
    SEARCHED_OWNERS = 256 // of a call's variables, or its globals
};

static char *find_key(struct python_objects *objects, const dict_entries *entries, uint64_t value)
{
    VECTOR_EACH(entry, entries) {
        if (entry->value == value)
            return object_string(objects, entry->key);
    }
    return NULL;
}

// As in "Account.lock".
static char *find_attribute(struct python_objects *objects, const dict_entries *owners,
                            uint64_t object)
{
    for (size_t i = 0; i < min_u64(owners->count, SEARCHED_OWNERS); i++) {
        uint64_t owner = owners->items[i].value;
        if (object_has_type(objects, owner, "module,type,function"))
            continue;
        SCOPED(vector) dict_entries attributes = {0};
        object_list_attributes(objects, owner, &attributes);
        SCOPED(memory) char *name = find_key(objects, &attributes, object);
        if (name)
            return string_format("%s.%s", object_type_name(objects, owner), name);
    }
    return NULL;
}

void python_append_name(struct python_objects *objects, const python_calls *calls, uint64_t object,
                        struct buffer *out)
{
    SCOPED(vector) dict_entries globals = {0};
    SCOPED(vector) dict_entries variables = {0};
    size_t searched = 0;
    uint64_t last_dict = 0;
    VECTOR_EACH(call, calls) {
        if (python_call_is_plumbing(call) || searched++ >= SEARCHED_CALLS)
            continue;
        uint64_t dict = python_call_globals(objects, call);
        if (dict != last_dict)
            dict_list_entries(objects, last_dict = dict, &globals);
        python_call_list_variables(objects, call, &variables);
    }
    SCOPED(memory) char *name = find_key(objects, &globals, object);
    if (name)
        return buffer_append_text(out, name);
    // Other objects may go by these names too, so the address tells them apart.
    name = find_attribute(objects, &variables, object)
               ?: find_key(objects, &variables, object) ?: find_attribute(objects, &globals, object);
    buffer_format(out, "%s%s0x%" PRIx64, name ?: "", name ? " at " : "", object);
}
