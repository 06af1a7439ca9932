#include "base/queue.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>

struct node {
    struct node *next;
    void *item;
    size_t weight;
};

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct node *first;
    struct node *last;
    size_t weight;
    size_t weight_limit;
    bool closed;
};

struct queue *queue_create(size_t weight_limit)
{
    struct queue *queue = NEW(struct queue);
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->changed, NULL);
    queue->weight_limit = weight_limit;
    return queue;
}

void queue_destroy(struct queue *queue)
{
    assert(!queue->first);
    pthread_mutex_destroy(&queue->lock);
    pthread_cond_destroy(&queue->changed);
    free(queue);
}

void queue_push(struct queue *queue, void *item, size_t weight)
{
    struct node *node = NEW(struct node);
    *node = (struct node){.item = item, .weight = weight};
    pthread_mutex_lock(&queue->lock);
    while (queue->weight > queue->weight_limit && !queue->closed)
        pthread_cond_wait(&queue->changed, &queue->lock);
    if (queue->first)
        queue->last->next = node;
    else
        queue->first = node;
    queue->last = node;
    queue->weight += weight;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}

static void *take(struct queue *queue, bool wait)
{
    pthread_mutex_lock(&queue->lock);
    while (wait && !queue->first && !queue->closed)
        pthread_cond_wait(&queue->changed, &queue->lock);
    SCOPED(memory) struct node *node = queue->first;
    if (node) {
        queue->first = node->next;
        queue->weight -= node->weight;
        pthread_cond_broadcast(&queue->changed);
    }
    pthread_mutex_unlock(&queue->lock);
    return node ? node->item : NULL;
}

void *queue_pop(struct queue *queue)
{
    return take(queue, true);
}

void *queue_try_pop(struct queue *queue)
{
    return take(queue, false);
}

bool queue_is_full(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    bool full = queue->weight > queue->weight_limit;
    pthread_mutex_unlock(&queue->lock);
    return full;
}

void queue_close(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

struct error *thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                           void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) {
        errno = code;
        return error_from_errno("start the %s thread", name);
    }
    pthread_setname_np(*thread, name);
    return NULL;
}
