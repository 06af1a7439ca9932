#include "runtimes/java/scopes.h"

#include "runtimes/java/machine.h"

struct place {
    uint64_t pc;
    uint32_t scope; // its offset among the scopes; 0 for none
};

struct scope {
    uint64_t method;
    uint32_t bytecode_index;
};

// The first one after the address; all zeros if there is none.
static struct place next_place(const struct jvm *jvm, const struct blob *blob, uint64_t address)
{
    const struct vm_layout *at = &jvm->at;
    struct cursor places = blob_part(blob, blob->places);
    size_t low = 0;
    size_t count = at->place_bytes ? cursor_left(&places) / at->place_bytes : 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int32_t offset = (int32_t)vm_field(places, middle * at->place_bytes + at->place_offset, 4);
        if (offset <= (int64_t)(address - blob->code_start))
            low = middle + 1;
        else
            high = middle;
    }
    if (low == count)
        return (struct place){0};
    cursor_bytes(&places, low * at->place_bytes);
    return (struct place){blob->code_start + vm_field(places, at->place_offset, 4),
                          (uint32_t)vm_field(places, at->place_scope, 4)};
}

bool scopes_have_place(const struct jvm *jvm, const struct blob *blob, uint64_t pc)
{
    return next_place(jvm, blob, pc - 1).pc == pc;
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

static frame_token make_token(struct jvm *jvm, const struct blob *blob, uint64_t address)
{
    struct scope scopes[MAX_FRAME_LOCATIONS];
    struct place next = next_place(jvm, blob, address);
    bool is_in_prologue = address < blob->frame_complete;
    // What follows a return is rarely run, and says nothing of the code before it.
    bool leads_there = next.pc == address + 1 ||
                       (!is_in_prologue && !machine_returns_between(blob, address, next.pc));
    size_t count = leads_there ? read_scopes(jvm, blob, next.scope, scopes) : 0;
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

frame_token scopes_token(struct jvm *jvm, struct blob *blob, uint64_t address)
{
    if (!blob_was_there(jvm, blob))
        return 0;
    union map_value *known = map_put(&blob->tokens, address);
    return known->number = known->number ?: make_token(jvm, blob, address);
}
