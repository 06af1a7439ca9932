#include "runtimes/java/java.h"

#include "base/file.h"
#include "base/proc.h"
#include "base/text.h"
#include "runtimes/java/heap.h"
#include "runtimes/java/steps.h"
#include "runtimes/java/waits.h"

static void *examine(struct binary *binary, Elf *elf)
{
    struct vm_exports addresses;
    return vm_exports_find(elf, &addresses) ? memory_copy(&addresses, sizeof addresses) : NULL;
}

static void cleanup(struct runtime *runtime)
{
    struct jvm *jvm = (struct jvm *)runtime;
    vector_free(&jvm->history.looks);
    code_cache_cleanup(&jvm->code);
    method_table_cleanup(&jvm->methods);
    thread_table_cleanup(&jvm->threads);
    vector_free(&jvm->starting.classes);
}

static void give_up(struct jvm *jvm)
{
    struct vm_name release = vm_name_at(&jvm->runtime.memory, jvm_word(jvm, jvm->at.release));
    runtime_note(&jvm->runtime,
                 "Java methods are not named, since sonde reads HotSpot 11, 17, 21 and 25, and not "
                 "this one (%s). " JAVA_PERF_MAP_REMEDY,
                 *release.text ? release.text : "of no known version");
    jvm->state = JVM_UNKNOWN;
}

static void follow_start(struct jvm *jvm)
{
    if (jvm->state == JVM_LOADING) {
        enum layout_result result = vm_layout_read(&jvm->runtime, &jvm->at);
        if (result == LAYOUT_NOT_YET)
            return;
        jvm->has_whole_layout = result == LAYOUT_COMPLETE;
        jvm->state = JVM_STARTING;
    }
    // A process that has ended gives zeros, and is not to be taken for an unknown version.
    uint64_t version = jvm_number(jvm, jvm->at.major_version, 4);
    if (!version)
        return;
    if (!jvm->has_whole_layout ||
        !(version == 11 || version == 17 || version == 21 || version == 25))
        return give_up(jvm);
    jvm->version = (unsigned)version;
    if (!code_cache_open(jvm))
        return;
    vm_layout_read_flags(&jvm->runtime.memory, &jvm->at);
    jvm->state = JVM_READABLE;
}

// NULL if it cannot be read, or not yet.
static struct jvm *readable(struct runtime *runtime)
{
    struct jvm *jvm = (struct jvm *)runtime;
    if (jvm->state < JVM_READABLE && (!runtime->time_ns || runtime->time_ns != jvm->asked_ns)) {
        jvm->asked_ns = runtime->time_ns;
        follow_start(jvm);
    }
    if (jvm->state != JVM_READABLE)
        return NULL;
    if (history_turn(jvm)) {
        code_cache_tidy(&jvm->code);
        method_table_tidy(&jvm->methods);
    }
    return jvm;
}

static bool owns_code(struct runtime *runtime, uint64_t address, struct code_range *range)
{
    const struct jvm *jvm = readable(runtime);
    if (!jvm)
        return false;
    bool is_own = code_cache_has(&jvm->code, address);
    if (is_own)
        *range = (struct code_range){jvm->code.start, jvm->code.end};
    else if (address < jvm->code.start)
        range->end = min_u64(range->end, jvm->code.start);
    else
        range->start = max_u64(range->start, jvm->code.end);
    return is_own;
}

static enum step_result step(struct runtime *runtime, const struct stack_memory *copy,
                             struct frame_state *frame)
{
    struct jvm *jvm = readable(runtime);
    return jvm ? java_step(jvm, copy, frame) : STEP_FAILED;
}

// The second thread of `java` starts the JVM, which names it only when that is nearly done.
static bool will_be_main(const struct target_memory *memory)
{
    SCOPED(memory) char *program = file_text("/proc/%d/comm", memory->pid);
    SCOPED(vector) u64_vector tids = {0};
    if (program && text_equals(program, "java"))
        proc_list_threads(memory->pid, &tids);
    return tids.count > 1 && tids.items[1] == (uint64_t)memory->tid;
}

static char *thread_name(struct runtime *runtime)
{
    struct jvm *jvm = readable(runtime);
    uint64_t object = jvm ? java_thread_object(jvm, java_thread_current(jvm)) : 0;
    char *name = object ? object_text(jvm, object_at(jvm, object, THREAD_NAME)) : NULL;
    if (name)
        return name;
    bool is_starting =
        jvm ? java_threads(jvm)->count <= 1 : ((struct jvm *)runtime)->state != JVM_UNKNOWN;
    return is_starting && will_be_main(&runtime->memory) ? string_copy("main") : NULL;
}

static void finish_walk(struct runtime *runtime, struct runtime_walk *walk)
{
    struct jvm *jvm = walk->is_still ? readable(runtime) : NULL;
    if (jvm)
        java_note_blocked_stack(jvm, walk->trace);
}

static bool explain_wait(struct runtime *runtime, const uint64_t *call, struct runtime_wait *wait)
{
    struct jvm *jvm = readable(runtime);
    return jvm && java_explain_wait(jvm, call, wait);
}

static uint64_t collected_heap_bytes(struct runtime *runtime)
{
    const struct jvm *jvm = readable(runtime);
    return jvm ? java_heap_used_bytes(jvm) : 0;
}

const struct runtime_type runtime_java = {
    .name = "Java",
    .size = sizeof(struct jvm),
    .examine = examine,
    .release = free,
    .cleanup = cleanup,
    .owns_code = owns_code,
    .step = step,
    .finish_walk = finish_walk,
    .thread_name = thread_name,
    .explain_wait = explain_wait,
    .collected_heap_bytes = collected_heap_bytes,
};
