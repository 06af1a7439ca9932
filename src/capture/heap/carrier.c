// A block outlives the epoch in which it was allocated, and its stack's id does not.
#include "capture/heap/book.h"

struct carrier {
    const struct catalog *from;
    struct catalog *to;
    u32_vector stacks; // by old id; 0 until it is carried
    u32_vector threads;
};

struct carrier *carrier_create(struct writer *writer)
{
    struct carrier *carrier = NEW(struct carrier);
    carrier->from = writer_previous_catalog(writer);
    carrier->to = writer_catalog(writer);
    vector_extend(&carrier->stacks, carrier->from->stacks.count);
    vector_extend(&carrier->threads, carrier->from->threads.count);
    return carrier;
}

void carrier_destroy(struct carrier *carrier)
{
    vector_free(&carrier->stacks);
    vector_free(&carrier->threads);
    free(carrier);
}

static string_id carry_string(struct carrier *carrier, string_id id)
{
    return catalog_intern_string(carrier->to, catalog_string(carrier->from, id));
}

static frame_id carry_frame(struct carrier *carrier, struct tracker *tracker, frame_id id)
{
    struct frame frame = *catalog_frame(carrier->from, id);
    const struct module *module = catalog_module(carrier->from, frame.module);
    if (frame.module)
        frame.module =
            catalog_intern_module(carrier->to, catalog_string(carrier->from, module->path),
                                  catalog_string(carrier->from, module->identity));
    frame.name = carry_string(carrier, frame.name);
    uint32_t known = carrier->to->frames.count;
    frame_id carried = catalog_intern_frame(carrier->to, frame);
    if (carried >= known)
        stack_builder_name(tracker_builder(tracker), carried);
    return carried;
}

static stack_id carry_stack(struct carrier *carrier, struct tracker *tracker, stack_id id)
{
    SCOPED(vector) u32_vector path = {0};
    for (; id && !carrier->stacks.items[id]; id = catalog_stack(carrier->from, id)->parent)
        vector_push(&path, id);
    stack_id carried = carrier->stacks.items[id];
    while (path.count) {
        id = path.items[--path.count];
        frame_id frame = carry_frame(carrier, tracker, catalog_stack(carrier->from, id)->frame);
        carried = carrier->stacks.items[id] = catalog_intern_stack(carrier->to, carried, frame);
    }
    return carried;
}

void carrier_move(struct carrier *carrier, struct tracker *tracker, stack_id *stack,
                  thread_id *thread)
{
    *stack = carrier->stacks.items[*stack] ?: carry_stack(carrier, tracker, *stack);
    thread_id *carried = &carrier->threads.items[*thread];
    if (*thread && !*carried) {
        struct thread old = *catalog_thread(carrier->from, *thread);
        old.comm = carry_string(carrier, old.comm);
        *carried = catalog_intern_thread(carrier->to, old);
    }
    *thread = *carried;
}
