// Python's objects, read from outside: types, dicts, attributes, sequences, sets and ints. An
// object is its address, and 0 is none: every function takes 0, or an object of another type, and
// then gives nothing. The layouts are those of each version's Include/ folder.
//
// Limits: 65,536 entries of a dict and items of a sequence; a million slots of a set; 16 base
// classes. Walks nest, so each question also has a budget of reads, after which all of them fail.
#pragma once

#include "base/map.h"
#include "base/vector.h"
#include "runtimes/python/layout.h"
#include "runtimes/target_memory.h"

// One question's view of the process. It must not be moved.
struct python_objects {
    const struct python_layout *layout;
    struct target_memory memory; // `source`, within the budget
    const struct target_memory *source;
    uint64_t reads_left;
    struct map types; // by address
};

void python_objects_init(struct python_objects *objects, const struct python_layout *layout,
                         const struct target_memory *source, uint64_t most_reads);
void python_objects_cleanup(struct python_objects *objects);

// The word that is `offset` bytes past the object's header.
uint64_t object_field(struct python_objects *objects, uint64_t object, uint64_t offset);

// As in "Event" or "_thread.lock"; "" if it is not known.
const char *object_type_name(struct python_objects *objects, uint64_t object);
// Whether its type, or a base of that, has one of the comma-separated names.
bool object_has_type(struct python_objects *objects, uint64_t object, const char *names);
// Of the part that its type lays out.
uint64_t object_bytes(struct python_objects *objects, uint64_t object);

// A str as UTF-8, or NULL. The caller frees it.
char *object_string(struct python_objects *objects, uint64_t object);
// The low 64 bits of an int's magnitude.
uint64_t object_integer(struct python_objects *objects, uint64_t object);
// Appends the items of a tuple, a list or a set.
void object_list_items(struct python_objects *objects, uint64_t object, u64_vector *items);

struct dict_entry {
    uint64_t hash; // 0 where the dict keeps none. That of a small int is the int
    uint64_t key;
    uint64_t value;
};
typedef VECTOR(struct dict_entry) dict_entries;

void dict_list_entries(struct python_objects *objects, uint64_t dict, dict_entries *entries);
uint64_t dict_find(struct python_objects *objects, uint64_t dict, const char *key);
// Those of an instance or a module itself: not its class's, and not those in __slots__.
void object_list_attributes(struct python_objects *objects, uint64_t object, dict_entries *entries);
uint64_t object_attribute(struct python_objects *objects, uint64_t object, const char *name);

// From that interpreter's sys.modules.
uint64_t interpreter_module(struct python_objects *objects, uint64_t interpreter, const char *name);
