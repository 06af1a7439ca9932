// System calls, and the descriptors that they use.
#include <sys/socket.h>

#include "state/system_parts.h"

// The table of the thread's process. A tracer may tell a thread's pid only after its first calls.
static struct descriptor_table **descriptors_of(struct system *system, struct system_thread *thread)
{
    if (LIKELY(thread->descriptors && !thread->lacks_process))
        return &thread->descriptors;
    const struct thread *named = catalog_thread(system->catalog, thread->id);
    thread->lacks_process = !named->pid;
    if (named->pid) {
        union map_value *place = map_put(&system->processes, named->pid);
        struct system_thread *member = place->pointer;
        if (member && member != thread && member->descriptors) {
            descriptor_table_release(&thread->descriptors);
            thread->descriptors = descriptor_table_share(member->descriptors);
        } else {
            place->pointer = thread;
        }
        thread->process = thread->process ?: place->pointer;
        if (named->pid == named->tid)
            thread->process->main = thread;
    }
    if (!thread->descriptors)
        thread->descriptors = descriptor_table_create();
    return &thread->descriptors;
}

uint32_t system_process(struct system *system, uint32_t subject)
{
    struct system_thread *thread = system->threads.items[subject];
    if (!thread->process)
        descriptors_of(system, thread);
    return thread->process ? (thread->process->main ?: thread->process)->subject : subject;
}

static const struct syscall_traits *traits_of(struct system *system, uint64_t name)
{
    vector_extend(&system->traits, name + 1);
    const struct syscall_traits **traits = &system->traits.items[name];
    if (UNLIKELY(!*traits))
        *traits = syscall_traits(catalog_string(system->catalog, (string_id)name));
    return *traits;
}

static string_id file_of(const struct descriptor_table *table, int64_t fd)
{
    const struct open_file *file = descriptor_table_find(table, fd);
    return file ? file->path_id : 0;
}

static void enter_call(struct system *system, struct system_thread *thread,
                       const struct event *event)
{
    const struct syscall_entry_event *entry = event->syscall_entry;
    const struct syscall_traits *traits = traits_of(system, entry->name);
    struct descriptor_table **table = descriptors_of(system, thread);
    int64_t fd = traits->fd ? entry->fd : -1;
    int64_t to_fd = traits->role == ROLE_TRANSFER ? entry->argument : -1;
    thread->in_call = true;
    thread->call_ns = event->time_ns;
    thread->entry = *entry;
    thread->call = (struct call_details){
        .name = (string_id)entry->name,
        .role = syscall_duplicates(traits->role, entry) ? ROLE_DUP : traits->role,
        .fd = fd,
        .to_fd = to_fd,
        .file = file_of(*table, fd),
        .to_file = file_of(*table, to_fd),
        .path = (string_id)entry->path,
    };
    descriptor_table_enter_call(table, traits->role, entry);
}

static void exit_call(struct system *system, struct system_thread *thread,
                      const struct event *event)
{
    const struct syscall_exit_event *ending = event->syscall_exit;
    bool matches = thread->in_call && (!ending->name || ending->name == thread->entry.name);
    thread->in_call = false;
    if (!matches)
        return;
    const struct syscall_traits *traits = traits_of(system, thread->entry.name);
    struct descriptor_table **table = descriptors_of(system, thread);
    descriptor_table_exit_call(table, traits->role, &thread->entry, ending->result);

    struct activity activity = {ACTIVITY_SYSCALL, thread->call_ns, event->time_ns, ending->cpu,
                                .call = thread->call};
    struct call_details *call = &activity.call;
    enum syscall_role role = traits->role;
    call->result = ending->result;
    call->path = call->path ?: (string_id)ending->path;
    if (call->result >= 0 && (role == ROLE_OPEN || role == ROLE_SOCKET))
        call->file = file_of(*table, call->result);
    if ((role == ROLE_READ || role == ROLE_WRITE || role == ROLE_TRANSFER) && call->result >= 0 &&
        !traits->messages) {
        call->has_bytes = true;
        call->bytes = (uint64_t)call->result;
    }
    if (role == ROLE_READ && traits->flags && (thread->entry.flags & MSG_PEEK))
        call->bytes = 0;
    system_report(system, thread, &activity);
}

static void fork_thread(struct system *system, struct system_thread *parent,
                        const struct process_fork_event *fork)
{
    struct system_thread *child = system_find_thread(system, fork->child);
    if (child == parent || !child->subject)
        return;
    struct descriptor_table *table = *descriptors_of(system, parent);
    descriptor_table_release(&child->descriptors);
    child->descriptors =
        fork->shares_descriptors ? descriptor_table_share(table) : descriptor_table_copy(table);
    child->lacks_process = false;
    const struct thread *named = catalog_thread(system->catalog, child->id);
    child->process = named->pid == named->tid ? child : parent->process;
    if (child->process == child)
        map_put(&system->processes, named->pid)->pointer = child;
}

static void exec_program(struct system *system, const struct event *event)
{
    struct system_thread *former = system_find_thread(system, event->process_exec->former);
    struct system_thread *thread = system_find_thread(system, event->thread);
    if (former != thread && former->subject) {
        struct descriptor_table *table = MOVE(*descriptors_of(system, former));
        descriptor_table_release(&thread->descriptors);
        thread->descriptors = table;
        thread->in_call = former->in_call;
        thread->call_ns = former->call_ns;
        thread->entry = former->entry;
        thread->call = former->call;
        former->in_call = false;
    }
    descriptor_table_exec(descriptors_of(system, thread));
}

void calls_apply(struct system *system, const struct event *event)
{
    bool is_descriptor = event->kind == EVENT_DESCRIPTOR;
    struct system_thread *thread =
        system_find_thread(system, is_descriptor ? event->descriptor->owner : event->thread);
    if (!thread->subject)
        return;
    switch (event->kind) {
    case EVENT_SYSCALL_ENTRY:
        enter_call(system, thread, event);
        break;
    case EVENT_SYSCALL_EXIT:
        exit_call(system, thread, event);
        break;
    case EVENT_SYSCALL_BYTES:
        thread->call.has_bytes = true;
        thread->call.bytes = event->syscall_bytes->size_bytes;
        break;
    case EVENT_DESCRIPTOR:
        descriptor_table_change(
            *descriptors_of(system, thread), event->descriptor,
            catalog_string(system->catalog, (string_id)event->descriptor->path));
        break;
    case EVENT_PROCESS_FORK:
        fork_thread(system, thread, event->process_fork);
        break;
    case EVENT_PROCESS_EXEC:
        exec_program(system, event);
        break;
    default:
        descriptor_table_release(&thread->descriptors);
        thread->in_call = false;
        break;
    }
}
