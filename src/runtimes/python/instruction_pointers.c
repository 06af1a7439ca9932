#include "runtimes/python/instruction_pointers.h"

enum {
    MAX_SITES = 4096,
    // A location is trusted while it has nine tenths of the leader's votes, less these.
    SPARE_VOTES = 3,
};

struct python_call_site {
    uint64_t slots;
    uint64_t votes[PYTHON_LOCATION_COUNT];
};

void python_call_sites_cleanup(struct map *sites)
{
    MAP_EACH(entry, sites)
        free(entry->value.pointer);
    map_cleanup(sites);
}

// `return_address` is as linked. All samples in the function itself have the site 0.
static struct python_call_site *find_site(struct map *sites, const struct binary *binary,
                                          uint64_t return_address)
{
    union map_value *slot = map_put(sites, return_address >> 1);
    if (slot->pointer)
        return slot->pointer;
    struct python_call_site *site = slot->pointer = NEW(struct python_call_site);
    uint8_t code[PYTHON_BYTES_BEFORE_RETURN + PYTHON_BYTES_AFTER_RETURN];
    if (return_address)
        site->slots =
            python_slots_used(code, binary_read(binary, return_address - PYTHON_BYTES_BEFORE_RETURN,
                                                code, sizeof code));
    return site;
}

// Among equals, the register that has it between calls comes first.
static void insert(struct python_pointers *pointers, const struct python_call_site *usual,
                   unsigned location, uint64_t value)
{
    struct python_pointer pointer = {value, pointers->site->votes[location], location};
    size_t at = pointers->count++;
    for (; at; at--) {
        const struct python_pointer *before = &pointers->items[at - 1];
        if (before->votes != pointer.votes
                ? before->votes > pointer.votes
                : usual->votes[before->location] >= usual->votes[location])
            break;
        pointers->items[at] = *before;
    }
    pointers->items[at] = pointer;
}

void python_list_pointers(struct map *sites, const struct runtime *runtime,
                          const struct runtime_walk *walk, size_t index,
                          const struct registers *registers, struct python_pointers *pointers)
{
    if (sites->count > MAX_SITES)
        python_call_sites_cleanup(sites);
    const struct python_call_site *usual = find_site(sites, runtime->binary, 0);
    pointers->site = find_site(sites, runtime->binary,
                               index ? registers->values[REGISTER_PC] - runtime->bias : 0);
    pointers->count = pointers->trusted_count = 0;
    for (uint64_t left = registers->known & CALLEE_SAVED_REGISTERS; left; left &= left - 1) {
        unsigned number = (unsigned)__builtin_ctzll(left);
        insert(pointers, usual, number, registers->values[number]);
    }
    for (uint64_t left = pointers->site->slots, word; left; left &= left - 1) {
        unsigned slot = (unsigned)__builtin_ctzll(left);
        if (stack_read(walk->copy, registers->values[REGISTER_SP] + slot * sizeof word, &word))
            insert(pointers, usual, REGISTER_COUNT + slot, word);
    }
    while (pointers->trusted_count < pointers->count &&
           10 * (pointers->items[pointers->trusted_count].votes + SPARE_VOTES) >=
               9 * pointers->items[0].votes)
        pointers->trusted_count++;
}

void python_vote_for_pointers(const struct python_pointers *pointers,
                              struct python_bytecode bytecode)
{
    for (size_t i = 0; i < pointers->count; i++)
        pointers->site->votes[pointers->items[i].location] +=
            python_points_into(pointers->items[i].value, bytecode);
}

// Where the copy has an address to return to in the evaluating function, or 0.
static uint64_t find_return_slot(const struct runtime *runtime, const struct stack_memory *copy,
                                 uint64_t entry, uint64_t *return_address)
{
    const struct python_build *build = runtime->file;
    uint64_t step = entry ? -sizeof(uint64_t) : sizeof(uint64_t);
    for (uint64_t at = entry ?: copy->address; stack_read(copy, at, return_address); at += step) {
        uint64_t address = return_address_strip(*return_address) - runtime->bias;
        if (address_range_has(build->evaluation[0], address) ||
            address_range_has(build->evaluation[1], address))
            return at;
    }
    return 0;
}

void python_search_pointers(struct map *sites, const struct runtime *runtime,
                            const struct runtime_walk *walk, uint64_t entry,
                            struct python_bytecode bytecode, struct python_pointers *pointers)
{
    pointers->count = 0;
    uint64_t word;
    uint64_t slot = find_return_slot(runtime, walk->copy, entry, &word);
    if (!slot)
        return;
    // With a link register, the slot may be anywhere in the callee's frame.
    if (!HAS_LINK_REGISTER) {
        struct registers registers = {0};
        register_set(&registers, REGISTER_PC, word);
        register_set(&registers, REGISTER_SP, slot + sizeof word);
        python_list_pointers(sites, runtime, walk, 1, &registers, pointers);
    }
    // The first callee that needs the register saves it. Words further in may be stale.
    for (uint64_t at = HAS_LINK_REGISTER && entry ? entry : slot; stack_read(walk->copy, at, &word);
         at -= sizeof word) {
        if (python_points_into(word, bytecode)) {
            pointers->items[pointers->count++] = (struct python_pointer){word};
            return;
        }
    }
}
