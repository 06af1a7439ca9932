#include "runtimes/python/objects.h"

#include "base/text.h"
#include "runtimes/python/python.h"

enum {
    MAX_ENTRIES = 1 << 16,
    MAX_SET_SLOTS = 1 << 20,
    MAX_BASES = 16,
    WORD = sizeof(uint64_t),
    DIGIT_BITS = 30,
};

// Past an object's header.
enum {
    TYPE_NAME = 8,
    TYPE_BASIC_SIZE = 16,
    TYPE_FLAGS = 152,
    TYPE_BASE = 240,
    TYPE_DICT_OFFSET = 272,
    DICT_KEYS = 16,
    DICT_VALUES = 24,
    SET_MASK = 16,
    SET_TABLE = 24,
    LIST_ITEMS = 8,
    INT_DIGITS = 8,
};

enum type_flag {
    HAS_INLINE_VALUES = 1 << 2, // from 3.13
    HAS_MANAGED_DICT = 1 << 4,  // from 3.11
};

struct object_type {
    char name[64];
    uint64_t address;
    uint64_t base;
};

static size_t read_within_budget(const struct target_memory *memory, uint64_t address, void *data,
                                 size_t size)
{
    struct python_objects *objects = memory->context;
    objects->reads_left = excess_u64(objects->reads_left, 1 + size / (8 * WORD));
    return objects->reads_left ? objects->source->read(objects->source, address, data, size) : 0;
}

void python_objects_init(struct python_objects *objects, const struct python_layout *layout,
                         const struct target_memory *source, uint64_t most_reads)
{
    *objects = (struct python_objects){
        layout, {read_within_budget, source->pid, source->tid, objects}, source, most_reads};
}

void python_objects_cleanup(struct python_objects *objects)
{
    MAP_EACH(entry, &objects->types)
        free(entry->value.pointer);
    map_cleanup(&objects->types);
}

uint64_t object_field(struct python_objects *objects, uint64_t object, uint64_t offset)
{
    return object ? target_word(&objects->memory, object + objects->layout->header_bytes + offset)
                  : 0;
}

// NULL if there can be none at that address.
static const struct object_type *type_at(struct python_objects *objects, uint64_t address)
{
    if (!address || address % WORD)
        return NULL;
    union map_value *slot = map_put(&objects->types, address);
    if (!slot->pointer) {
        struct object_type *type = slot->pointer = NEW(struct object_type);
        type->address = address;
        type->base = object_field(objects, address, TYPE_BASE);
        objects->memory.read(&objects->memory, object_field(objects, address, TYPE_NAME),
                             type->name, sizeof type->name - 1);
    }
    return slot->pointer;
}

static const struct object_type *type_of(struct python_objects *objects, uint64_t object)
{
    return object % WORD ? NULL : type_at(objects, object_field(objects, object, -(uint64_t)WORD));
}

const char *object_type_name(struct python_objects *objects, uint64_t object)
{
    const struct object_type *type = type_of(objects, object);
    return type ? type->name : "";
}

bool object_has_type(struct python_objects *objects, uint64_t object, const char *names)
{
    const struct object_type *type = type_of(objects, object);
    for (int depth = 0; type && *type->name && depth < MAX_BASES; depth++) {
        if (text_list_contains(names, type->name))
            return true;
        type = type_at(objects, type->base);
    }
    return false;
}

uint64_t object_bytes(struct python_objects *objects, uint64_t object)
{
    const struct object_type *type = type_of(objects, object);
    return type ? object_field(objects, type->address, TYPE_BASIC_SIZE) : 0;
}

char *object_string(struct python_objects *objects, uint64_t object)
{
    return object_has_type(objects, object, "str")
               ? python_string(objects->layout, &objects->memory, object)
               : NULL;
}

uint64_t object_integer(struct python_objects *objects, uint64_t object)
{
    if (!object_has_type(objects, object, "int"))
        return 0;
    int64_t size = (int64_t)object_field(objects, object, PYTHON_SIZE);
    uint64_t count = objects->layout->minor >= 12 ? (uint64_t)size >> 3
                     : size < 0                   ? -(uint64_t)size
                                                  : (uint64_t)size;
    uint32_t digits[3] = {0};
    target_read(&objects->memory, object + objects->layout->header_bytes + INT_DIGITS, digits,
                min_u64(count, COUNT_OF(digits)) * sizeof *digits);
    return digits[0] | (uint64_t)digits[1] << DIGIT_BITS | (uint64_t)digits[2] << 2 * DIGIT_BITS;
}

// Leaves none if they cannot all be read.
static void read_words(struct python_objects *objects, uint64_t address, uint64_t count,
                       u64_vector *words)
{
    if (!objects->reads_left)
        return;
    vector_reserve(words, count);
    if (target_read(&objects->memory, address, words->items + words->count, count * WORD))
        words->count += count;
}

static void list_set(struct python_objects *objects, uint64_t set, u64_vector *items)
{
    uint64_t slots = min_u64(object_field(objects, set, SET_MASK) + 1, MAX_SET_SLOTS);
    SCOPED(vector) u64_vector table = {0};
    read_words(objects, object_field(objects, set, SET_TABLE), 2 * slots, &table);
    // Each slot is a key and its hash, which is -1 where one has been removed.
    for (size_t i = 0; i < table.count; i += 2) {
        if (table.items[i] && table.items[i + 1] != UINT64_MAX)
            vector_push(items, table.items[i]);
    }
}

void object_list_items(struct python_objects *objects, uint64_t object, u64_vector *items)
{
    const struct python_layout *layout = objects->layout;
    uint64_t count = min_u64(object_field(objects, object, PYTHON_SIZE), MAX_ENTRIES);
    if (object_has_type(objects, object, "tuple")) // which has a hash from 3.14
        read_words(objects, object + layout->header_bytes + (layout->minor >= 14 ? 2U : 1U) * WORD,
                   count, items);
    else if (object_has_type(objects, object, "list"))
        read_words(objects, object_field(objects, object, LIST_ITEMS), count, items);
    else if (object_has_type(objects, object, "set"))
        list_set(objects, object, items);
}

struct key_table {
    uint64_t entries; // their address
    uint64_t count;
    bool has_hashes; // before each key and value
};

// A PyDictKeysObject is a head, a hash table of indexes, and then the entries.
static struct key_table find_key_table(struct python_objects *objects, uint64_t keys)
{
    uint64_t head[5];
    bool is_old = objects->layout->minor < 11;
    if (!target_read(&objects->memory, keys, head, is_old ? sizeof head : sizeof head - WORD))
        return (struct key_table){0};
    if (is_old) {
        uint64_t index_bytes = head[1] <= UINT8_MAX ? 1 : head[1] <= UINT16_MAX ? 2 : 4;
        return (struct key_table){keys + sizeof head + head[1] * index_bytes, head[4], true};
    }
    uint64_t table_bytes = UINT64_C(1) << (head[1] >> 8 & 63);
    bool is_general = (head[1] >> 16 & 0xff) == 0; // as against keys that are all strs
    return (struct key_table){keys + sizeof head - WORD + table_bytes, head[3], is_general};
}

// Instances of a class share their keys, and then have `values` of their own.
static void list_entries(struct python_objects *objects, uint64_t keys, uint64_t values,
                         dict_entries *entries)
{
    struct key_table table = find_key_table(objects, keys);
    if (values && objects->layout->minor >= 13) { // they start with their capacity
        table.count = min_u64(table.count, target_number(&objects->memory, values, 1));
        values += WORD;
    }
    size_t width = table.has_hashes ? 3 : 2;
    SCOPED(vector) u64_vector words = {0};
    read_words(objects, table.entries, min_u64(table.count, MAX_ENTRIES) * width, &words);
    for (size_t i = 0; i < words.count / width; i++) {
        const uint64_t *entry = &words.items[i * width];
        uint64_t value =
            values ? target_word(&objects->memory, values + i * WORD) : entry[width - 1];
        if (value)
            vector_push(entries, (struct dict_entry){table.has_hashes ? entry[0] : 0,
                                                     entry[width - 2], value});
    }
}

void dict_list_entries(struct python_objects *objects, uint64_t dict, dict_entries *entries)
{
    if (object_has_type(objects, dict, "dict"))
        list_entries(objects, object_field(objects, dict, DICT_KEYS),
                     object_field(objects, dict, DICT_VALUES), entries);
}

static uint64_t find_entry(struct python_objects *objects, const dict_entries *entries,
                           const char *key)
{
    VECTOR_EACH(entry, entries) {
        if (object_field(objects, entry->key, PYTHON_SIZE) != strlen(key))
            continue;
        SCOPED(memory) char *text = object_string(objects, entry->key);
        if (text && text_equals(text, key))
            return entry->value;
    }
    return 0;
}

uint64_t dict_find(struct python_objects *objects, uint64_t dict, const char *key)
{
    SCOPED(vector) dict_entries entries = {0};
    dict_list_entries(objects, dict, &entries);
    return find_entry(objects, &entries, key);
}

// The words before such an instance lead to its dict or, until it needs one, to its values alone.
static void list_managed(struct python_objects *objects, uint64_t object, uint64_t type,
                         dict_entries *entries)
{
    const struct python_layout *layout = objects->layout;
    const struct target_memory *memory = &objects->memory;
    uint64_t dict = target_word(memory, object - (layout->is_free_threaded ? 1U : 3U) * WORD);
    uint64_t values = 0;
    if (layout->minor == 11) {
        values = target_word(memory, object - 4 * WORD);
    } else if (layout->minor == 12) {
        values = dict & 1 ? dict + 1 : 0;
    } else if (!dict && object_field(objects, type, TYPE_FLAGS) & HAS_INLINE_VALUES) {
        values = object + object_bytes(objects, object);
        values = target_number(memory, values + 3, 1) ? values : 0; // whether they are valid
    }
    uint64_t cached_keys = layout->minor == 11 ? 856 : layout->minor < 15 ? 864 : 872;
    if (values)
        list_entries(objects, object_field(objects, type, cached_keys), values, entries);
    else
        dict_list_entries(objects, dict, entries);
}

void object_list_attributes(struct python_objects *objects, uint64_t object, dict_entries *entries)
{
    const struct object_type *type = type_of(objects, object);
    if (!type)
        return;
    int64_t offset = (int64_t)object_field(objects, type->address, TYPE_DICT_OFFSET);
    if (objects->layout->minor >= 11 &&
        object_field(objects, type->address, TYPE_FLAGS) & HAS_MANAGED_DICT)
        list_managed(objects, object, type->address, entries);
    else if (offset > 0)
        dict_list_entries(objects, target_word(&objects->memory, object + (uint64_t)offset),
                          entries);
}

uint64_t object_attribute(struct python_objects *objects, uint64_t object, const char *name)
{
    SCOPED(vector) dict_entries entries = {0};
    object_list_attributes(objects, object, &entries);
    return find_entry(objects, &entries, name);
}

uint64_t interpreter_module(struct python_objects *objects, uint64_t interpreter, const char *name)
{
    return dict_find(
        objects, target_word(&objects->memory, interpreter + objects->layout->interpreter.modules),
        name);
}
