// Where no BPF program can read Python's frames at a sample's instant, the thread that empties the
// rings is woken for each sample, and reads them at once (runtimes/python/late.h). It has readers
// of its own, since the main thread may be busy. These functions are for the main one.
#pragma once

#include "capture/cpu/ring_reader.h"
#include "capture/python/thread_queues.h"
#include "runtimes/python/python.h"

struct late_reader;

struct late_reader *late_reader_create(void);
void late_reader_destroy(struct late_reader *reader);

// Has the process's threads read from now on.
void late_reader_add(struct late_reader *reader, const struct python *python);
void late_reader_remove(struct late_reader *reader, uint32_t pid);
// Moves the readings that have been made to `queues`.
void late_reader_collect(struct late_reader *reader, struct thread_queues *queues);

// For ring_reader_watch(). It lasts as long as the reader.
const struct sample_watcher *late_reader_watcher(const struct late_reader *reader);
