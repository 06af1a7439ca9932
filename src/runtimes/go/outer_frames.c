// Completes a walk that ends where a thread left its goroutine's stack for its own, as it does to
// allocate pages, collect garbage, read the clock, call C or handle a signal. A sample has a copy
// of one stack only, and the goroutine has moved on by the time that it is read. So its frames are
// taken only from one of these, and otherwise the stack stays cut:
//
// 1. The chain of frame pointers that was followed at the sample's instant. Go always keeps those,
//    and they lead from one stack to the other. The code must confirm the link.
// 2. The collector's worker, which has only one way to get there.
// 3. The live goroutine, if it is in a call to C that is known to have lasted since before the
//    sample. Each thread counts the calls that it begins. C seldom keeps frame pointers.
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "runtimes/go/goroutine.h"

enum {
    MAX_C_CALLS = 4096,
    LOST_CALLERS_WORTH_A_NOTE = 100,
};

// Takes a link-time address. Returns false if there is no room.
static bool add_frame(struct runtime *runtime, struct walk_trace *trace, uint64_t address)
{
    if (trace->count == trace->capacity)
        return false;
    bool is_hidden = go_code_place(go_reader_code(runtime), address).is_wrapper;
    walk_trace_add(trace, (address + runtime->bias) | (is_hidden ? WORD_IS_HIDDEN : 0), 0);
    return true;
}

// The chain lacks the caller of any function that has no frame.
static size_t count_walked(struct frame_chain chain, const struct walk_trace *trace)
{
    size_t walked = 0;
    for (size_t i = 1; i < trace->count && walked < chain.count; i++) {
        uint64_t address = trace->addresses[i] & ~WORD_TAG_MASK;
        walked += return_address_strip(chain.returns[walked]) - address <= 1;
    }
    return walked;
}

// Whether the call before a return address led to `callee`: directly, or through one function,
// which is added.
static bool add_link(struct runtime *runtime, struct walk_trace *trace, uint64_t return_address,
                     uint64_t callee)
{
    struct go_code *code = go_reader_code(runtime);
    uint64_t called = go_code_callee(code, return_address);
    uint64_t site = called == callee ? 0 : go_code_call_site(code, called, callee);
    return called == callee || (site && add_frame(runtime, trace, site));
}

static bool add_from_chain(struct runtime *runtime, struct runtime_walk *walk, struct go_place last)
{
    bool is_sure = false; // that `last` has a frame, on the stack of its caller
    for (size_t i = count_walked(walk->chain, walk->trace); i < walk->chain.count; i++) {
        uint64_t return_address = return_address_strip(walk->chain.returns[i]) - runtime->bias;
        if (!is_sure && !add_link(runtime, walk->trace, return_address, last.start))
            return false;
        last = go_code_place(go_reader_code(runtime), return_address - 1);
        if (!last.is_go || !add_frame(runtime, walk->trace, return_address - 1))
            return false;
        if (last.role != GO_ORDINARY && last.role != GO_CALLS_C)
            return last.role == GO_OUTERMOST || last.role == GO_LEAVES_GOROUTINE;
        is_sure = last.stack_delta > 0 && !last.sets_stack;
    }
    return false;
}

static bool add_collector(struct runtime *runtime, struct runtime_walk *walk, struct go_place last)
{
    struct walk_trace *trace = walk->trace;
    if (trace->count < 2 ||
        !text_starts_with(go_reader_place(runtime, trace->addresses[trace->count - 2]).name,
                          "runtime.gcBgMarkWorker.func"))
        return false;
    struct go_code *code = go_reader_code(runtime);
    uint64_t worker = go_code_function(code, "runtime.gcBgMarkWorker");
    uint64_t site = go_code_call_site(code, worker, last.start);
    uint64_t root = go_code_function(code, "runtime.goexit");
    return site && root && add_frame(runtime, trace, site) && add_frame(runtime, trace, root);
}

// A goroutine's call to C, and a time for which it is known to have gone on.
struct c_call {
    struct goroutine goroutine;
    uint64_t number; // among its thread's; 0 if the goroutine was in no call
    uint64_t first_ns;
    uint64_t last_ns;
    u64_vector frames; // read once the call has been seen twice
};

void go_forget_c_calls(struct runtime *runtime)
{
    struct map *calls = &((struct go_reader *)runtime)->c_calls;
    MAP_EACH(entry, calls) {
        vector_free(&((struct c_call *)entry->value.pointer)->frames);
        free(entry->value.pointer);
    }
    map_cleanup(calls);
}

static uint64_t read_call_number(struct runtime *runtime, const struct goroutine *goroutine)
{
    if (goroutine->status != GOROUTINE_IN_CALL ||
        go_reader_place(runtime, goroutine->pc).role != GO_STANDS_FOR_C)
        return 0;
    uint64_t count = goroutine->thread + go_reader_layout(runtime)->offsets[GO_THREAD_C_CALLS];
    uint64_t number = target_word(&runtime->memory, count);
    return goroutine_is_unchanged(runtime, goroutine) ? number : 0;
}

// The goroutine's first frame stands for the one that the walk ended in, and is left out.
static void read_frames(struct runtime *runtime, struct c_call *call, struct walk_trace scratch)
{
    size_t first = scratch.count + 1;
    if (goroutine_walk(runtime, &call->goroutine, &scratch) != STACK_WHOLE ||
        read_call_number(runtime, &call->goroutine) != call->number)
        return;
    for (size_t i = first; i < scratch.count; i++)
        vector_push(&call->frames, scratch.addresses[i]);
}

static void look_at_call(struct runtime *runtime, uint64_t address, struct c_call *call)
{
    struct goroutine now = {0};
    call->last_ns = clock_now_ns();
    uint64_t number = goroutine_read(runtime, address, &now) ? read_call_number(runtime, &now) : 0;
    if (number && number == call->number && memcmp(&now, &call->goroutine, sizeof now) == 0)
        return;
    call->goroutine = now;
    call->number = number;
    call->first_ns = clock_now_ns();
    call->frames.count = 0;
}

// Before it calls C, the runtime puts the goroutine's address, and how deep its stack is, on the
// thread's stack. The offsets depend on the CPU and the version.
static bool add_c_caller_at(struct runtime *runtime, struct runtime_walk *walk,
                            uint64_t goroutine_slot, uint64_t depth_slot)
{
    struct walk_trace *trace = walk->trace;
    struct map *calls = &((struct go_reader *)runtime)->c_calls;
    uint64_t sp = trace->stack_pointers[trace->count - 1];
    uint64_t address, depth;
    if (!stack_read(walk->copy, sp + goroutine_slot, &address) ||
        !stack_read(walk->copy, sp + depth_slot, &depth) || address % sizeof address ||
        depth > INT32_MAX)
        return false;
    if (calls->count > MAX_C_CALLS)
        go_forget_c_calls(runtime);
    union map_value *slot = map_put(calls, address);
    struct c_call *call = slot->pointer = slot->pointer ?: NEW(struct c_call);
    if (walk->is_still || call->last_ns < runtime->time_ns)
        look_at_call(runtime, address, call);
    if (!call->number || call->goroutine.stack_end - depth != call->goroutine.sp ||
        (!walk->is_still && call->first_ns > runtime->time_ns))
        return false;
    if (!call->frames.count)
        read_frames(runtime, call, *trace);
    if (!call->frames.count || call->frames.count > trace->capacity - trace->count)
        return false;
    VECTOR_EACH(frame, &call->frames)
        walk_trace_add(trace, *frame, 0);
    return true;
}

static bool add_c_caller(struct runtime *runtime, struct runtime_walk *walk, struct go_place last)
{
    if (last.role != GO_CALLS_C || !walk->trace->stack_pointers)
        return false;
    if (HAS_LINK_REGISTER)
        return add_c_caller_at(runtime, walk, 0, 8);
    return add_c_caller_at(runtime, walk, 8, 0) || add_c_caller_at(runtime, walk, 48, 40);
}

void go_add_outer_frames(struct runtime *runtime, struct runtime_walk *walk)
{
    struct walk_trace *trace = walk->trace;
    size_t count = trace->count;
    if ((walk->ending != STACK_CUT_NO_RULE && walk->ending != STACK_CUT_DEPTH) || !count ||
        !go_reader_code(runtime))
        return;
    struct go_place last = go_reader_place(runtime, trace->addresses[count - 1]);
    bool is_under_signal =
        count > 1 && trace->stack_pointers &&
        trace->stack_pointers[count - 1] - walk->copy->address > walk->copy->size + KIB(4);
    if (!last.is_go || !(last.sets_stack || is_under_signal))
        return;
    bool (*const ways[])(struct runtime *, struct runtime_walk *,
                         struct go_place) = {add_from_chain, add_collector, add_c_caller};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        if (ways[i](runtime, walk, last)) {
            walk->ending = STACK_WHOLE;
            return;
        }
        trace->count = count;
    }
    if (last.role == GO_CALLS_C &&
        ++((struct go_reader *)runtime)->lost_c_callers == LOST_CALLERS_WORTH_A_NOTE)
        runtime_note(runtime,
                     "Brief calls from Go to C in %s lack their callers. Build the C code with "
                     "frame pointers: CGO_CFLAGS='-O2 -g -fno-omit-frame-pointer'.",
                     path_base(runtime->binary->path));
}
