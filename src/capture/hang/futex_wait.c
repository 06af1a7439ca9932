// What a futex wait is for. The kernel knows only an address, so the rest comes from the functions
// on the stack and from the layouts of glibc's types (bits/struct_mutex.h, bits/struct_rwlock.h,
// nptl/descr.h). A holder is named only if the memory fits and names a thread of the process.
#include <inttypes.h>
#include <linux/futex.h>

#include "base/proc.h"
#include "base/text.h"
#include "capture/hang/wait.h"

enum {
    FRAMES_CHECKED = 5,
    MUTEX_CONTENDED = 2,
    RWLOCK_WRITER = 24,
    RWLOCK_WRITE_PHASE = 3,       // what a reader waits on while a writer has the lock
    ROBUST_FUTEX_OFFSET = -32,    // from a mutex's link to its futex
    DESCRIPTOR_TAIL_BYTES = 1024, // a thread's descriptor goes on for more than this after its id
    LAST_JOIN_STATE = 3,
};

struct mutex {
    uint32_t lock;
    uint32_t count;
    uint32_t owner;
    uint32_t users;
    uint32_t kind;
};

// The part of glibc's descriptor of a thread that tells it from other memory.
struct thread_mark {
    uint32_t tid;
    uint64_t robust_last; // the list of the robust mutexes that it holds
    uint64_t robust_first;
    int64_t robust_futex_offset;
};

// The names of the innermost functions, each followed by a space.
static void list_functions(struct inspection *inspection, const struct wait *wait,
                           struct buffer *names)
{
    stack_id stack = wait->stack.stack;
    for (int depth = 0; stack && depth < FRAMES_CHECKED; depth++) {
        const struct stack_node *node = catalog_stack(inspection->catalog, stack);
        const struct frame *frame = catalog_frame(inspection->catalog, node->frame);
        stack = node->parent;
        VECTOR_EACH(mapping, &wait->task->process->space) {
            uint64_t offset = frame->offset - mapping->file_offset;
            if (mapping->image->module != frame->module || offset >= mapping->end - mapping->start)
                continue;
            const struct symbol *symbol =
                symbol_index_find(&inspection->symbols, mapping->image->binary,
                                  mapping->start + offset - mapping->bias);
            buffer_format(names, "%s ", symbol ? symbol->name : "");
        }
    }
}

// A binary's variables follow its code. `inner` hides an offset that is only the futex's place.
static void append_object(struct inspection *inspection, struct wait *wait, const char *what,
                          uint64_t address, bool inner)
{
    const address_space *space = &wait->task->process->space;
    size_t rank = vector_rank(space, address);
    const struct mapping *code = rank ? &space->items[rank - 1] : NULL;
    SCOPED(memory)
    char *name = code ? symbol_index_name_variable(&inspection->symbols, code->image->binary,
                                                   address - code->bias, inner)
                      : NULL;
    if (name)
        buffer_format(&wait->text, "%s %s", what, name);
    else
        buffer_format(&wait->text, "%s 0x%" PRIx64, what, address);
}

static void list_inner_threads(struct inspection *inspection)
{
    MAP_EACH(entry, tracker_tasks(inspection->tracker)) {
        struct task *task = entry->value.pointer;
        if (!task->ended_ns)
            map_put(&inspection->inner_threads,
                    key_pair(task->process->pid, (uint32_t)proc_inner_pid((pid_t)task->tid)))
                ->pointer = task;
    }
}

const struct task *wait_find_thread(struct inspection *inspection, const struct wait *wait,
                                    uint32_t inner_tid)
{
    const struct process *process = wait->task->process;
    if (!inner_tid)
        return NULL;
    if (proc_inner_pid((pid_t)wait->task->tid) == (pid_t)wait->task->tid) {
        const struct task *task = tracker_find(inspection->tracker, inner_tid);
        return task && !task->ended_ns && task->process == process ? task : NULL;
    }
    if (!inspection->inner_threads.count)
        list_inner_threads(inspection);
    return map_pointer(&inspection->inner_threads, key_pair(process->pid, inner_tid));
}

void wait_add_holder(struct inspection *inspection, struct wait *wait, uint32_t inner_tid,
                     bool is_shared)
{
    const struct task *holder = wait_find_thread(inspection, wait, inner_tid);
    const struct task *other = tracker_find(inspection->tracker, inner_tid);
    if (!holder && is_shared && other && !other->ended_ns)
        holder = other;
    wait->kind = WAIT_LOCK;
    wait->closed = holder != NULL;
    if (holder == wait->task)
        buffer_append_text(&wait->text, ", held by itself");
    else if (holder)
        buffer_format(&wait->text, ", held by thread %u (%s)", holder->tid, holder->comm);
    else if (inner_tid)
        buffer_format(&wait->text, ", held by thread %u, which %s", inner_tid,
                      is_shared ? "is in another process"
                                : "has exited or was left behind by a fork");
    if (holder)
        vector_push(&wait->holders, holder->tid);
}

static bool explain_mutex(struct inspection *inspection, struct wait *wait, const char *functions,
                          bool is_shared)
{
    uint64_t address = wait->call.arguments[0];
    uint32_t command = (uint32_t)wait->call.arguments[1] & (uint32_t)FUTEX_CMD_MASK;
    uint32_t expected = (uint32_t)wait->call.arguments[2];
    struct mutex mutex;
    if (!wait_read(wait, address, &mutex, sizeof mutex))
        return false;
    bool is_named = strstr(functions, "pthread_mutex_") != NULL;
    // Robust and priority-inheriting mutexes keep their holder in the futex itself.
    bool in_word =
        command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2 ||
        ((expected & FUTEX_WAITERS) && mutex.owner && (expected & FUTEX_TID_MASK) == mutex.owner);
    bool fits = expected == MUTEX_CONTENDED && mutex.users && mutex.users < 100000 &&
                mutex.kind < 1024 && wait_find_thread(inspection, wait, mutex.owner);
    if (!is_named && !in_word && !fits)
        return false;
    append_object(inspection, wait, "mutex", address, false);
    wait_add_holder(inspection, wait,
                    in_word                       ? mutex.lock & FUTEX_TID_MASK
                    : expected == MUTEX_CONTENDED ? mutex.owner
                                                  : 0,
                    is_shared);
    return true;
}

// Readers, and a writer that waits for readers, use the word at 8; further writers the one at 12.
// Readers that give way to a waiting writer use the first.
static void explain_rwlock(struct inspection *inspection, struct wait *wait, bool writing,
                           bool is_shared)
{
    bool behind_readers = writing && !(wait->call.arguments[2] & 1);
    bool gives_way = !writing && (uint32_t)wait->call.arguments[2] != RWLOCK_WRITE_PHASE;
    uint64_t address = wait->call.arguments[0] - (gives_way                    ? 0
                                                  : writing && !behind_readers ? 12
                                                                               : 8);
    uint32_t writer = 0;
    wait_read(wait, address + RWLOCK_WRITER, &writer, sizeof writer);
    append_object(inspection, wait, "read-write lock", address, false);
    wait_add_holder(inspection, wait, writer, is_shared);
    if (!writer)
        buffer_append_text(&wait->text, ", held for reading");
}

// sem_wait() leaves no frame of its own. A semaphore is its value, its waiters and a sharing flag.
static bool is_semaphore(const struct wait *wait, const char *functions)
{
    uint32_t words[3];
    return strstr(functions, "sem_") ||
           (!wait->call.arguments[2] && (wait->call.arguments[1] & FUTEX_CLOCK_REALTIME) &&
            wait_read(wait, wait->call.arguments[0], words, sizeof words) && !words[0] &&
            words[1] && words[1] < 100000 && (words[2] == 0 || words[2] == FUTEX_PRIVATE_FLAG));
}

// Rust's library makes its own locks, which keep no holder. NULL if the wait is for none of them.
static const char *rust_lock_sort(const char *functions)
{
    if (strstr(functions, "lock_contended"))
        return "mutex";
    bool is_rwlock = strstr(functions, "read_contended") || strstr(functions, "write_contended");
    return is_rwlock ? "read-write lock" : NULL;
}

// The id of the thread whose descriptor has `address` in it, at or after that id; or 0.
static uint32_t descriptor_tid(const struct wait *wait, uint64_t address)
{
    struct thread_mark mark;
    for (uint64_t back = address % sizeof(uint64_t); back < DESCRIPTOR_TAIL_BYTES;
         back += sizeof(uint64_t)) {
        if (!wait_read(wait, address - back, &mark, sizeof mark))
            break;
        uint64_t head = address - back + offsetof(struct thread_mark, robust_first);
        bool is_empty = mark.robust_first == head && mark.robust_last == head;
        if (is_empty || (mark.robust_futex_offset == ROBUST_FUTEX_OFFSET && mark.robust_first &&
                         mark.robust_last))
            return mark.tid;
    }
    return 0;
}

// When a thread exits, the kernel clears a word of its descriptor and wakes it as a shared futex.
// That word is its id up to glibc 2.42 and in Android, and a state from 2.43. The value alone
// proves nothing: that of any futex may happen to be some thread's id.
static const struct task *find_joined(struct inspection *inspection, const struct wait *wait,
                                      const char *functions)
{
    uint32_t expected = (uint32_t)wait->call.arguments[2];
    uint32_t tid = descriptor_tid(wait, wait->call.arguments[0]);
    if (!tid && expected > LAST_JOIN_STATE && strstr(functions, "pthread_join"))
        tid = expected;
    return wait_find_thread(inspection, wait, tid);
}

void wait_join(struct wait *wait, const struct task *joined)
{
    wait->kind = WAIT_JOIN;
    wait->closed = true;
    buffer_format(&wait->text, "thread %u (%s) to exit", joined->tid, joined->comm);
    vector_push(&wait->holders, joined->tid);
}

void explain_futex(struct inspection *inspection, struct wait *wait)
{
    const uint64_t *arguments = wait->call.arguments;
    bool is_shared = !(arguments[1] & FUTEX_PRIVATE_FLAG);
    SCOPED(buffer) struct buffer names = {0};
    list_functions(inspection, wait, &names);
    const char *functions = buffer_text(&names);
    const struct task *joined = is_shared ? find_joined(inspection, wait, functions) : NULL;

    if (joined) {
        wait_join(wait, joined);
    } else if (strstr(functions, "pthread_rwlock_")) {
        explain_rwlock(inspection, wait, strstr(functions, "wrlock") != NULL, is_shared);
    } else if (rust_lock_sort(functions)) {
        wait->kind = WAIT_LOCK;
        wait->closed = !is_shared;
        append_object(inspection, wait, rust_lock_sort(functions), arguments[0], true);
    } else if (explain_mutex(inspection, wait, functions, is_shared)) {
        // It has said all.
    } else {
        const char *what = strstr(functions, "pthread_cond_")      ? "condition variable"
                           : strstr(functions, "pthread_barrier_") ? "barrier"
                           : is_semaphore(wait, functions)         ? "semaphore"
                                                                   : "futex";
        wait->kind = WAIT_WAKE_UP;
        wait->closed = !is_shared;
        append_object(inspection, wait, what, arguments[0], true);
    }
    if (arguments[3]) {
        wait->closed = false;
        buffer_append_text(&wait->text, WITH_TIMEOUT);
    }
}
