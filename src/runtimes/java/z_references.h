// References under ZGC. That collector moves objects while the program runs, and mends a reference
// only when the program loads it. Until then the reference's colour says that it is stale, and a
// table for the page that it points into says where the object has gone.
//
// Java 11 keeps those tables in another way, so there a stale reference gives no object.
// Limit: 256 entries of a table are tried.
#pragma once

#include "runtimes/java/jvm.h"

// Java 21 has both kinds of ZGC, and calls the one without generations X.
bool jvm_has_generational_z(const struct jvm *jvm);
// Where the object is now; 0 if that is not known.
uint64_t z_reference_follow(struct jvm *jvm, uint64_t reference);
// With generations, a thread keeps plain addresses, which are mended only when it runs again.
bool z_address_leads_to(struct jvm *jvm, uint64_t address, uint64_t object);
