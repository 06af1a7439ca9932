// From the objects that stand for a class in locking to the JVM's structure for that class. Both
// give 0 for any other object.
//
// Limit: 1,048,576 classes and loaders are searched.
#pragma once

#include "base/vector.h"

struct jvm;

// Those whose static initialisers were running when last listed. All zeros is empty.
struct starting_classes {
    u64_vector classes;
    uint64_t listed_ns;
};

// For a java.lang.Class.
uint64_t java_class_of_mirror(struct jvm *jvm, uint64_t mirror);
// For the hidden object on which threads wait while another initialises the class.
uint64_t java_class_of_initialisation_lock(struct jvm *jvm, uint64_t lock);
