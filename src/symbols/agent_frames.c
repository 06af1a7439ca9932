#include "symbols/agent_frames.h"

#include "base/text.h"

bool image_is_agent(const struct image *image)
{
    const char *slash = image->path ? strrchr(image->path, '/') : NULL;
    return slash && text_starts_with(slash + 1, "libsonde-");
}

// Most stacks have none, and go to and fro between two files.
static size_t count_before_agent(const address_space *space, const struct walk_trace *trace)
{
    static const struct mapping none;
    const struct mapping *last = &none, *other = &none;
    for (size_t i = 0; i < trace->count; i++) {
        uint64_t address = trace->addresses[i];
        if (address - last->start < last->end - last->start)
            continue;
        const struct mapping *mapping = other;
        if (address - other->start >= other->end - other->start) {
            mapping = address_space_find(space, address);
            if (mapping && image_is_agent(mapping->image))
                return i;
        }
        other = last;
        last = mapping ?: &none;
    }
    return trace->count;
}

void agent_frames_drop(const address_space *space, struct walk_trace *trace, bool in_kernel)
{
    const struct mapping *mapping = NULL;
    bool is_agent = false;
    size_t count = trace->count;
    trace->count = count_before_agent(space, trace);
    for (size_t i = trace->count; i < count; i++) {
        uint64_t address = trace->addresses[i];
        uint64_t stack_pointer = trace->stack_pointers ? trace->stack_pointers[i] : 0;
        if (!mapping || address < mapping->start || address >= mapping->end) {
            mapping = address_space_find(space, address);
            is_agent = mapping && image_is_agent(mapping->image);
        }
        if (!is_agent)
            walk_trace_add(trace, address, stack_pointer);
        else if (i == 0 || (i == 1 && in_kernel && trace->addresses[0] != AGENT_ADDRESS))
            walk_trace_add(trace, AGENT_ADDRESS, stack_pointer);
    }
}
