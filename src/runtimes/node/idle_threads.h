// Finds Node's helper threads that have no work: V8's workers and timer, libuv's pool, and the
// thread that waits to start the debugger. Each calls one of libuv's waits straight from the
// function that it started in, or through one more of Node's. Those functions may be stripped, but
// libuv's are always exported, whether it is part of Node's file or a library.
#pragma once

#include "base/map.h"
#include "runtimes/runtime.h"

enum {
    LIBUV_WAITS = 3
};

// All zeros is empty.
struct node_idle_threads {
    bool has_searched_node;
    struct code_range waits[LIBUV_WAITS];
    struct map by_tid; // those that were idle when they were last seen blocked
};

void node_idle_threads_cleanup(struct node_idle_threads *threads);

// Call it for each file that a walk passes through.
void node_idle_threads_see_file(struct node_idle_threads *threads, const struct runtime *runtime,
                                const struct binary *binary, uint64_t bias);
void node_idle_threads_see_walk(struct node_idle_threads *threads, const struct runtime *runtime,
                                const struct runtime_walk *walk);
bool node_thread_is_idle(const struct node_idle_threads *threads, pid_t tid);
