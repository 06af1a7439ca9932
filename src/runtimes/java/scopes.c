#include "runtimes/java/scopes.h"

#include "runtimes/java/machine.h"

enum {
    MAX_FOLLOWED_INSTRUCTIONS = 1024,
    MAX_STRIP_TAIL = 12, // in instructions
};

struct place {
    uint64_t pc;
    uint32_t scope; // its offset among the scopes; 0 for none
};

struct scope {
    uint64_t method;
    uint32_t bytecode_index;
};

// All zeros past the last.
static struct place place_at(const struct jvm *jvm, const struct blob *blob, size_t index)
{
    struct cursor places = blob_part(blob, blob->places);
    cursor_bytes(&places, index * jvm->at.place_bytes);
    if (!cursor_left(&places))
        return (struct place){0};
    int32_t offset = (int32_t)vm_field(places, jvm->at.place_offset, 4);
    return (struct place){blob->code_start + (uint64_t)offset,
                          (uint32_t)vm_field(places, jvm->at.place_scope, 4)};
}

// How many are before the address.
static size_t rank_of(const struct jvm *jvm, const struct blob *blob, uint64_t address)
{
    size_t low = 0;
    size_t high = jvm->at.place_bytes ? blob->places.size / jvm->at.place_bytes : 0;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (place_at(jvm, blob, middle).pc < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// The first one at or after the address.
static struct place next_place(const struct jvm *jvm, const struct blob *blob, uint64_t address)
{
    return place_at(jvm, blob, rank_of(jvm, blob, address));
}

bool scopes_have_place(const struct jvm *jvm, const struct blob *blob, uint64_t pc)
{
    return next_place(jvm, blob, pc).pc == pc;
}

struct destination {
    uint32_t scope;
    bool is_after_loop; // that has no place of its own, and may be of any method
};

// Follows the code to the first place that it comes to, going round each loop once.
static struct destination find_destination(const struct jvm *jvm, const struct blob *blob,
                                           uint64_t pc)
{
    SCOPED(vector) u64_vector back_edges = {0};
    struct place next = next_place(jvm, blob, pc);
    size_t left_loop = 0; // the count of instructions at that time
    size_t count = 1;
    for (; count < MAX_FOLLOWED_INSTRUCTIONS && pc < next.pc; count++) {
        struct instruction_flow instruction = machine_decode(blob, pc);
        if (!instruction.size || pc + instruction.size >= next.pc)
            break;
        if (instruction.kind == FLOW_LEAVES)
            return (struct destination){0};
        bool goes_back = instruction.kind == FLOW_MAY_JUMP && instruction.target <= pc &&
                         instruction.target >= blob->code_start;
        if (goes_back && u64_vector_contains(&back_edges, pc)) {
            left_loop = count;
        } else if (goes_back || instruction.kind == FLOW_JUMPS) {
            vector_push(&back_edges, pc);
            pc = instruction.target;
            next = pc < blob->code_start ? (struct place){0} : next_place(jvm, blob, pc + 1);
            continue;
        }
        pc += instruction.size;
    }
    // C2 runs a counted loop in strips, with a safepoint just after each.
    return (struct destination){next.scope, count == MAX_FOLLOWED_INSTRUCTIONS ||
                                                (left_loop && count - left_loop > MAX_STRIP_TAIL)};
}

// Innermost first. Returns how many there are, or 0 if they do not lead to the blob's own method.
static size_t read_scopes(const struct jvm *jvm, const struct blob *blob, uint32_t offset,
                          struct scope scopes[MAX_FRAME_LOCATIONS])
{
    size_t count = 0;
    for (; offset && count < MAX_FRAME_LOCATIONS; count++) {
        struct cursor in = blob_part(blob, blob->scopes);
        cursor_bytes(&in, offset);
        offset = vm_compressed(&in, jvm->version);
        // Both of these are stored as one more than they are. An index of -1 is the method's entry.
        uint32_t method_number = vm_compressed(&in, jvm->version) - 1;
        uint32_t index = (uint32_t)excess_u64(vm_compressed(&in, jvm->version), 1);
        if (in.overrun)
            return 0;
        scopes[count] = (struct scope){
            vm_field(blob_part(blob, blob->metadata), 8 * (uint64_t)method_number, 8), index};
    }
    return count && !offset && scopes[count - 1].method == blob->method ? count : 0;
}

// Keeps the outer scopes that the place before the address has too. Returns how many those are.
static size_t keep_shared(const struct jvm *jvm, const struct blob *blob, uint64_t pc,
                          struct scope *scopes, size_t count)
{
    struct scope others[MAX_FRAME_LOCATIONS];
    struct place before = place_at(jvm, blob, excess_u64(rank_of(jvm, blob, pc), 1));
    size_t other_count = read_scopes(jvm, blob, before.scope, others);
    size_t shared = 0;
    for (bool is_same_call = true; is_same_call && shared < min_u64(count, other_count);) {
        struct scope *own = &scopes[count - 1 - shared];
        const struct scope *other = &others[other_count - 1 - shared];
        if (own->method != other->method)
            break;
        is_same_call = own->bytecode_index == other->bytecode_index;
        own->bytecode_index = is_same_call ? own->bytecode_index : NO_BYTECODE;
        shared++;
    }
    memmove(scopes, scopes + count - shared, shared * sizeof *scopes);
    return shared;
}

static frame_token make_token(struct jvm *jvm, const struct blob *blob, uint64_t pc)
{
    struct scope scopes[MAX_FRAME_LOCATIONS];
    bool is_in_prologue = pc < blob->frame_complete && !scopes_have_place(jvm, blob, pc);
    struct destination next =
        is_in_prologue ? (struct destination){0} : find_destination(jvm, blob, pc);
    size_t count = read_scopes(jvm, blob, next.scope, scopes);
    if (next.is_after_loop)
        count = keep_shared(jvm, blob, pc, scopes, count);
    if (!count)
        scopes[count++] = (struct scope){blob->method, is_in_prologue ? 0 : NO_BYTECODE};

    frame_token token = 0;
    while (count--) {
        struct java_method *method = java_method_find(jvm, scopes[count].method);
        if (!method)
            break;
        token = java_method_token(jvm, method, scopes[count].bytecode_index, token);
    }
    // Its methods stay for as long as it does.
    return blob_is_unchanged(jvm, blob) ? token : 0;
}

frame_token scopes_token(struct jvm *jvm, struct blob *blob, uint64_t pc)
{
    if (!blob_was_there(jvm, blob))
        return 0;
    union map_value *known = map_put(&blob->tokens, pc);
    return known->number = known->number ?: make_token(jvm, blob, pc);
}
