// What a blocked Python thread waits for. Every wait of `threading` and `queue` ends in a futex of
// one object, whose method the innermost frame is calling. That object is found on the frame's
// value stack, and is believed only if the futex is its own. The frames further out say what it
// stands for: an Event, a Queue, or a worker's wait for work.
#include <sys/syscall.h>

#include "base/text.h"
#include "runtimes/python/survey.h"

#define LOCK "_thread.lock"
#define REENTRANT_LOCK "_thread.RLock"
#define SIMPLE_QUEUE "_queue.SimpleQueue"
#define SHARED_LOCK "_multiprocessing.SemLock"

enum {
    MOST_READS = 1 << 20,
    MOST_OBJECT_BYTES = 128,
    REENTRANT_OWNER = 8,    // past its header: a pthread_t
    HANDLE_EXIT_EVENT = 57, // in the ThreadHandle of Modules/_threadmodule.c
};

struct question {
    struct python *python;
    struct python_objects objects;
    python_calls calls;
    size_t plumbing; // how many of the innermost calls are that
    uint64_t futex;
    // From 3.13, most waits are on a semaphore on the waiter's stack. This is the address that it
    // stands for, which comes just before it (Python/parking_lot.c).
    uint64_t parked_on;
    struct runtime_wait *wait;
};

static void question_cleanup(struct question *question)
{
    python_objects_cleanup(&question->objects);
    vector_free(&question->calls);
}

// Those that end in Condition.wait(). The outermost that fits is the most telling.
static const struct wake_up {
    const char *module;
    const char *functions;
    const char *type; // of `self`; NULL for a plain function
    const char *before;
    const char *after;
    bool takes_work;
} wake_ups[] = {
    {"threading", "wait", "Condition", "a notify() on Condition ", ""},
    {"threading", "wait", "Event", "Event ", " to be set"},
    {"threading", "wait", "Barrier", "more threads to reach Barrier ", ""},
    {"threading", "acquire", "Semaphore", "Semaphore ", " to be released"},
    {"queue", "get", "Queue", "an item from Queue ", "", true},
    {"queue", "put", "Queue", "room in Queue ", ""},
    {"queue", "join", "Queue", "all items of Queue ", " to be marked as done"},
    {"concurrent.futures._base", "result,exception", "Future", "the result of Future ", ""},
    {"concurrent.futures._base", "wait,as_completed", NULL, "futures to finish", ""},
    {"multiprocessing.pool", "wait,get,next", NULL, "a result from a pool of processes", ""},
};

static bool is_within(const struct question *question, size_t count, const char *module,
                      const char *functions)
{
    for (size_t i = 0; i < count; i++) {
        if (python_call_is(&question->calls.items[i], module, functions))
            return true;
    }
    return false;
}

static bool is_in_plumbing(const struct question *question, const char *module,
                           const char *functions)
{
    return is_within(question, question->plumbing, module, functions);
}

// Whether a wait for an item of a queue is one for work. It is not if the thread has some already.
static bool is_consumer(const struct question *question)
{
    const struct target_memory *memory = &question->python->runtime.memory;
    size_t count = question->calls.count;
    if (is_within(question, count, "concurrent.futures.thread", "run"))
        return false;
    if (is_within(question, count, "multiprocessing.pool", "worker") ||
        is_within(question, count, "concurrent.futures.process", "_process_worker"))
        return is_in_plumbing(question, "multiprocessing.pool", "worker") ||
               is_in_plumbing(question, "concurrent.futures.process", "_process_worker");
    return memory->tid != memory->pid ||
           is_within(question, count, "multiprocessing.process", "_bootstrap");
}

// The workers of pools of processes, and the threads and processes that serve those.
static bool is_idle_in_pool(const struct question *question)
{
    return (is_in_plumbing(question, "multiprocessing.queues", "get") && is_consumer(question)) ||
           is_in_plumbing(question, "multiprocessing.queues", "_feed") ||
           is_in_plumbing(question, "multiprocessing.pool",
                          "_handle_workers,_handle_tasks,_handle_results") ||
           is_in_plumbing(question, "concurrent.futures.process", "wait_result_broken_or_wakeup") ||
           python_call_is(question->calls.items, "multiprocessing.resource_tracker", "main") ||
           (question->plumbing > 1 &&
            python_call_is(&question->calls.items[1], "multiprocessing.forkserver", "main"));
}

// An event loop with no timer, which watches only the socket by which other threads wake it.
static bool explain_idle_loop(struct question *question)
{
    struct python_objects *objects = &question->objects;
    const struct python_call *calls = question->calls.items;
    if (question->plumbing < 2 || !python_call_is(&calls[0], "selectors", "select") ||
        !python_call_is(&calls[1], "asyncio.base_events", "_run_once"))
        return false;
    uint64_t loop = python_call_variable(objects, &calls[1], 0);
    uint64_t selector = python_call_variable(objects, &calls[0], 0);
    SCOPED(vector) dict_entries watched = {0};
    dict_list_entries(objects, object_attribute(objects, selector, "_fd_to_key"), &watched);
    uint64_t timers = object_attribute(objects, loop, "_scheduled");
    if (watched.count != 1 || !timers || object_field(objects, timers, PYTHON_SIZE))
        return false;
    *question->wait = (struct runtime_wait){WAIT_WAKE_UP, .closed = true, .is_idle = true};
    buffer_append_text(&question->wait->text, "work for its event loop");
    return true;
}

static bool has_futex(struct question *question, uint64_t object)
{
    struct python_objects *objects = &question->objects;
    if (!object_has_type(objects, object,
                         LOCK "," REENTRANT_LOCK "," SIMPLE_QUEUE "," SHARED_LOCK) ||
        !python_is_alive(question->python, object))
        return false;
    uint64_t header = objects->layout->header_bytes;
    uint64_t size = excess_u64(min_u64(object_bytes(objects, object), MOST_OBJECT_BYTES), header);
    for (uint64_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        if (object_field(objects, object, offset) == question->futex)
            return true;
    }
    return question->parked_on - (object + header) < size;
}

static uint64_t find_awaited(struct question *question)
{
    SCOPED(vector) u64_vector candidates = {0};
    python_call_list_operands(&question->objects, question->calls.items, &candidates);
    vector_push(&candidates, question->parked_on - question->objects.layout->header_bytes);
    VECTOR_EACH(object, &candidates) {
        if (has_futex(question, *object))
            return *object;
    }
    return 0;
}

static void describe(struct question *question, enum wait_kind kind, const char *before,
                     uint64_t object, const char *after)
{
    struct runtime_wait *wait = question->wait;
    wait->kind = kind;
    buffer_append_text(&wait->text, before);
    if (object)
        python_append_name(&question->objects, &question->calls, object, &wait->text);
    buffer_append_text(&wait->text, after);
}

static bool explain_wake_up(struct question *question)
{
    const struct wake_up *found = NULL;
    uint64_t object = 0;
    for (size_t i = 0; i < question->plumbing; i++) {
        const struct python_call *call = &question->calls.items[i];
        uint64_t self = python_call_variable(&question->objects, call, 0);
        for (const struct wake_up *each = wake_ups; each < wake_ups + COUNT_OF(wake_ups); each++) {
            if (python_call_is(call, each->module, each->functions) &&
                (!each->type || object_has_type(&question->objects, self, each->type))) {
                found = each;
                object = each->type ? self : 0;
            }
        }
    }
    if (!found)
        return false;
    describe(question, WAIT_WAKE_UP, found->before, object, found->after);
    question->wait->is_idle |= found->takes_work && is_consumer(question);
    return true;
}

static void explain_lock(struct question *question, uint64_t lock)
{
    struct python_objects *objects = &question->objects;
    struct runtime_wait *wait = question->wait;
    uint32_t holder;
    wait->is_idle = false;
    if (object_has_type(objects, lock, REENTRANT_LOCK)) {
        uint64_t owner = object_field(objects, lock, REENTRANT_OWNER);
        holder = python_survey_find(python_survey(question->python), owner, 0);
        describe(question, WAIT_LOCK, "RLock ", lock,
                 owner && !holder
                     ? ", held by a thread that has exited or was left behind by a fork"
                     : "");
    } else {
        holder = python_infer_holder(question->python, objects, lock);
        wait->holder_is_inferred = true;
        describe(question, WAIT_LOCK, "Lock ", lock, holder ? "" : ", whose holder is not known");
    }
    if (holder)
        vector_push(&wait->holders, holder);
}

static bool explain_futex_wait(struct question *question)
{
    struct python_objects *objects = &question->objects;
    struct runtime_wait *wait = question->wait;
    uint64_t object = find_awaited(question);
    const struct python_survey *survey = python_survey(question->python);
    uint64_t ending =
        objects->layout->minor < 13 ? object : question->parked_on - HANDLE_EXIT_EVENT;
    const union map_value *joined =
        ending == UINT64_MAX ? NULL : map_find(&survey->endings, ending);
    wait->closed = true;
    if (joined && joined->number) {
        describe(question, WAIT_JOIN, "a thread to exit", 0, "");
        vector_push(&wait->holders, joined->number);
    } else if (!object) {
        return false;
    } else if (object_has_type(objects, object, SHARED_LOCK)) {
        describe(question, WAIT_LOCK, "a lock or semaphore that processes share", 0, "");
        wait->closed = false;
    } else if (object_has_type(objects, object, SIMPLE_QUEUE)) {
        describe(question, WAIT_WAKE_UP, "an item from SimpleQueue ", object, "");
        wait->is_idle |= is_consumer(question);
    } else if (!object_has_type(objects, object, LOCK) ||
               !python_call_is(question->calls.items, "threading", "wait") ||
               !explain_wake_up(question)) {
        explain_lock(question, object);
    }
    // Those threads are idle, and yet they may end it.
    wait->closed &= wait->holders.count || !survey->has_listeners;
    return true;
}

// Its wait has a timeout, but only to ask the holder to let go.
static void explain_gil(struct python *python, uint64_t gil, struct runtime_wait *wait)
{
    const struct python_survey *survey = python_survey(python);
    const struct target_memory *memory = &python->runtime.memory;
    uint32_t holder =
        python_survey_find(survey, 0, target_word(memory, gil + python->layout.gil.holder));
    wait->kind = WAIT_LOCK;
    buffer_append_text(&wait->text, "the GIL");
    // One that has just given it up waits until another has taken it.
    wait->closed = holder && target_number(memory, gil + python->layout.gil.locked, sizeof(int)) &&
                   holder != python_survey_find(survey, 0, python_find_thread(python));
    if (wait->closed)
        vector_push(&wait->holders, holder);
}

bool python_explain_wait(struct runtime *runtime, const uint64_t *call, struct runtime_wait *wait)
{
    struct python *python = (struct python *)runtime;
    const struct python_layout *layout = python_layout(python);
    bool is_futex = call[0] == SYS_futex;
    uint64_t gil = layout && is_futex ? python_awaited_gil(python, call[1], call[2]) : 0;
    if (gil) {
        explain_gil(python, gil, wait);
        return true;
    }
    uint64_t state = python_find_thread(python);
    SCOPED(question) struct question question = {python, .futex = call[1], .wait = wait};
    if (!state || !python_list_calls(python, state, &question.calls))
        return false;
    python_objects_init(&question.objects, layout, &python->cache.memory, MOST_READS);
    while (question.plumbing < question.calls.count &&
           python_call_is_plumbing(&question.calls.items[question.plumbing]))
        question.plumbing++;
    bool is_sending = call[0] == SYS_write || call[0] == SYS_sendto || call[0] == SYS_sendmsg;
    wait->is_idle = !is_sending && is_idle_in_pool(&question);
    if (!is_futex)
        return explain_idle_loop(&question) || wait->is_idle;
    if (layout->minor >= 13)
        question.parked_on = target_word(&runtime->memory, question.futex - sizeof(uint64_t));
    wait->has_timeout = call[4] != 0;
    return explain_futex_wait(&question) || wait->is_idle;
}
