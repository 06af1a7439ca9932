// asyncio's tasks. Up to 3.13 the module keeps them in a weak set, and from 3.14 each thread's
// state has a list. A task's stack is its chain of awaiting coroutines, the innermost of which says
// what it waits for.
//
// The struct of a task is in no header, and has changed within versions. In all of them its fields
// end with the future that it awaits, its coroutine, its name and its context, so they are found
// from the last of those.
//
// Limit: 20,000 tasks, which a diagnosis has the time to read.
#include <inttypes.h>

#include "base/text.h"
#include "runtimes/python/calls.h"

#define TASK "_asyncio.Task"
#define CONTEXT "_contextvars.Context,Context"

enum {
    MAX_TASKS = 20000,
    MOST_READS = 1 << 25,
    WORD = sizeof(uint64_t),
    MOST_TASK_BYTES = 256,
    MOST_STATE_BYTES = 2048,
    // Before the context.
    TASK_NAME = WORD,
    TASK_COROUTINE = 2 * WORD,
    TASK_AWAITED = 3 * WORD,
};

struct found_task {
    uint64_t address;
    python_calls calls;
    enum generator_state state;
    bool has_timeout;
};

struct listing {
    struct python *python;
    struct python_objects objects;
    uint64_t context_field; // past a task's header; 0 until one has been seen
    VECTOR(struct found_task) tasks;
    struct map ids;     // by address: index + 1
    struct map holders; // by lock: the id of a task that is inside an `async with` of it
    u64_vector mains;   // tasks that a loop is run for
    bool is_cut;
};

static const struct awaiting {
    const char *module;
    const char *functions;
    const char *type; // of `self`; NULL for a plain function
    const char *before;
    const char *after;
    enum wait_kind kind;
    bool takes_work;
} awaitings[] = {
    {"asyncio.locks", "acquire", "Lock", "Lock ", "", WAIT_LOCK},
    {"asyncio.locks", "acquire", "Semaphore", "Semaphore ", " to be released", WAIT_WAKE_UP},
    {"asyncio.locks", "wait", "Event", "Event ", " to be set", WAIT_WAKE_UP},
    {"asyncio.locks", "wait", "Condition", "a notify() on Condition ", "", WAIT_WAKE_UP},
    {"asyncio.locks", "wait", "Barrier", "more tasks to reach Barrier ", "", WAIT_WAKE_UP},
    {"asyncio.queues", "get", "Queue", "an item from Queue ", "", WAIT_WAKE_UP, true},
    {"asyncio.queues", "put", "Queue", "room in Queue ", "", WAIT_WAKE_UP},
    {"asyncio.queues", "join", "Queue", "all items of Queue ", " to be marked as done",
     WAIT_WAKE_UP},
    {"asyncio.tasks", "sleep", NULL, "a timer", "", WAIT_SLEEP},
    {"asyncio.tasks", "_wait", NULL, "tasks or futures to finish", "", WAIT_WAKE_UP},
    {"asyncio.streams", "_wait_for_data", NULL, "data from a stream", "", WAIT_IO},
    {"asyncio.streams", "drain", NULL, "room in a stream", "", WAIT_IO},
    {"asyncio.selector_events", "sock_connect,sock_recv,sock_recv_into,sock_sendall,sock_accept",
     NULL, "a socket", "", WAIT_IO},
    {"asyncio.base_events", "serve_forever", NULL, "connections", "", WAIT_IO, true},
    {"asyncio.base_subprocess", "_wait", NULL, "a child process to exit", "", WAIT_CHILD},
};

// The address of its context's field, or 0 if it is no task.
static uint64_t find_context(struct listing *listing, uint64_t task)
{
    struct python_objects *objects = &listing->objects;
    uint64_t header = objects->layout->header_bytes;
    if (!object_has_type(objects, task, TASK))
        return 0;
    uint64_t size =
        listing->context_field ? 0 : min_u64(object_bytes(objects, task), MOST_TASK_BYTES);
    for (uint64_t offset = TASK_AWAITED; header + offset < size; offset += WORD) {
        if (object_has_type(objects, object_field(objects, task, offset), CONTEXT) &&
            object_has_type(objects, object_field(objects, task, offset - TASK_COROUTINE),
                            "coroutine,generator"))
            listing->context_field = offset;
    }
    return listing->context_field ? task + header + listing->context_field : 0;
}

// `field` is one of those before the context.
static uint64_t task_field(struct listing *listing, uint64_t task, uint64_t field)
{
    uint64_t context = find_context(listing, task);
    return context ? target_word(&listing->objects.memory, context - field) : 0;
}

static uint64_t id_of(const struct listing *listing, uint64_t task)
{
    const union map_value *id = task == UINT64_MAX ? NULL : map_find(&listing->ids, task);
    return id ? id->number : 0;
}

// From 3.12 an `await` has a handler of its own, so an `async with` looks entered while it is still
// being entered. This takes out that one and those inside it, from the ones at `first` or later.
static void drop_entering(u64_vector *managers, size_t first, uint64_t entering)
{
    for (size_t i = managers->count; i-- > first;) {
        if (managers->items[i] == entering) {
            managers->count = i;
            return;
        }
    }
}

// The lock that an `async with` of the object takes, or 0.
static uint64_t lock_of(struct python_objects *objects, uint64_t manager)
{
    if (object_has_type(objects, manager, "Condition"))
        manager = object_attribute(objects, manager, "_lock");
    return object_has_type(objects, manager, "Lock") ? manager : 0;
}

// Notes the locks and timeouts that the newest task is inside of.
static void note_managers(struct listing *listing, struct found_task *task)
{
    struct python_objects *objects = &listing->objects;
    SCOPED(vector) u64_vector managers = {0};
    uint64_t given_up = 0; // by Condition.wait()
    VECTOR_EACH(call, &task->calls) {
        size_t first = managers.count;
        python_call_list_managers(listing->python, objects, call, &managers);
        if (objects->layout->minor >= 12 && call > task->calls.items &&
            text_equals(call[-1].function, "__aenter__"))
            drop_entering(&managers, first, python_call_variable(objects, call - 1, 0));
        task->has_timeout |=
            objects->layout->minor < 12 && python_call_is(call, "asyncio.tasks", "wait_for");
        if (!given_up && python_call_is(call, "asyncio.locks", "wait"))
            given_up = lock_of(objects, python_call_variable(objects, call, 0));
        for (size_t i = first; i < managers.count; i++) {
            uint64_t lock = lock_of(objects, managers.items[i]);
            if (lock && lock != given_up &&
                !python_calls_may_release(listing->python, objects, &task->calls, call))
                map_put(&listing->holders, lock)->number = listing->tasks.count;
        }
    }
    VECTOR_EACH(manager, &managers) {
        if (object_has_type(objects, *manager, "Timeout"))
            task->has_timeout |=
                object_has_type(objects, object_attribute(objects, *manager, "_when"), "float,int");
    }
}

static void add_task(struct listing *listing, uint64_t address)
{
    struct python_objects *objects = &listing->objects;
    listing->is_cut |= listing->tasks.count >= MAX_TASKS;
    if (listing->is_cut || id_of(listing, address))
        return;
    struct python_call chain[MAX_PYTHON_CALLS];
    struct found_task task = {address};
    task.state = python_generator_call(listing->python, objects,
                                       task_field(listing, address, TASK_COROUTINE), chain);
    if (task.state == GENERATOR_FINISHED)
        return;
    size_t count = 1;
    while (task.state == GENERATOR_SUSPENDED && count < MAX_PYTHON_CALLS &&
           python_generator_call(listing->python, objects,
                                 python_call_awaited(objects, &chain[count - 1]),
                                 &chain[count]) == GENERATOR_SUSPENDED)
        count++;
    while (count)
        vector_push(&task.calls, chain[--count]);
    vector_push(&listing->tasks, task);
    map_put(&listing->ids, address)->number = listing->tasks.count;
    if (task.state == GENERATOR_SUSPENDED)
        note_managers(listing, &listing->tasks.items[listing->tasks.count - 1]);
}

static void add_registered(struct listing *listing, uint64_t module)
{
    struct python_objects *objects = &listing->objects;
    const char *name = objects->layout->minor < 12 ? "_all_tasks" : "_scheduled_tasks";
    SCOPED(vector) u64_vector references = {0};
    object_list_items(objects,
                      object_attribute(objects, object_attribute(objects, module, name), "data"),
                      &references);
    VECTOR_EACH(reference, &references)
        add_task(listing, object_field(objects, *reference, 0));
}

// A link of the list, which is next and previous, comes right after a task's context.
static uint64_t task_of_link(struct listing *listing, uint64_t link)
{
    struct python_objects *objects = &listing->objects;
    if (listing->context_field)
        return link - WORD - listing->context_field - objects->layout->header_bytes;
    if (!object_has_type(objects, target_word(&objects->memory, link - WORD), CONTEXT))
        return 0;
    for (uint64_t back = WORD; back < MOST_TASK_BYTES; back += WORD) {
        if (find_context(listing, link - back) == link - WORD)
            return link - back;
    }
    return 0;
}

// The head of the list is past the public part of the state, so it is looked for.
static void add_linked(struct listing *listing, uint64_t state)
{
    const struct target_memory *memory = &listing->objects.memory;
    for (uint64_t head = state; head - state < MOST_STATE_BYTES; head += WORD) {
        uint64_t link = target_word(memory, head);
        if (!link || link % WORD || link == head || target_word(memory, link + WORD) != head ||
            !find_context(listing, task_of_link(listing, link)))
            continue;
        for (size_t i = 0; link && link != head && i <= MAX_TASKS; i++) {
            add_task(listing, task_of_link(listing, link));
            link = target_word(memory, link);
        }
        return;
    }
}

static void note_main_task(struct listing *listing, uint64_t state)
{
    SCOPED(vector) python_calls calls = {0};
    python_list_calls(listing->python, state, &calls);
    VECTOR_EACH(call, &calls) {
        if (python_call_is(call, "asyncio.base_events", "run_until_complete"))
            vector_push(&listing->mains, python_call_variable(&listing->objects, call, 1));
    }
    listing->objects.reads_left = excess_u64(listing->objects.reads_left, calls.count);
}

// From 3.12, a default name is kept as its number. The caller frees it.
static char *name_of(struct listing *listing, uint64_t task)
{
    uint64_t name = task_field(listing, task, TASK_NAME);
    uint64_t number = object_integer(&listing->objects, name);
    return number ? string_format("Task-%" PRIu64, number) : object_string(&listing->objects, name);
}

static void append_task(struct listing *listing, const char *lead, uint64_t id,
                        struct runtime_wait *wait)
{
    SCOPED(memory) char *name = name_of(listing, listing->tasks.items[id - 1].address);
    buffer_format(&wait->text, "%stask %s", lead, name ?: "?");
    vector_push(&wait->holders, id);
}

// Of a gather or a task group. It needs all of them, so any that is stuck keeps it waiting.
static void explain_children(struct listing *listing, uint64_t children, struct runtime_wait *wait)
{
    SCOPED(vector) u64_vector items = {0};
    object_list_items(&listing->objects, children, &items);
    size_t count = 0;
    VECTOR_EACH(child, &items) {
        if (id_of(listing, *child) && !count++)
            append_task(listing, "", id_of(listing, *child), wait);
    }
    if (count > 1)
        buffer_format(&wait->text, " and %zu more", count - 1);
    buffer_append_text(&wait->text, count ? " to finish" : "futures to finish");
    wait->kind = count ? WAIT_JOIN : WAIT_WAKE_UP;
}

static bool explain_by_calls(struct listing *listing, const struct found_task *task,
                             struct runtime_wait *wait)
{
    struct python_objects *objects = &listing->objects;
    const struct awaiting *found = NULL;
    uint64_t object = 0;
    for (size_t i = 0; i < task->calls.count && python_call_is_plumbing(&task->calls.items[i]);
         i++) {
        const struct python_call *call = &task->calls.items[i];
        uint64_t self = python_call_variable(objects, call, 0);
        for (const struct awaiting *each = awaitings; each < awaitings + COUNT_OF(awaitings);
             each++) {
            if (python_call_is(call, each->module, each->functions) &&
                (!each->type || object_has_type(objects, self, each->type))) {
                found = each;
                object = each->type ? self : 0;
            }
        }
        if (found && found->kind == WAIT_LOCK) // also in Condition.wait(), once it is notified
            break;
    }
    if (!found)
        return false;
    wait->kind = found->kind;
    wait->closed = found->kind == WAIT_LOCK || found->kind == WAIT_WAKE_UP;
    wait->is_idle = found->takes_work && !u64_vector_contains(&listing->mains, task->address);
    buffer_append_text(&wait->text, found->before);
    if (object)
        python_append_name(objects, &task->calls, object, &wait->text);
    buffer_append_text(&wait->text, found->after);
    const union map_value *holder = map_find(&listing->holders, object);
    if (holder) {
        append_task(listing, ", held by ", holder->number, wait);
        buffer_append_text(&wait->text, " (inferred)");
    }
    return true;
}

static void explain_task(struct listing *listing, const struct found_task *task,
                         struct runtime_wait *wait)
{
    struct python_objects *objects = &listing->objects;
    uint64_t future = task_field(listing, task->address, TASK_AWAITED);
    if (task->state != GENERATOR_SUSPENDED || !future)
        return;
    const struct python_call *leaf = task->calls.items;
    *wait = (struct runtime_wait){WAIT_JOIN, .has_timeout = task->has_timeout, .closed = true};
    if (id_of(listing, future)) {
        append_task(listing, "", id_of(listing, future), wait);
        buffer_append_text(&wait->text, " to finish");
    } else if (object_has_type(objects, future, "_GatheringFuture")) {
        explain_children(listing, object_attribute(objects, future, "_children"), wait);
    } else if (python_call_is(leaf, "asyncio.taskgroups", "__aexit__,_aexit")) {
        explain_children(
            listing, object_attribute(objects, python_call_variable(objects, leaf, 0), "_tasks"),
            wait);
    } else if (!explain_by_calls(listing, task, wait)) {
        wait->kind = WAIT_WAKE_UP;
        buffer_append_text(&wait->text, "the result of Future ");
        python_append_name(objects, &task->calls, future, &wait->text);
    }
}

// Its loop is its first field.
static bool is_abandoned(struct listing *listing, const struct found_task *task)
{
    struct python_objects *objects = &listing->objects;
    uint64_t loop = object_field(objects, task->address, 0);
    return object_has_type(objects, object_attribute(objects, loop, "_thread_id"), "NoneType");
}

static void visit(struct listing *listing, const struct found_task *task,
                  struct task_visitor visitor)
{
    uint64_t words[MAX_PYTHON_CALLS];
    struct walk_trace trace = {words, task->calls.count, MAX_PYTHON_CALLS};
    for (size_t i = 0; i < task->calls.count; i++)
        words[i] = task->calls.items[i].token;
    SCOPED(memory) char *name = name_of(listing, task->address);
    struct runtime_task told = {"task", id_of(listing, task->address), name, &trace, STACK_WHOLE};
    explain_task(listing, task, &told.wait);
    told.wait.is_idle |= is_abandoned(listing, task);
    visitor.visit(visitor.context, &told);
    runtime_wait_cleanup(&told.wait);
}

void python_list_tasks(struct runtime *runtime, struct task_visitor visitor)
{
    struct python *python = (struct python *)runtime;
    SCOPED(vector) python_threads threads = {0};
    python_list_threads(python, &threads);
    struct listing listing = {python};
    python_objects_init(&listing.objects, &python->layout, &python->cache.memory, MOST_READS);
    uint64_t module = 0;
    for (size_t i = 0; i < threads.count && listing.objects.reads_left; i++) {
        const struct python_thread *thread = &threads.items[i];
        if (!i || thread->interpreter != thread[-1].interpreter) {
            module = interpreter_module(&listing.objects, thread->interpreter, "asyncio.tasks");
            add_registered(&listing, module);
        }
        if (module)
            note_main_task(&listing, thread->state);
        if (module && python->layout.minor >= 14)
            add_linked(&listing, thread->state);
    }
    VECTOR_EACH(task, &listing.tasks)
        visit(&listing, task, visitor);
    if (listing.is_cut || !listing.objects.reads_left)
        runtime_note(runtime, "Process %d has more asyncio tasks than the %zu that are listed.",
                     runtime->memory.pid, listing.tasks.count);
    VECTOR_EACH(task, &listing.tasks)
        vector_free(&task->calls);
    vector_free(&listing.tasks);
    vector_free(&listing.mains);
    map_cleanup(&listing.ids);
    map_cleanup(&listing.holders);
    python_objects_cleanup(&listing.objects);
}
