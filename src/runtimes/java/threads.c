#include "base/clock.h"
#include "base/proc.h"
#include "runtimes/java/jvm.h"

enum {
    MAX_THREADS = 1 << 15,
    NEWEST_THREADS = 4,
};

#define PAUSE_FOR_EACH_THREAD_NS MICROSECONDS(300)

void thread_table_cleanup(struct thread_table *table)
{
    vector_free(&table->threads);
    map_cleanup(&table->by_tid);
    map_cleanup(&table->of_library);
}

uint32_t java_thread_tid(const struct jvm *jvm, uint64_t thread)
{
    uint64_t native = thread ? jvm_word(jvm, thread + jvm->at.thread_native) : 0;
    return native ? (uint32_t)jvm_number(jvm, native + jvm->at.native_tid, 4) : 0;
}

static void list_threads(const struct jvm *jvm, u64_vector *threads)
{
    const struct vm_layout *at = &jvm->at;
    threads->count = 0;
    if (at->first_thread) {
        for (uint64_t thread = jvm_word(jvm, at->first_thread);
             thread && threads->count < MAX_THREADS;
             thread = jvm_word(jvm, thread + at->thread_next))
            vector_push(threads, thread);
        return;
    }
    uint64_t list = jvm_word(jvm, at->thread_list);
    size_t count = min_u64(jvm_number(jvm, list + at->thread_list_length, 4), MAX_THREADS);
    vector_reserve(threads, count);
    if (target_read(&jvm->runtime.memory, jvm_word(jvm, list + at->thread_list_items),
                    threads->items, count * sizeof *threads->items))
        threads->count = count;
}

const u64_vector *java_threads(struct jvm *jvm)
{
    struct thread_table *table = &jvm->threads;
    uint64_t now_ns = clock_now_ns();
    if (now_ns - table->listed_ns < table->threads.count * PAUSE_FOR_EACH_THREAD_NS)
        return &table->threads;
    table->listed_ns = now_ns;
    list_threads(jvm, &table->threads);
    map_cleanup(&table->by_tid);
    VECTOR_EACH(thread, &table->threads)
        map_put(&table->by_tid, java_thread_tid(jvm, *thread))->number = *thread;
    return &table->threads;
}

static uint64_t find_listed(const struct jvm *jvm, uint32_t tid)
{
    const union map_value *listed = map_find(&jvm->threads.by_tid, tid);
    return listed && java_thread_tid(jvm, listed->number) == tid ? listed->number : 0;
}

// Finds a thread that has just started, while it is too soon to list them all again.
static uint64_t find_among_newest(const struct jvm *jvm, uint32_t tid)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t list = at->first_thread ? 0 : jvm_word(jvm, at->thread_list);
    uint64_t count = list ? jvm_number(jvm, list + at->thread_list_length, 4) : NEWEST_THREADS;
    uint64_t items = list ? jvm_word(jvm, list + at->thread_list_items) : 0;
    uint64_t thread = 0;
    for (size_t i = 0; i < min_u64(count, NEWEST_THREADS); i++) {
        thread = jvm_word(jvm, list ? items + 8 * (count - 1 - i)
                               : i  ? thread + at->thread_next
                                    : at->first_thread);
        if (!thread || java_thread_tid(jvm, thread) == tid)
            return thread;
    }
    return 0;
}

uint64_t java_thread_current(struct jvm *jvm)
{
    uint32_t tid = (uint32_t)proc_inner_pid(jvm->runtime.memory.tid);
    uint64_t thread = find_listed(jvm, tid);
    if (thread)
        return thread;
    java_threads(jvm);
    return find_listed(jvm, tid) ?: find_among_newest(jvm, tid);
}

uint64_t java_thread_object(struct jvm *jvm, uint64_t thread)
{
    if (!thread)
        return 0;
    uint64_t field = thread + jvm->at.thread_object;
    return jvm->version < 17 ? object_of_root(jvm, field) : object_of_handle(jvm, field);
}
