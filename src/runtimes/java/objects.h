// Classes, and objects on the Java heap. An object is its address, and 0 is none. The collector may
// move it at any time, so each read checks its class first, and gives 0 or NULL if that is wrong.
//
// Limits: 1,023 bytes of a symbol, 1,023 characters of a string, 64 superclasses, and 256 fields of
// a class.
#pragma once

#include "base/buffer.h"

struct jvm;

enum java_field {
    STRING_BYTES,
    STRING_CODER,
    CLASS_MODULE,
    CLASS_DOMAIN,
    CLASS_ADDRESS, // of the JVM's own structure
    CLASS_LOCK,    // of its initialisation
    CLASS_COMPONENT,
    MODULE_NAME,
    DOMAIN_SOURCE,
    SOURCE_URL,
    URL_PATH,
    THREAD_NAME,
    THREAD_ADDRESS, // of the JVM's own structure
    THREAD_BLOCKER,
    THREAD_HOLDER, // from Java 21 on, it has the next three
    THREAD_STATUS,
    THREAD_GROUP,
    THREAD_TASK,
    VIRTUAL_CARRIER,
    GROUP_NAME,
    SYNCHRONIZER_OWNER,
    SYNCHRONIZER_STATE,
    JAVA_FIELD_COUNT
};

// All zeros is empty.
struct object_reader {
    struct known_field {
        uint64_t class; // that declares it; 0 until an object of it has been met
        uint32_t offset;
    } fields[JAVA_FIELD_COUNT];
    bool knows_encoding;
    uint64_t reference_base;
    uint64_t class_base;
    unsigned reference_shift;
    unsigned class_shift;
    uint64_t z_pages[2]; // see z_references.c
};

enum {
    MAX_SYMBOL_BYTES = 1023
};

struct java_symbol {
    char text[MAX_SYMBOL_BYTES + 1];
};

// The symbol with that index in a class's pool of constants.
bool java_constant_read(const struct jvm *jvm, uint64_t constants, uint64_t index,
                        struct java_symbol *symbol);
// As in "java/lang/String".
bool java_class_name_read(const struct jvm *jvm, uint64_t class, struct java_symbol *name);
// Appends such a name as Java writes it, without the address that makes a hidden class's unique.
void java_class_name_append(struct buffer *out, const char *name);

// The object that the JVM refers to at an address of its own memory; and the same through a handle.
uint64_t object_of_root(struct jvm *jvm, uint64_t address);
uint64_t object_of_handle(struct jvm *jvm, uint64_t address);

uint64_t object_class(struct jvm *jvm, uint64_t object);
// Whether it is of the class with that name, or of a subclass.
bool object_is(struct jvm *jvm, uint64_t object, const char *class_name);
uint64_t object_at(struct jvm *jvm, uint64_t object, enum java_field field);
uint64_t object_number(struct jvm *jvm, uint64_t object, enum java_field field, size_t size);
// A String in UTF-8. The caller frees it.
char *object_text(struct jvm *jvm, uint64_t string);
