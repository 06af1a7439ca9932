#include "agent/heap/python_free_list_search.h"

#include "agent/python/own_memory.h"

#define PAGE_BYTES KIB(4)
enum {
    MAX_SEARCHED_BYTES = 1 << 20,
    MAX_LIST_LENGTH = 2000,
    LONGEST_RECYCLED_TUPLE = 19,
    // From 3.14, the lists are one run of these, from the floats' to the bound methods'.
    CHAIN_BYTES = 16,
    CHAINS_IN_3_14 = 39,
    CHAINS_IN_3_15 = 41,
};

enum kind {
    KIND_LIST = PYTHON_LISTS,
    KIND_DICT = PYTHON_DICTS,
    KIND_KEYS = PYTHON_DICT_KEYS,
    KIND_FLOAT,
    KIND_SHORT_TUPLE,
    KIND_LONG_TUPLE,
    KIND_METHOD,
};

struct search {
    uint64_t home;
    uint64_t start; // of what is searched
    uint64_t end;
    bool lacks_function;
    void *key;
    // Of Python's C API.
    void *(*new_float)(double value);
    void *(*new_tuple)(ssize_t size);
    void *(*new_list)(ssize_t size);
    void *(*new_dict)(void);
    void *(*new_method)(void *function, void *self);
    void *(*new_string)(const char *text);
    int (*set_item)(void *dict, void *key, void *value);
    python_releaser *release;
    void (*fetch_error)(void **type, void **value, void **traceback);
    void (*restore_error)(void *type, void *value, void *traceback);
};

struct pair {
    void *first;
    void *second;
};

static void *export_of(const char *name)
{
    return code_find_export((uintptr_t)python_process.functions.set_allocator, name);
}

static void *need(struct search *search, const char *name)
{
    void *function = export_of(name);
    search->lacks_function |= !function;
    return function;
}

static void *make(const struct search *search, enum kind kind)
{
    switch (kind) {
    case KIND_LIST:
        return search->new_list(0);
    case KIND_FLOAT:
        return search->new_float(0);
    case KIND_SHORT_TUPLE:
        return search->new_tuple(1);
    case KIND_LONG_TUPLE:
        return search->new_tuple(LONGEST_RECYCLED_TUPLE);
    case KIND_METHOD:
        return search->new_method(search->key, search->key);
    default:
        break;
    }
    void *dict = search->new_dict();
    if (dict && kind == KIND_KEYS)
        search->set_item(dict, search->key, search->key);
    return dict;
}

static struct pair make_pair(const struct search *search, enum kind kind)
{
    void *first = make(search, kind);
    return (struct pair){first, make(search, kind)};
}

// The first goes to its list first.
static void release_pair(const struct search *search, struct pair pair)
{
    search->release(pair.first);
    search->release(pair.second);
}

static int32_t count_at(uint64_t address)
{
    return *(const volatile int32_t *)memory_at(address);
}

// 0 if there is none. Keys come and go with a dict, whose count is then `ignored`.
static uint64_t find_count(const struct search *search, enum kind kind, uint64_t ignored)
{
    release_pair(search, make_pair(search, kind));
    for (uint64_t at = search->start; at < search->end; at += sizeof(int32_t)) {
        int32_t count = count_at(at);
        if (count < 2 || count > MAX_LIST_LENGTH || at == ignored)
            continue;
        struct pair pair = make_pair(search, kind);
        bool fell = count_at(at) == count - 2;
        search->release(pair.first);
        bool rose = count_at(at) == count - 1;
        search->release(pair.second);
        if (fell && rose && count_at(at) == count)
            return at;
    }
    return 0;
}

// Takes the last two items of the array, and puts them back the other way round. Returns the blocks
// that now end it. A dict has its keys after two words.
static struct pair swap_last_items(const struct search *search, enum kind kind)
{
    struct pair pair = make_pair(search, kind);
    struct pair blocks = pair;
    size_t keys = python_process.layout->header_bytes / sizeof(void *) + 2;
    if (kind == KIND_KEYS && pair.first && pair.second)
        blocks = (struct pair){((void **)pair.first)[keys], ((void **)pair.second)[keys]};
    release_pair(search, pair);
    return blocks;
}

static bool has_pair(uint64_t address, struct pair pair)
{
    return pair.first && python_word_at(address) == (uintptr_t)pair.first &&
           python_word_at(address + sizeof(void *)) == (uintptr_t)pair.second;
}

static bool find_array(struct search *search, enum kind kind, struct python_free_lists *found)
{
    uint64_t count = find_count(
        search, kind, kind == KIND_KEYS ? search->home + found->arrays[PYTHON_DICTS].count : 0);
    struct pair last = swap_last_items(search, kind);
    for (uint64_t at = search->start; count && at + sizeof last <= search->end;
         at += sizeof(void *)) {
        if (!has_pair(at, last) || !has_pair(at, last = swap_last_items(search, kind)))
            continue;
        struct python_free_array *array = &found->arrays[kind];
        array->count = (uint32_t)(count - search->home);
        array->items =
            (uint32_t)(at - (uint64_t)(count_at(count) - 2) * sizeof(void *) - search->home);
        array->free = need(search, kind != KIND_KEYS                   ? "PyObject_GC_Del"
                                   : python_process.layout->minor < 13 ? "PyObject_Free"
                                                                       : "PyMem_Free");
        if (kind == KIND_KEYS)
            return true;
        void *object = make(search, kind);
        array->destructor = object ? python_destructor_of(object) : NULL;
        search->release(object);
        return object;
    }
    return false;
}

// Its ends have been found by experiment, so they must be as far apart as is expected.
static bool add_run(const struct search *search, uint64_t first, uint64_t last, size_t count,
                    size_t stride, struct python_free_lists *found)
{
    if (!first || last != first + (count - 1) * stride)
        return false;
    for (uint64_t at = first; at <= last; at += stride)
        found->chain_counts[found->chains++] = (uint32_t)(at - search->home);
    return true;
}

static bool find_all(struct search *search, struct python_free_lists *found)
{
    uint32_t minor = python_process.layout->minor;
    uint64_t floats = find_count(search, KIND_FLOAT, 0);
    *found = (struct python_free_lists){.has_arrays = minor < 14};
    if (!found->has_arrays)
        return add_run(search, floats, find_count(search, KIND_METHOD, 0),
                       minor == 14 ? CHAINS_IN_3_14 : CHAINS_IN_3_15, CHAIN_BYTES, found);
    return add_run(search, floats, floats, 1, 1, found) &&
           add_run(search, find_count(search, KIND_SHORT_TUPLE, 0),
                   find_count(search, KIND_LONG_TUPLE, 0), LONGEST_RECYCLED_TUPLE, sizeof(int32_t),
                   found) &&
           find_array(search, KIND_LIST, found) && find_array(search, KIND_DICT, found) &&
           find_array(search, KIND_KEYS, found) && !search->lacks_function;
}

static bool is_readable(uint64_t address)
{
    uint64_t word;
    return own_memory_read(NULL, address, &word, sizeof word);
}

// Nothing tells how large the home is, but a search ends at what it finds. A library's variables
// are at its end.
static void set_bounds(struct search *search)
{
    bool is_library = python_process.layout->minor == 9;
    uint64_t edge = search->home + (is_library ? python_process.code.size : 0);
    search->start = search->end = edge & -sizeof(uint64_t);
    while (search->end - search->start < MAX_SEARCHED_BYTES) {
        if (is_library && search->start > search->home && is_readable(search->start - sizeof edge))
            search->start = (search->start - 1) & -PAGE_BYTES;
        else if (!is_library && is_readable(search->end))
            search->end = (search->end + PAGE_BYTES) & -PAGE_BYTES;
        else
            break;
    }
}

bool python_free_lists_search(uint64_t home, struct python_free_lists *found)
{
    struct search search = {.home = home};
    search.new_float = need(&search, "PyFloat_FromDouble");
    search.new_tuple = need(&search, "PyTuple_New");
    search.new_list = need(&search, "PyList_New");
    search.new_dict = need(&search, "PyDict_New");
    search.new_method = need(&search, "PyMethod_New");
    search.new_string = need(&search, "PyUnicode_FromString");
    search.set_item = need(&search, "PyDict_SetItem");
    search.release = need(&search, "Py_DecRef");
    search.fetch_error = need(&search, "PyErr_Fetch");
    search.restore_error = need(&search, "PyErr_Restore");
    // A debug build asserts that the counts are true.
    if (search.lacks_function || export_of("_Py_NegativeRefcount"))
        return false;
    set_bounds(&search);
    void *error[3];
    search.fetch_error(&error[0], &error[1], &error[2]);
    search.key = search.new_string("k");
    // Before 3.12, making a container can start a collection, but not while an error is set.
    if (python_process.layout->minor < 12)
        search.restore_error(search.new_string("e"), NULL, NULL);
    bool is_found = search.key && find_all(&search, found);
    search.release(search.key);
    search.restore_error(error[0], error[1], error[2]);
    return is_found;
}
