// Runs code abstractly, keeping only what it does to the stack pointer, the frame pointer and the
// link register, until it returns.
#include "unwind/instructions_aarch64.h"

enum {
    MAX_INSTRUCTIONS = 2000,
    MAX_PATHS = 32,
    MAX_STORES = 4,
    MAX_VISITS = 128
};

// In terms of the registers at the start.
struct value {
    enum origin {
        UNKNOWN,
        FROM_SP,
        FROM_FP,
        FROM_LINK
    } origin;
    bool is_loaded; // it is the word at that address
    int64_t offset;
};

struct path {
    uint64_t pc;
    struct value registers[3]; // from REGISTER_FP on
    struct {
        struct value address;
        struct value contents;
    } stores[MAX_STORES];
    size_t store_count;
};

struct search {
    struct path waiting[MAX_PATHS];
    size_t waiting_count;
    uint64_t visited[MAX_VISITS]; // the targets of branches
    size_t visited_count;
};

#define VALUE(path, number) ((path)->registers[(number)-REGISTER_FP])

static struct value plus(const struct path *path, unsigned number, int64_t offset)
{
    if (number < REGISTER_FP || VALUE(path, number).is_loaded)
        return (struct value){UNKNOWN};
    return (struct value){VALUE(path, number).origin, false, VALUE(path, number).offset + offset};
}

// Here register 31 is zero, not the stack pointer.
static void transfer(struct path *path, bool is_load, unsigned number, struct value address)
{
    if (number != REGISTER_FP && number != REGISTER_LINK)
        return;
    if (!is_load) {
        if (path->store_count < MAX_STORES && address.origin != UNKNOWN) {
            path->stores[path->store_count].address = address;
            path->stores[path->store_count++].contents = VALUE(path, number);
        }
        return;
    }
    VALUE(path, number) = (struct value){address.origin, true, address.offset};
    for (size_t i = 0; i < path->store_count; i++) {
        if (path->stores[i].address.origin == address.origin &&
            path->stores[i].address.offset == address.offset)
            VALUE(path, number) = path->stores[i].contents;
    }
}

static void run_transfer(struct path *path, uint32_t word)
{
    bool is_pair = (word & 0x3a000000) == 0x28000000;
    bool is_scaled = (word & 0x3b000000) == 0x39000000;
    if (!is_pair && !is_scaled && (word & 0x3b200000) != 0x38000000)
        return;
    bool is_vector = field_of(word, 26, 1);
    unsigned size = field_of(word, 30, 2);
    // In both forms, 1 writes the address back afterwards and 3 before.
    unsigned mode = is_pair ? field_of(word, 23, 2) : is_scaled ? 0 : field_of(word, 10, 2);
    int64_t offset = is_pair ? signed_field_of(word, 15, 7) * (4 << (is_vector ? size : size / 2))
                     : is_scaled ? (int64_t)field_of(word, 10, 12) << size
                                 : signed_field_of(word, 12, 9);
    unsigned base = field_of(word, 5, 5);
    struct value first = plus(path, base, mode == 1 ? 0 : offset);
    struct value second = plus(path, base, (mode == 1 ? 0 : offset) + 8);
    if (mode % 2 && base >= REGISTER_FP)
        VALUE(path, base) = plus(path, base, offset);
    if (is_vector || size != (is_pair ? 2 : 3))
        return;
    transfer(path, field_of(word, 22, 1), field_of(word, 0, 5), first);
    if (is_pair)
        transfer(path, field_of(word, 22, 1), field_of(word, 10, 5), second);
}

static void run_arithmetic(struct path *path, uint32_t word)
{
    unsigned result = field_of(word, 0, 5);
    if (result < REGISTER_FP)
        return;
    if ((word & 0xbf800000) == 0x91000000) { // add or sub of a constant
        int64_t amount = (int64_t)field_of(word, 10, 12) << (12 * field_of(word, 22, 1));
        VALUE(path, result) =
            plus(path, field_of(word, 5, 5), field_of(word, 30, 1) ? -amount : amount);
    } else if ((word & 0xbfe00000) == 0x8b200000 || (word & 0xff800000) == 0x92000000 ||
               (word & 0xbfa0f800) == 0x04205000) { // by a register, a mask, or a vector's length
        VALUE(path, result) = (struct value){UNKNOWN};
    }
}

static bool is_new(struct search *search, uint64_t target)
{
    for (size_t i = 0; i < search->visited_count; i++) {
        if (search->visited[i] == target)
            return false;
    }
    if (search->visited_count < MAX_VISITS)
        search->visited[search->visited_count++] = target;
    return true;
}

static void fork_path(struct search *search, const struct path *path, int64_t instructions)
{
    uint64_t target = path->pc + (uint64_t)(instructions * INSTRUCTION_BYTES);
    if (search->waiting_count < MAX_PATHS && is_new(search, target)) {
        search->waiting[search->waiting_count] = *path;
        search->waiting[search->waiting_count++].pc = target;
    }
}

enum outcome {
    GOES_ON,
    RETURNS,
    LEADS_NOWHERE
};

static enum outcome run_instruction(struct search *search, struct path *path, uint32_t word)
{
    // ret, its authenticating forms, and a jump through x16 or x17, as in the PLT and tail calls.
    if (word == 0xd65f03c0 || (word & 0xfffffbff) == 0xd65f0bff ||
        (word & 0xffffffdf) == 0xd61f0200)
        return RETURNS;
    if (is_direct_jump(word)) {
        path->pc = branch_target(word, path->pc);
        return is_new(search, path->pc) ? GOES_ON : LEADS_NOWHERE;
    }
    if (is_call(word))
        VALUE(path, REGISTER_LINK) = (struct value){UNKNOWN};
    else if (word < 0x10000 || (word & 0xfe000000) == 0xd6000000 ||
             (word & 0xffe0001f) == 0xd4200000)
        return LEADS_NOWHERE; // udf, any other jump through a register, or brk
    else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000)
        fork_path(search, path, signed_field_of(word, 5, 19));
    else if ((word & 0x7e000000) == 0x36000000)
        fork_path(search, path, signed_field_of(word, 5, 14));
    run_transfer(path, word);
    run_arithmetic(path, word);
    path->pc += INSTRUCTION_BYTES;
    return GOES_ON;
}

static struct unwind_rule rule_at_return(const struct path *path)
{
    const struct unwind_rule none = {.kind = RULE_NONE};
    struct value sp = VALUE(path, REGISTER_SP);
    struct value fp = VALUE(path, REGISTER_FP);
    struct value link = VALUE(path, REGISTER_LINK);
    bool fp_is_kept = fp.origin == FROM_FP && !fp.is_loaded && !fp.offset;
    bool link_is_kept = link.origin == FROM_LINK && !link.is_loaded && !link.offset;
    int64_t fp_offset = fp_is_kept ? 0 : fp.offset - sp.offset;
    int64_t return_offset = link_is_kept ? 0 : link.offset - sp.offset - fp_offset;
    if ((sp.origin != FROM_SP && sp.origin != FROM_FP) || sp.is_loaded || sp.offset < 0 ||
        sp.offset > INT32_MAX ||
        (!fp_is_kept &&
         (!fp.is_loaded || fp.origin != sp.origin || fp_offset >= 0 || fp_offset < INT16_MIN)) ||
        (!link_is_kept && (!link.is_loaded || link.origin != sp.origin || !return_offset ||
                           return_offset != (int8_t)return_offset)))
        return none;
    return (struct unwind_rule){(int32_t)sp.offset, (int16_t)fp_offset, (int8_t)return_offset,
                                sp.origin == FROM_SP ? RULE_FROM_SP : RULE_FROM_FP};
}

struct unwind_rule rule_follow(struct code_reader *reader, uint64_t pc, bool after_call)
{
    struct search search = {.waiting_count = 1};
    search.waiting[0] =
        (struct path){pc, {{FROM_FP}, {after_call ? UNKNOWN : FROM_LINK}, {FROM_SP}}};
    for (size_t left = MAX_INSTRUCTIONS; left && search.waiting_count;) {
        struct path path = search.waiting[--search.waiting_count];
        enum outcome outcome = GOES_ON;
        for (; left && outcome == GOES_ON; left--)
            outcome = run_instruction(&search, &path, instruction_at(reader, path.pc));
        struct unwind_rule rule =
            outcome == RETURNS ? rule_at_return(&path) : (struct unwind_rule){0};
        if (rule.kind != RULE_NONE)
            return rule;
    }
    return (struct unwind_rule){.kind = RULE_NONE};
}
