// Hands pointers from one thread to another, first in, first out, with a bound on their weight.
#pragma once

#include <pthread.h>

#include "base/error.h"

struct queue;

struct queue *queue_create(size_t weight_limit);
// The queue must be empty.
void queue_destroy(struct queue *queue);

// Waits while the queue is over its limit and still open.
void queue_push(struct queue *queue, void *item, size_t weight);
// Waits for an item. NULL once the queue is closed and empty.
void *queue_pop(struct queue *queue);
// NULL if there is no item now.
void *queue_try_pop(struct queue *queue);
bool queue_is_full(struct queue *queue);
void queue_close(struct queue *queue);

// Starts a named thread with every signal but faults blocked, so that signals stay with the main
// thread.
MUST_USE struct error *thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                    void *argument);
