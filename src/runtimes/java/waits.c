#include "runtimes/java/waits.h"

#include <inttypes.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "runtimes/java/z_references.h"

// The bits of a thread's status, as the JVM Tool Interface specifies them.
enum {
    WAITS_WITHOUT_TIMEOUT = 0x10,
    WAITS_WITH_TIMEOUT = 0x20,
    SLEEPS = 0x40,
    IS_PARKED = 0x200,
    ENTERS_MONITOR = 0x400,
};

enum {
    ANONYMOUS_OWNER = 1, // the owner took the lock before there was a monitor
    FIRST_OWNER_ID = 3,  // smaller numbers are marks
    MAX_LISTED_LOCKS = 8,
    MAX_NOTED_THREADS = 1 << 16,
};

#define CONCURRENT "java/util/concurrent/"
#define HELD_BY_UNMOUNTED ", held by a virtual thread that has no carrier"

void java_note_blocked_stack(struct jvm *jvm, const struct walk_trace *trace)
{
    // Under the JVM's function that starts its threads, the C library has two or three.
    bool is_of_library = false;
    for (size_t i = excess_u64(trace->count, 4); i < trace->count; i++)
        is_of_library |= jvm_library_has(jvm, trace->addresses[i]);
    if (jvm->threads.of_library.count > MAX_NOTED_THREADS)
        map_cleanup(&jvm->threads.of_library);
    map_put(&jvm->threads.of_library, (uint32_t)jvm->runtime.memory.tid)->number = is_of_library;
}

// The object that has a thread's status, group and task.
static uint64_t details_of(struct jvm *jvm, uint64_t object)
{
    return jvm->version >= 21 ? object_at(jvm, object, THREAD_HOLDER) : object;
}

static uint64_t thread_of_object(struct jvm *jvm, uint64_t object)
{
    uint64_t carrier = object_at(jvm, object, VIRTUAL_CARRIER);
    return object_number(jvm, carrier ?: object, THREAD_ADDRESS, 8);
}

static void add_holder(const struct jvm *jvm, struct runtime_wait *wait, uint64_t thread)
{
    uint32_t tid = java_thread_tid(jvm, thread);
    if (tid)
        vector_push(&wait->holders, tid);
    wait->closed &= tid != 0;
}

// As in "lock 0x7ff0 (a java.util.concurrent.locks.ReentrantLock)".
static void describe(struct jvm *jvm, struct runtime_wait *wait, const char *noun, uint64_t object)
{
    struct java_symbol name;
    bool is_class = java_class_name_read(jvm, java_class_of_mirror(jvm, object), &name);
    if (!is_class && !java_class_name_read(jvm, object_class(jvm, object), &name))
        return buffer_format(&wait->text, "a Java %s", noun);
    // The library's locks do their work in an inner class.
    if (text_starts_with(name.text, CONCURRENT) && text_ends_with(name.text, "Sync"))
        name.text[strcspn(name.text, "$")] = 0;
    buffer_format(&wait->text, "%s 0x%" PRIx64 " (%s ", noun, object, is_class ? "the class" : "a");
    java_class_name_append(&wait->text, name.text);
    buffer_append_text(&wait->text, ")");
}

static uint64_t object_of_monitor(struct jvm *jvm, uint64_t monitor)
{
    uint64_t field = monitor + jvm->at.monitor_object;
    return jvm->version < 17 ? object_of_root(jvm, field) : object_of_handle(jvm, field);
}

static bool stack_has(const struct jvm *jvm, uint64_t thread, uint64_t address)
{
    return jvm_word(jvm, thread + jvm->at.thread_stack_end) - 1 - address <
           jvm_word(jvm, thread + jvm->at.thread_stack_size);
}

// From Java 21 on, a thread may list the last few objects that it has locked.
static bool lists_lock(struct jvm *jvm, uint64_t thread, uint64_t object)
{
    const struct vm_layout *at = &jvm->at;
    if (!object || !at->thread_locks)
        return false;
    uint64_t first = thread + at->thread_locks + at->locks_items;
    uint64_t end = thread + jvm_number(jvm, thread + at->thread_locks + at->locks_top, 4);
    for (size_t i = 0; i < MAX_LISTED_LOCKS && first + 8 * i < end; i++) {
        if (jvm_has_generational_z(jvm)
                ? z_address_leads_to(jvm, jvm_word(jvm, first + 8 * i), object)
                : object_of_root(jvm, first + 8 * i) == object)
            return true;
    }
    return false;
}

// A monitor has its owner as a thread, a thread's id, an address on its stack, or not at all.
static uint64_t find_owner(struct jvm *jvm, uint64_t monitor, uint64_t object)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t owner = jvm_word(jvm, monitor + at->monitor_owner);
    uint64_t on_stack = at->monitor_stack_locker && owner == ANONYMOUS_OWNER
                            ? jvm_word(jvm, monitor + at->monitor_stack_locker)
                            : owner;
    const u64_vector *threads = java_threads(jvm);
    if (!owner || u64_vector_contains(threads, owner))
        return owner;
    VECTOR_EACH(thread, threads) {
        if (owner != ANONYMOUS_OWNER && at->thread_owner_id
                ? jvm_word(jvm, *thread + at->thread_owner_id) == owner
                : stack_has(jvm, *thread, on_stack) ||
                      (owner == ANONYMOUS_OWNER && lists_lock(jvm, *thread, object)))
            return *thread;
    }
    return 0;
}

static void explain_entering(struct jvm *jvm, struct runtime_wait *wait, uint64_t monitor)
{
    uint64_t object = object_of_monitor(jvm, monitor);
    wait->kind = WAIT_LOCK;
    wait->closed = true;
    describe(jvm, wait, "monitor", object);
    uint64_t holder = find_owner(jvm, monitor, object);
    add_holder(jvm, wait, holder);
    // From Java 24 on, a virtual thread takes its monitors with it when it leaves its carrier.
    uint64_t owner = jvm_word(jvm, monitor + jvm->at.monitor_owner);
    if (!holder && jvm->at.thread_owner_id && (owner == ANONYMOUS_OWNER || owner >= FIRST_OWNER_ID))
        buffer_append_text(&wait->text, HELD_BY_UNMOUNTED " (inferred)");
}

// The JVM makes a thread wait on an empty array of integers, and leaves its status as it was.
static bool explain_initialising(struct jvm *jvm, struct runtime_wait *wait, uint64_t monitor)
{
    uint64_t lock = object_of_monitor(jvm, monitor);
    if (!object_is(jvm, lock, "[I"))
        return false;
    uint64_t class = java_class_of_initialisation_lock(jvm, lock);
    struct java_symbol name;
    bool is_known = java_class_name_read(jvm, class, &name);
    wait->kind = WAIT_LOCK;
    wait->closed = true;
    buffer_format(&wait->text, "the initialisation lock of %s", is_known ? "class " : "a class");
    java_class_name_append(&wait->text, is_known ? name.text : "");
    add_holder(jvm, wait, is_known ? jvm_word(jvm, class + jvm->at.class_initialiser) : 0);
    return true;
}

// Thread.join() waits on the thread's own object.
static void explain_awaiting(struct jvm *jvm, struct runtime_wait *wait, uint64_t monitor)
{
    uint64_t object = object_of_monitor(jvm, monitor);
    uint64_t joined = object_number(jvm, object, THREAD_ADDRESS, 8);
    if (joined && joined != java_thread_current(jvm)) {
        wait->kind = WAIT_JOIN;
        buffer_append_text(&wait->text, "a thread to exit");
        return add_holder(jvm, wait, joined);
    }
    wait->kind = WAIT_WAKE_UP;
    buffer_append_text(&wait->text, "a notify() on ");
    describe(jvm, wait, "object", object);
}

// Says why no thread can be named as the holder of a lock of java.util.concurrent.
static void explain_absent_owner(struct jvm *jvm, struct runtime_wait *wait, uint64_t lock,
                                 uint64_t owner)
{
    SCOPED(memory) char *name = object_text(jvm, object_at(jvm, owner, THREAD_NAME));
    if (object_is(jvm, owner, "java/lang/VirtualThread"))
        buffer_append_text(&wait->text, HELD_BY_UNMOUNTED);
    else if (name)
        buffer_format(&wait->text, ", held by a thread that has exited (%s)", name);
    else if (!owner && !object_is(jvm, lock, CONCURRENT "locks/ReentrantLock$Sync"))
        buffer_append_text(&wait->text, ", which has no recorded holder");
}

static void explain_parked(struct jvm *jvm, struct runtime_wait *wait, uint64_t blocker)
{
    uint64_t owner = object_at(jvm, blocker, SYNCHRONIZER_OWNER);
    bool is_lock = owner || object_is(jvm, blocker,
                                      CONCURRENT "locks/ReentrantLock$Sync," CONCURRENT
                                                 "locks/ReentrantReadWriteLock$Sync," CONCURRENT
                                                 "locks/StampedLock");
    wait->kind = is_lock ? WAIT_LOCK : WAIT_WAKE_UP;
    if (!blocker)
        return buffer_append_text(&wait->text, "an unpark()");
    buffer_append_text(&wait->text, is_lock ? "" : "a wake-up from ");
    describe(jvm, wait, is_lock ? "lock" : "object", blocker);
    if (!is_lock)
        return;
    uint64_t holder = thread_of_object(jvm, owner);
    add_holder(jvm, wait, holder);
    if (!holder)
        explain_absent_owner(jvm, wait, blocker, owner);
}

static bool is_named(struct jvm *jvm, uint64_t object, const char *wanted)
{
    SCOPED(memory) char *name = object_text(jvm, object_at(jvm, object, THREAD_NAME));
    return name && text_equals(name, wanted);
}

static bool is_jvms_own(struct jvm *jvm, uint64_t object)
{
    uint64_t group = object_at(jvm, details_of(jvm, object), THREAD_GROUP);
    SCOPED(memory) char *group_name = object_text(jvm, object_at(jvm, group, GROUP_NAME));
    return (group_name && text_list_contains("system,InnocuousThreadGroup", group_name)) ||
           is_named(jvm, object, "DestroyJavaVM");
}

static bool waits_for_work(struct jvm *jvm, uint64_t object, uint64_t blocker, uint64_t awaited)
{
    // An executor's worker is a lock, which it holds while it runs a task.
    uint64_t task = object_at(jvm, details_of(jvm, object), THREAD_TASK);
    return (object_is(jvm, task, CONCURRENT "ThreadPoolExecutor$Worker") &&
            !object_number(jvm, task, SYNCHRONIZER_STATE, 4)) ||
           object_is(jvm, blocker, CONCURRENT "ForkJoinPool") ||
           object_is(jvm, object, CONCURRENT "DelayScheduler") ||
           object_is(jvm, awaited, "java/util/TaskQueue");
}

// Whether an idle thread's timeout may bring work. That of a cleaner does not, and that of a worker
// of a cached or a fork-join pool only ends the worker.
static bool may_have_work_due(struct jvm *jvm, uint64_t object, uint64_t blocker)
{
    uint64_t task = object_at(jvm, details_of(jvm, object), THREAD_TASK);
    return !object_is(jvm, task, "jdk/internal/ref/CleanerImpl") &&
           !object_is(jvm, blocker,
                      CONCURRENT "ForkJoinPool," CONCURRENT "SynchronousQueue$Transferer");
}

static bool is_started_by_jvm(const struct jvm *jvm)
{
    const union map_value *noted =
        map_find(&jvm->threads.of_library, (uint32_t)jvm->runtime.memory.tid);
    return noted && noted->number;
}

// The first thread of `java` only joins the one that runs main(). A join waits on a futex that
// holds that thread's id.
static bool is_launcher(const struct jvm *jvm, const uint64_t *call)
{
    return jvm->runtime.memory.tid == jvm->runtime.memory.pid && call[0] == SYS_futex &&
           (uint32_t)call[3] && map_find(&jvm->threads.by_tid, (uint32_t)call[3]);
}

// One of the JVM's own threads is idle unless it is stuck on something such as its log.
static bool explain_as_own(uint64_t call_number, struct runtime_wait *wait)
{
    static const uint64_t idle_calls[] = {SYS_futex,      SYS_clock_nanosleep, SYS_nanosleep,
                                          SYS_accept,     SYS_wait4,           SYS_waitid,
#ifdef SYS_epoll_wait
                                          SYS_epoll_wait,
#endif
                                          SYS_epoll_pwait};
    for (size_t i = 0; i < COUNT_OF(idle_calls); i++)
        wait->is_idle |= call_number == idle_calls[i];
    return wait->is_idle;
}

bool java_explain_wait(struct jvm *jvm, const uint64_t *call, struct runtime_wait *wait)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t thread = java_thread_current(jvm);
    if (!thread)
        return (is_started_by_jvm(jvm) || is_launcher(jvm, call)) && explain_as_own(call[0], wait);
    uint64_t object = java_thread_object(jvm, thread);
    uint64_t status = object_number(jvm, details_of(jvm, object), THREAD_STATUS, 4);
    uint64_t entering = jvm_word(jvm, thread + at->thread_entering);
    uint64_t awaiting = jvm_word(jvm, thread + at->thread_awaiting);
    // A thread that has been notified has to enter the monitor again.
    if (entering || (awaiting && status & ENTERS_MONITOR)) {
        explain_entering(jvm, wait, entering ?: awaiting);
        return true;
    }
    if (awaiting && !(status & (WAITS_WITH_TIMEOUT | WAITS_WITHOUT_TIMEOUT)) &&
        explain_initialising(jvm, wait, awaiting))
        return true;

    uint64_t mounted = at->thread_mounted ? object_of_handle(jvm, thread + at->thread_mounted) : 0;
    uint64_t blocker = status & IS_PARKED ? object_at(jvm, mounted ?: object, THREAD_BLOCKER) : 0;
    wait->closed = status & WAITS_WITHOUT_TIMEOUT;
    wait->has_timeout = status & WAITS_WITH_TIMEOUT && !(status & SLEEPS);
    if (awaiting) {
        explain_awaiting(jvm, wait, awaiting);
    } else if (status & IS_PARKED) {
        explain_parked(jvm, wait, blocker);
    } else if (status & SLEEPS) {
        wait->kind = WAIT_SLEEP;
        buffer_append_text(&wait->text, "a timer");
    } else {
        wait->closed = false;
        // The library has threads that wait for children and sockets on the program's behalf.
        wait->listens = call[0] != SYS_futex && !is_named(jvm, object, "Attach Listener");
        return is_jvms_own(jvm, object) && explain_as_own(call[0], wait);
    }
    uint64_t awaited = awaiting ? object_of_monitor(jvm, awaiting) : 0;
    wait->is_idle = wait->kind != WAIT_LOCK && wait->kind != WAIT_JOIN &&
                    (waits_for_work(jvm, object, blocker, awaited) || is_jvms_own(jvm, object));
    wait->listens = status & WAITS_WITH_TIMEOUT && may_have_work_due(jvm, object, blocker);
    return true;
}
