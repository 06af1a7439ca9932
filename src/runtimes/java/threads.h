// The threads that run Java. A thread is the address of the JVM's structure for it, and 0 is none.
// The collector's threads and those of native libraries are not among them.
//
// Limit: 32,768 threads.
#pragma once

#include "base/map.h"
#include "base/vector.h"

struct jvm;

// All zeros is empty.
struct thread_table {
    u64_vector threads;
    struct map by_tid;
    uint64_t listed_ns;
    struct map of_library; // tids, as we know them, whose last blocked stack the JVM had started
};

void thread_table_cleanup(struct thread_table *table);
// All of them, as they were a moment ago. Listing them takes at most a hundredth of a CPU.
const u64_vector *java_threads(struct jvm *jvm);
// The thread in question.
uint64_t java_thread_current(struct jvm *jvm);
// In its own PID namespace.
uint32_t java_thread_tid(const struct jvm *jvm, uint64_t thread);
// Its java.lang.Thread.
uint64_t java_thread_object(struct jvm *jvm, uint64_t thread);
