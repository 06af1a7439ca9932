// The names and lines of Java methods, by the address of the JVM's structure for each. A class may
// be unloaded and its memory used again, so a method is read anew whenever history.h has a doubt.
//
// Limits: 1,023 bytes of a name or a signature, 256 KiB of a method's lines, and 131,072 methods
// and names, after which all are read again.
#pragma once

#include "base/map.h"
#include "runtimes/java/history.h"
#include "runtimes/tokens.h"

struct java_method {
    struct source_frame frame; // without a line
    uint64_t code_start;       // the address of its bytecodes
    uint32_t code_size;        // 0 if it is native
    struct buffer lines;       // as the JVM has compressed them
    uint64_t identity;         // a hash of what its name is made from
    bool can_be_unloaded;
    struct presence presence;
    struct map tokens; // by bytecode index, where it is not inlined
};

// All zeros is empty.
struct method_table {
    struct map methods;
    struct map classes; // by their pools of constants
    struct string_pool names;
};

void method_table_cleanup(struct method_table *table);
// Keeps to the limits. Methods that were found before this may be gone after it.
void method_table_tidy(struct method_table *table);

// NULL if there is no method at that address.
struct java_method *java_method_find(struct jvm *jvm, uint64_t address);
// False if another may have been in its place at the moment in question.
bool java_method_was_there(const struct jvm *jvm, const struct java_method *method);

enum {
    NO_BYTECODE = UINT16_MAX // an index that has no line
};

frame_token java_method_token(struct jvm *jvm, struct java_method *method, uint32_t bytecode_index,
                              frame_token inlined_in);
