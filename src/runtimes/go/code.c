#include "runtimes/go/code.h"

#include "base/map.h"
#include "base/text.h"

enum {
    MAX_CACHED = 1 << 18,
    MAX_SEARCHED_FUNCTION_BYTES = 1 << 18,
};

struct go_code {
    struct go_table *table;
    VECTOR(struct go_place) places;
    struct map place_indexes; // by address; each is one more than the index
    // Each value of these is one more than the answer.
    struct map callees;    // by return address
    struct map call_sites; // by the two functions
    struct map functions;  // by the address of a name
};

static const struct {
    const char *name;
    enum go_role role;
} roles[] = {
    {"runtime.mcall", GO_LEAVES_GOROUTINE},
    {"runtime.morestack", GO_LEAVES_GOROUTINE},
    {"gogo", GO_LEAVES_GOROUTINE},
    {"runtime.asmcgocall", GO_CALLS_C},
    {"runtime.cgocallback", GO_CALLED_FROM_C},
    {"runtime.systemstack_switch", GO_STANDS_FOR_C},
    {"runtime.asyncPreempt", GO_INJECTED},
    {"runtime.sigpanic", GO_INJECTED},
    {"runtime.sigpanic0", GO_INJECTED},
    {"runtime.sigtramp", GO_SIGNAL_ENTRY},
    {"runtime.sigreturn", GO_SIGNAL_RETURN},
    {"runtime.sigreturn__sigaction", GO_SIGNAL_RETURN},
};

struct go_code *go_code_create(struct go_table *table)
{
    struct go_code *code = NEW(struct go_code);
    code->table = table;
    return code;
}

void go_code_destroy(struct go_code *code)
{
    go_table_destroy(code->table);
    vector_free(&code->places);
    map_cleanup(&code->place_indexes);
    map_cleanup(&code->callees);
    map_cleanup(&code->call_sites);
    map_cleanup(&code->functions);
    free(code);
}

struct go_table *go_code_table(const struct go_code *code)
{
    return code->table;
}

// An adapter between Go's two calling conventions has the name of the function that it calls.
static enum go_role role_of(const struct go_function *function)
{
    for (size_t i = 0; i < COUNT_OF(roles) && !function->is_wrapper; i++) {
        if (text_equals(function->name, roles[i].name))
            return roles[i].role;
    }
    return function->is_outermost ? GO_OUTERMOST : GO_ORDINARY;
}

static struct go_place read_place(const struct go_table *table, uint64_t address)
{
    struct go_function function;
    if (!go_table_find(table, address, &function))
        return (struct go_place){function.start, function.end, ""};
    return (struct go_place){
        .start = function.start,
        .end = function.end,
        .name = function.name,
        .stack_delta = go_table_stack_delta(table, &function, address),
        .role = role_of(&function),
        .is_go = true,
        .sets_stack = function.sets_stack,
        .is_wrapper = function.is_wrapper && !go_table_is_inlined(table, &function, address),
    };
}

static union map_value *cache_slot(struct map *cache, uint64_t key)
{
    if (cache->count > MAX_CACHED)
        map_cleanup(cache);
    return map_put(cache, key);
}

static bool is_in_text(const struct go_code *code, uint64_t address)
{
    const struct go_span *text = &go_table_program(code->table)->text;
    return address >= text->start && address < text->end;
}

struct go_place go_code_place(struct go_code *code, uint64_t address)
{
    if (!is_in_text(code, address))
        return (struct go_place){.name = ""};
    union map_value *index = cache_slot(&code->place_indexes, address);
    if (!index->number) {
        code->places.count = code->place_indexes.count - 1;
        vector_push(&code->places, read_place(code->table, address));
        index->number = code->places.count;
    }
    return code->places.items[index->number - 1];
}

uint64_t go_code_callee(struct go_code *code, uint64_t return_address)
{
    if (!is_in_text(code, return_address))
        return 0;
    union map_value *known = cache_slot(&code->callees, return_address);
    uint8_t instruction[8];
    if (!known->number && target_read(go_table_file(code->table), return_address - go_call_bytes,
                                      instruction, go_call_bytes))
        known->number = go_call_target(instruction, return_address) + 1;
    return excess_u64(known->number, 1);
}

static uint64_t search_for_call(struct go_code *code, uint64_t caller, uint64_t callee)
{
    struct go_place place = go_code_place(code, caller);
    size_t size = place.end - place.start;
    if (!place.is_go || place.start != caller || size > MAX_SEARCHED_FUNCTION_BYTES)
        return 0;
    SCOPED(memory) uint8_t *bytes = memory_resize(NULL, size + 1, 1);
    if (!target_read(go_table_file(code->table), caller, bytes, size))
        return 0;
    uint64_t site = 0;
    for (size_t end = go_call_bytes; end <= size; end++) {
        if (go_call_target(bytes + end - go_call_bytes, caller + end) == callee)
            site = site ? caller : caller + end - 1;
    }
    return site;
}

uint64_t go_code_call_site(struct go_code *code, uint64_t caller, uint64_t callee)
{
    if (!is_in_text(code, caller) || !is_in_text(code, callee))
        return 0;
    union map_value *known =
        cache_slot(&code->call_sites, hash_u64(hash_u64(caller) + callee) >> 1);
    known->number = known->number ?: search_for_call(code, caller, callee) + 1;
    return known->number - 1;
}

uint64_t go_code_function(struct go_code *code, const char *name)
{
    union map_value *known = map_put(&code->functions, (uintptr_t)name);
    struct go_function function;
    if (!known->number)
        known->number =
            1 + (go_table_find_named(code->table, name, &function) ? function.start : 0);
    return known->number - 1;
}
