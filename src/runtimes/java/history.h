// A sample is read some time after it was taken. By then its code may have been freed, its class
// unloaded, and their memory given to others. The JVM keeps no record of that, but it frees only
// what has been on no stack during a whole collection. So the reader looks at the count of
// collections now and then, and divides time into eras: what was on a stack in one era is still
// there as long as that era lasts.
//
// Up to Java 17 a sweeper frees code without a collection. It takes several rounds to do so, which
// follow each other quickly only when the room for code is short. Then each look starts an era.
//
// Compiled code has a serial number, but a class has none, so one that is unloaded and loaded again
// looks the same. For classes, the collections that may unload are counted apart: the full ones,
// and any other while samples are read so late that a concurrent cycle could have run.
//
// Before the first look nothing is known, and that time counts as the first era.
#pragma once

#include "base/vector.h"

struct jvm;

struct look {
    uint64_t time_ns;
    uint32_t era;
    uint32_t unloadings;
    uint32_t highest_compile_id; // that had been seen by then
};

// All zeros is empty.
struct jvm_history {
    VECTOR(struct look) looks;
    uint64_t counts_address; // 0 until there is a heap
    uint32_t collection_count;
    uint32_t full_collection_count;
    uint64_t room_checked_ns;
    bool is_short_of_room;
    bool has_ended; // the process can no longer be read
    uint32_t highest_compile_id;

    uint64_t moment_ns; // that is in question
    struct look before; // the last look before it
    struct look latest; // after it, unless the process has ended
};

// When something in the JVM's memory is known to have been there.
struct presence {
    uint64_t first_ns;
    uint64_t last_ns;
    uint64_t predecessor_ns; // when something else was last known to be at its address, or 0
    uint32_t first_era;
    uint32_t first_unloadings;
    // As of when it was last known to be on a stack.
    uint32_t last_era;
    uint32_t last_unloadings;
};

// Turns to the runtime's `time_ns`. True if that is another moment than before.
bool history_turn(struct jvm *jvm);

// For something that has just been read for the first time.
struct presence history_first_sight(struct jvm *jvm, uint64_t predecessor_ns);
// For something that has just been read again, and is the same.
void history_confirm(const struct jvm_history *history, struct presence *presence);
// False if it may have gone before the moment, and so has to be read again.
bool history_still_there(const struct jvm_history *history, const struct presence *presence);
// False if it may have come after the moment. `is_old` says that it was at least on its way by the
// last look before the moment.
bool history_already_there(const struct jvm_history *history, const struct presence *presence,
                           bool is_old);
// The same for a method whose class can be unloaded.
bool history_already_loaded(const struct jvm_history *history, const struct presence *presence);
// For such a method that has just been read again. Another may have been there in between.
void history_confirm_loaded(struct jvm *jvm, struct presence *presence);
