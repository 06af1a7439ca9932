#include "agent/heap/python_allocators.h"

#include <string.h>

#include "agent/heap/python_free_lists.h"
#include "agent/heap/python_process.h"
#include "agent/heap/record_allocation.h"

// PyMemAllocatorDomain and PyMemAllocatorEx, of Python's C API.
enum python_domain {
    DOMAIN_MEMORY = 1,
    DOMAIN_OBJECTS = 2,
};

struct python_allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *block, size_t size);
    void (*free)(void *context, void *block);
};

typedef void allocator_accessor(enum python_domain domain, struct python_allocator *allocator);

bool python_allocators_were_called;
bool python_allocators_may_be_lost;
uint32_t python_freed_codes[PYTHON_FREED_CODE_COUNTS];

static struct python_allocator wrapped[DOMAIN_OBJECTS + 1];

// A call that is being passed on. One that is not sampled must not be sampled by malloc() either,
// nor bring the next sample nearer a second time.
struct passed_call {
    bool is_recorded;
    bool was_inside;
    uint64_t countdown;
};

static inline void tend_free_lists(enum python_domain domain)
{
    if (wire_is_on(recording_state()) || python_free_lists_are_off)
        python_free_lists_tend(domain == DOMAIN_OBJECTS);
}

static inline struct passed_call begin_call(size_t size)
{
    if (UNLIKELY(!python_allocators_were_called))
        python_allocators_were_called = true;
    struct passed_call call = {.was_inside = heap_thread.is_inside};
    call.is_recorded = recording_wants(recording_state(), size) && recording_enter(size);
    call.countdown = heap_thread.countdown;
    heap_thread.is_inside = true;
    return call;
}

static inline void *end_call(struct passed_call call, enum heap_function function, void *block,
                             size_t size, const struct caller *caller)
{
    heap_thread.is_inside = call.was_inside;
    heap_thread.countdown = call.countdown;
    return call.is_recorded ? recording_leave(function, block, size, caller) : block;
}

// Every object has its type in its second word. A block that is aligned to two has both in its
// page.
static inline void count_freed_code(const uint64_t *block)
{
    const struct python_layout *layout = python_process.layout;
    if (!layout->code.serial && block && (uintptr_t)block % (2 * sizeof *block) == 0 &&
        UNLIKELY(block[1] == layout->code_type_address))
        ++*python_freed_codes_at((uintptr_t)block);
}

static inline void free_block(enum python_domain domain, void *block)
{
    const struct python_allocator *next = &wrapped[domain];
    if (UNLIKELY(*python_process.finalizing) && python_process.has_started)
        python_process_shut_down();
    if (domain == DOMAIN_OBJECTS)
        count_freed_code(block);
    if (!recording_wants_free(recording_state(), block, NULL) ||
        !recording_free(block, false, NULL)) {
        next->free(next->context, block);
        return;
    }
    heap_thread.is_inside = true;
    next->free(next->context, block);
    heap_thread.is_inside = false;
}

// Python has checked that a product does not overflow. Its realloc() to 0 bytes frees nothing.
#define DEFINE_WRAPPERS(name, domain, MALLOC, CALLOC, REALLOC)                       \
    static void *name##_malloc(void *context, size_t size)                           \
    {                                                                                \
        tend_free_lists(domain);                                                     \
        struct passed_call call = begin_call(size);                                  \
        void *block = wrapped[domain].malloc(wrapped[domain].context, size);         \
        return end_call(call, MALLOC, block, size, CALLER);                          \
    }                                                                                \
    static void *name##_calloc(void *context, size_t count, size_t size)             \
    {                                                                                \
        tend_free_lists(domain);                                                     \
        struct passed_call call = begin_call(count * size);                          \
        void *block = wrapped[domain].calloc(wrapped[domain].context, count, size);  \
        return end_call(call, CALLOC, block, count * size, CALLER);                  \
    }                                                                                \
    static void *name##_realloc(void *context, void *block, size_t size)             \
    {                                                                                \
        tend_free_lists(domain);                                                     \
        bool is_tentative = recording_wants_free(recording_state(), block, NULL) &&  \
                            recording_free(block, true, NULL);                       \
        struct passed_call call = begin_call(size);                                  \
        void *moved = wrapped[domain].realloc(wrapped[domain].context, block, size); \
        if (is_tentative)                                                            \
            recording_settle(moved);                                                 \
        return end_call(call, REALLOC, moved, size, CALLER);                         \
    }                                                                                \
    static void name##_free(void *context, void *block)                              \
    {                                                                                \
        free_block(domain, block);                                                   \
    }

DEFINE_WRAPPERS(pymem, DOMAIN_MEMORY, HEAP_PYMEM_MALLOC, HEAP_PYMEM_CALLOC, HEAP_PYMEM_REALLOC)
DEFINE_WRAPPERS(pyobject, DOMAIN_OBJECTS, HEAP_PYOBJECT_MALLOC, HEAP_PYOBJECT_CALLOC,
                HEAP_PYOBJECT_REALLOC)

// One of Python's own, which passes nothing on to another of its domain. Hooks have a context.
static bool is_plain(const struct python_allocator *allocator)
{
    return !allocator->context && code_span_has(python_process.code, (uintptr_t)allocator->malloc);
}

// A hook that was put in after ours calls ours, so to wrap it as well would make a circle. Ours
// keeps the context of the one that it replaces, since another thread may call one half-way through
// the change.
static void wrap(enum python_domain domain, struct python_allocator ours)
{
    const struct python_functions *functions = &python_process.functions;
    struct python_allocator current;
    ((allocator_accessor *)functions->get_allocator)(domain, &current);
    if (wrapped[domain].malloc && !is_plain(&current) &&
        memcmp(&current, &wrapped[domain], sizeof current) != 0)
        return;
    wrapped[domain] = current;
    ours.context = current.context;
    python_allocators_were_called = false;
    python_allocators_may_be_lost = !is_plain(&current) && functions->is_initialized();
    atomic_thread_fence(memory_order_seq_cst);
    ((allocator_accessor *)functions->set_allocator)(domain, &ours);
}

void python_allocators_wrap(void)
{
    wrap(DOMAIN_MEMORY,
         (struct python_allocator){NULL, pymem_malloc, pymem_calloc, pymem_realloc, pymem_free});
    wrap(DOMAIN_OBJECTS, (struct python_allocator){NULL, pyobject_malloc, pyobject_calloc,
                                                   pyobject_realloc, pyobject_free});
}
