// Gives the stacks and threads of live blocks their ids in a new epoch. A block outlives the epoch
// in which it was allocated, but ids hold only within one.
#include "capture/heap/live_blocks.h"

struct id_translator {
    const struct catalog *from;
    struct catalog *to;
    u32_vector stacks; // by old id; 0 until it is translated
    u32_vector threads;
};

struct id_translator *id_translator_create(struct writer *writer)
{
    struct id_translator *translator = NEW(struct id_translator);
    translator->from = writer_previous_catalog(writer);
    translator->to = writer_catalog(writer);
    vector_extend(&translator->stacks, translator->from->stacks.count);
    vector_extend(&translator->threads, translator->from->threads.count);
    return translator;
}

void id_translator_destroy(struct id_translator *translator)
{
    vector_free(&translator->stacks);
    vector_free(&translator->threads);
    free(translator);
}

static string_id carry_string(struct id_translator *translator, string_id id)
{
    return catalog_intern_string(translator->to, catalog_string(translator->from, id));
}

static frame_id carry_frame(struct id_translator *translator, struct tracker *tracker, frame_id id)
{
    struct frame frame = *catalog_frame(translator->from, id);
    const struct module *module = catalog_module(translator->from, frame.module);
    if (frame.module)
        frame.module =
            catalog_intern_module(translator->to, catalog_string(translator->from, module->path),
                                  catalog_string(translator->from, module->identity));
    frame.name = carry_string(translator, frame.name);
    frame.file = carry_string(translator, frame.file);
    uint32_t known = translator->to->frames.count;
    frame_id carried = catalog_intern_frame(translator->to, frame);
    if (carried >= known) {
        live_code_spare_interpreter_lines(tracker_code(tracker), true);
        live_code_name(tracker_code(tracker), carried);
        live_code_spare_interpreter_lines(tracker_code(tracker), false);
    }
    return carried;
}

static stack_id carry_stack(struct id_translator *translator, struct tracker *tracker, stack_id id)
{
    SCOPED(vector) u32_vector path = {0};
    for (; id && !translator->stacks.items[id]; id = catalog_stack(translator->from, id)->parent)
        vector_push(&path, id);
    stack_id carried = translator->stacks.items[id];
    while (path.count) {
        id = path.items[--path.count];
        frame_id frame =
            carry_frame(translator, tracker, catalog_stack(translator->from, id)->frame);
        carried = translator->stacks.items[id] =
            catalog_intern_stack(translator->to, carried, frame);
    }
    return carried;
}

void id_translator_move(struct id_translator *translator, struct tracker *tracker, stack_id *stack,
                        thread_id *thread)
{
    *stack = translator->stacks.items[*stack] ?: carry_stack(translator, tracker, *stack);
    thread_id *carried = &translator->threads.items[*thread];
    if (*thread && !*carried) {
        struct thread old = *catalog_thread(translator->from, *thread);
        old.comm = carry_string(translator, old.comm);
        *carried = catalog_intern_thread(translator->to, old);
    }
    *thread = *carried;
}
