#include "state/roster.h"

#include <stdio.h>

static void thread_destroy(struct roster_thread *thread)
{
    if (!thread)
        return;
    descriptor_table_release(&thread->descriptors);
    free(thread->path);
    free(thread);
}

void roster_cleanup(struct roster *roster)
{
    MAP_EACH(entry, &roster->threads)
        thread_destroy(entry->value.pointer);
    map_cleanup(&roster->threads);
}

struct roster_thread *roster_add(struct roster *roster, uint32_t key, uint32_t pid, uint32_t tid)
{
    struct roster_thread *thread = NEW(struct roster_thread);
    *thread = (struct roster_thread){pid, tid, key ? ++roster->last_generation : 0};
    roster_rename(thread, key ? "" : "swapper");
    union map_value *place = map_put(&roster->threads, key);
    thread_destroy(place->pointer);
    place->pointer = thread;
    return thread;
}

void roster_remove(struct roster *roster, uint32_t key)
{
    thread_destroy(roster_find(roster, key));
    map_remove(&roster->threads, key);
}

void roster_rename(struct roster_thread *thread, const char *comm)
{
    // The idle thread has a name for each CPU, of which one will do.
    if (strncmp(thread->comm, comm, sizeof thread->comm - 1) == 0 ||
        (!thread->generation && *thread->comm))
        return;
    snprintf(thread->comm, sizeof thread->comm, "%s", comm);
    thread->id = 0;
}

thread_id roster_id(struct roster_thread *thread, struct catalog *catalog)
{
    if (!thread)
        return 0;
    if (UNLIKELY(!thread->id))
        thread->id = catalog_intern_thread(
            catalog, (struct thread){thread->pid, thread->tid, thread->generation,
                                     catalog_intern_string(catalog, thread->comm)});
    return thread->id;
}

void roster_restart(struct roster *roster, uint64_t ended_before_ns)
{
    SCOPED(vector) u64_vector ended = {0};
    MAP_EACH(entry, &roster->threads) {
        struct roster_thread *thread = entry->value.pointer;
        thread->id = 0;
        if (thread->ended_ns && thread->ended_ns < ended_before_ns)
            vector_push(&ended, map_entry_key(entry));
    }
    VECTOR_EACH(key, &ended)
        roster_remove(roster, (uint32_t)*key);
}
