#include "capture/agents/keeper.h"

#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/queue.h"

struct keeper {
    struct robust_list_head head;
    pthread_t thread;
    uint32_t tid;
    sem_t started;
    sem_t finished;
};

static void *keep(void *argument)
{
    struct keeper *keeper = argument;
    keeper->tid = (uint32_t)gettid();
    syscall(SYS_set_robust_list, &keeper->head, sizeof keeper->head);
    sem_post(&keeper->started);
    while (sem_wait(&keeper->finished) < 0)
        continue;
    return NULL;
}

struct error *keeper_create(struct keeper **result)
{
    SCOPED(memory) struct keeper *keeper = NEW(struct keeper);
    keeper->head = (struct robust_list_head){{&keeper->head.list}, SEGMENT_ENTRY_OFFSET};
    sem_init(&keeper->started, 0, 0);
    sem_init(&keeper->finished, 0, 0);
    TRY(thread_start(&keeper->thread, "sonde-keeper", keep, keeper));
    while (sem_wait(&keeper->started) < 0)
        continue;
    *result = MOVE(keeper);
    return NULL;
}

void keeper_destroy(struct keeper *keeper)
{
    sem_post(&keeper->finished);
    pthread_join(keeper->thread, NULL);
    free(keeper);
}

struct error *keeper_claim(struct keeper *keeper, struct agent_segment *segment)
{
    segment->entry->next = keeper->head.list.next;
    atomic_signal_fence(memory_order_seq_cst);
    keeper->head.list.next = segment->entry;
    uint64_t state = segment->control->state;
    if (!(state & FUTEX_TID_MASK) &&
        atomic_compare_exchange_strong(&segment->control->state, &state, keeper->tid))
        return NULL;
    keeper->head.list.next = segment->entry->next;
    return error_new("another sonde is recording it");
}

void keeper_switch(const struct keeper *keeper, struct agent_segment *segment, bool on)
{
    struct wire_control *control = segment->control;
    uint32_t visit = on ? control->visits % INT32_MAX + 1 : 0;
    if (on)
        control->visits = visit;
    control->state = (uint64_t)visit << 32 | keeper->tid;
}

void keeper_release(struct keeper *keeper, struct agent_segment *segment)
{
    segment->control->state = 0;
    struct robust_list *before = &keeper->head.list;
    while (before->next != segment->entry)
        before = before->next;
    before->next = segment->entry->next;
}
