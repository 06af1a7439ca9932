#include "base/text.h"
#include "runtimes/java/z_references.h"

enum {
    MAX_SUPERCLASSES = 64,
    MAX_FIELDS = 256,
    USUAL_SYMBOL_BYTES = 160,
    MAX_STRING_LENGTH = 1023,
    COMPACT_CLASS_SHIFT = 42, // where a compact header has the class
    FIELD_RECORD_BYTES = 12,  // before Java 21
    OLD_FIELD_IS_INJECTED = 0x400,
    FIELD_IS_INJECTED = 1 << 1,
    FIELD_HAS_EXTRAS = 1 << 0 | 1 << 2 | 1 << 4, // each of these bits adds a number to its record
};

#define THREAD "java/lang/Thread"
#define THREAD_OR_HOLDER THREAD "," THREAD "$FieldHolder"

// Lists with commas, where versions differ.
static const struct {
    const char *classes;
    const char *names;
} field_names[JAVA_FIELD_COUNT] = {
    [STRING_BYTES] = {"java/lang/String", "value"},
    [STRING_CODER] = {"java/lang/String", "coder"},
    [CLASS_MODULE] = {"java/lang/Class", "module"},
    [CLASS_DOMAIN] = {"java/lang/Class", "protection_domain,protectionDomain"},
    [CLASS_ADDRESS] = {"java/lang/Class", "klass,<klass>"},
    [CLASS_LOCK] = {"java/lang/Class", "init_lock,<init_lock>"},
    [CLASS_COMPONENT] = {"java/lang/Class", "componentType"},
    [MODULE_NAME] = {"java/lang/Module", "name"},
    [DOMAIN_SOURCE] = {"java/security/ProtectionDomain", "codesource"},
    [SOURCE_URL] = {"java/security/CodeSource", "location"},
    [URL_PATH] = {"java/net/URL", "path"},
    [THREAD_NAME] = {THREAD, "name"},
    [THREAD_ADDRESS] = {THREAD, "eetop"},
    [THREAD_BLOCKER] = {THREAD, "parkBlocker"},
    [THREAD_HOLDER] = {THREAD, "holder"},
    [THREAD_STATUS] = {THREAD_OR_HOLDER, "threadStatus"},
    [THREAD_GROUP] = {THREAD_OR_HOLDER, "group"},
    [THREAD_TASK] = {THREAD_OR_HOLDER, "target,task"},
    [VIRTUAL_CARRIER] = {"java/lang/VirtualThread", "carrierThread"},
    [GROUP_NAME] = {"java/lang/ThreadGroup", "name"},
    [SYNCHRONIZER_OWNER] = {"java/util/concurrent/locks/AbstractOwnableSynchronizer",
                            "exclusiveOwnerThread"},
    [SYNCHRONIZER_STATE] = {"java/util/concurrent/locks/AbstractQueuedSynchronizer", "state"},
};

static bool read_symbol(const struct jvm *jvm, uint64_t address, struct java_symbol *symbol)
{
    uint8_t room[16 + MAX_SYMBOL_BYTES];
    struct cursor in = jvm_copy(jvm, address, room, USUAL_SYMBOL_BYTES);
    size_t length = min_u64(vm_field(in, jvm->at.symbol_length, 2), MAX_SYMBOL_BYTES);
    if (jvm->at.symbol_text + length > USUAL_SYMBOL_BYTES)
        in = jvm_copy(jvm, address, room, sizeof room);
    cursor_bytes(&in, jvm->at.symbol_text);
    const uint8_t *text = cursor_bytes(&in, length);
    if (!text || !length || memchr(text, 0, length))
        return false;
    memcpy(symbol->text, text, length);
    symbol->text[length] = 0;
    return true;
}

bool java_constant_read(const struct jvm *jvm, uint64_t constants, uint64_t index,
                        struct java_symbol *symbol)
{
    return read_symbol(jvm, jvm_word(jvm, constants + jvm->at.constants_bytes + 8 * index), symbol);
}

bool java_class_name_read(const struct jvm *jvm, uint64_t class, struct java_symbol *name)
{
    return class && read_symbol(jvm, jvm_word(jvm, class + jvm->at.class_name), name);
}

void java_class_name_append(struct buffer *out, const char *name)
{
    const char *end = strstr(name, "+0x") ?: name + strlen(name);
    for (; name < end; name++)
        buffer_append(out, *name == '/' ? "." : name, 1);
}

// The JVM has chosen it by the time that it has an object to ask about.
static const struct object_reader *encoding_of(struct jvm *jvm)
{
    struct object_reader *reader = &jvm->objects;
    if (!reader->knows_encoding) {
        reader->reference_base = jvm_word(jvm, jvm->at.reference_base);
        reader->reference_shift = jvm_number(jvm, jvm->at.reference_shift, 4) % 32;
        reader->class_base = jvm_word(jvm, jvm->at.class_base);
        reader->class_shift = jvm_number(jvm, jvm->at.class_shift, 4) % 32;
    }
    reader->knows_encoding = true;
    return reader;
}

uint64_t object_of_root(struct jvm *jvm, uint64_t address)
{
    uint64_t reference = jvm_word(jvm, address);
    return jvm->at.uses_z ? z_reference_follow(jvm, reference) : reference;
}

uint64_t object_of_handle(struct jvm *jvm, uint64_t address)
{
    uint64_t root = jvm_word(jvm, address);
    return root ? object_of_root(jvm, root) : 0;
}

uint64_t object_class(struct jvm *jvm, uint64_t object)
{
    if (!object || !jvm->at.has_narrow_classes)
        return object ? jvm_word(jvm, object + 8) : 0;
    uint64_t narrow = jvm->at.has_compact_headers ? jvm_word(jvm, object) >> COMPACT_CLASS_SHIFT
                                                  : jvm_number(jvm, object + 8, 4);
    const struct object_reader *encoding = encoding_of(jvm);
    return narrow ? encoding->class_base + (narrow << encoding->class_shift) : 0;
}

// The object's class or the superclass that is `known`, or if that is 0, has one of the names.
static uint64_t find_superclass(struct jvm *jvm, uint64_t object, uint64_t known, const char *names)
{
    uint64_t class = object_class(jvm, object);
    struct java_symbol name;
    for (size_t depth = 0; class && depth < MAX_SUPERCLASSES; depth++) {
        if (known ? class == known
                  : java_class_name_read(jvm, class, &name) && text_list_contains(names, name.text))
            return class;
        class = jvm_word(jvm, class + jvm->at.class_super);
    }
    return 0;
}

bool object_is(struct jvm *jvm, uint64_t object, const char *class_name)
{
    return find_superclass(jvm, object, 0, class_name);
}

struct field_record {
    uint32_t name_index;
    uint32_t offset;
    bool is_injected; // by the JVM, which has its name among its own symbols
};

static struct field_record next_field(struct cursor *in, unsigned version)
{
    if (version < 21) {
        struct cursor record = cursor_slice(in, FIELD_RECORD_BYTES);
        return (struct field_record){(uint32_t)vm_field(record, 2, 2),
                                     (uint32_t)vm_field(record, 8, 4) >> 2,
                                     vm_field(record, 0, 2) & OLD_FIELD_IS_INJECTED};
    }
    uint32_t numbers[5]; // name, signature, offset, access and flags
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = vm_compressed(in, version);
    for (int extras = __builtin_popcount(numbers[4] & FIELD_HAS_EXTRAS); extras; extras--)
        vm_compressed(in, version);
    return (struct field_record){numbers[0], numbers[2], numbers[4] & FIELD_IS_INJECTED};
}

// 0 if the class has no field with one of the names.
static uint32_t find_offset(const struct jvm *jvm, uint64_t class, const char *names)
{
    uint8_t room[MAX_FIELDS * FIELD_RECORD_BYTES];
    uint64_t array = jvm_word(jvm, class + jvm->at.class_fields);
    uint64_t size = jvm_number(jvm, array, 4) * (jvm->version < 21 ? 2 : 1);
    struct cursor in = jvm_copy(jvm, array + 4, room, min_u64(size, sizeof room));
    uint64_t constants = jvm_word(jvm, class + jvm->at.class_constants);
    uint64_t count = MAX_FIELDS;
    if (jvm->version >= 21) {
        uint64_t declared = vm_compressed(&in, jvm->version);
        count = min_u64(count, declared + vm_compressed(&in, jvm->version));
    }
    while (count--) {
        struct field_record field = next_field(&in, jvm->version);
        struct java_symbol name;
        if (in.overrun)
            break;
        uint64_t own_symbol = jvm->at.own_symbols + 8 * (uint64_t)field.name_index;
        bool has_name = field.is_injected
                            ? read_symbol(jvm, jvm_word(jvm, own_symbol), &name)
                            : java_constant_read(jvm, constants, field.name_index, &name);
        if (has_name && text_list_contains(names, name.text))
            return field.offset;
    }
    return 0;
}

// 0 if the object has no such field.
static uint64_t field_address(struct jvm *jvm, uint64_t object, enum java_field field)
{
    struct known_field *known = &jvm->objects.fields[field];
    uint64_t class = find_superclass(jvm, object, known->class, field_names[field].classes);
    if (class && !known->class)
        *known = (struct known_field){class, find_offset(jvm, class, field_names[field].names)};
    return class && known->offset ? object + known->offset : 0;
}

uint64_t object_number(struct jvm *jvm, uint64_t object, enum java_field field, size_t size)
{
    uint64_t address = field_address(jvm, object, field);
    return address ? jvm_number(jvm, address, size) : 0;
}

uint64_t object_at(struct jvm *jvm, uint64_t object, enum java_field field)
{
    uint64_t address = field_address(jvm, object, field);
    if (!address || !jvm->at.has_narrow_references)
        return address ? object_of_root(jvm, address) : 0;
    uint64_t narrow = jvm_number(jvm, address, 4);
    const struct object_reader *encoding = encoding_of(jvm);
    return narrow ? encoding->reference_base + (narrow << encoding->reference_shift) : 0;
}

static void append_utf8(struct buffer *out, uint32_t character)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    unsigned rest = (unsigned)((character >= 0x80) + (character >= 0x800) + (character >= 0x10000));
    buffer_fixed(out, leads[rest] | character >> 6 * rest, 1);
    while (rest--)
        buffer_fixed(out, 0x80 | (character >> 6 * rest & 0x3f), 1);
}

char *object_text(struct jvm *jvm, uint64_t string)
{
    uint64_t array = object_at(jvm, string, STRING_BYTES);
    uint64_t class = object_class(jvm, array);
    struct java_symbol class_name;
    if (!java_class_name_read(jvm, class, &class_name) || !text_equals(class_name.text, "[B"))
        return NULL;
    size_t width = object_number(jvm, string, STRING_CODER, 1) ? 2 : 1; // UTF-16 or Latin-1
    uint64_t header_bytes = jvm->at.has_compact_headers ? 8 : jvm->at.has_narrow_classes ? 12 : 16;
    uint64_t size = min_u64(jvm_number(jvm, array + header_bytes, 4), width * MAX_STRING_LENGTH);
    uint64_t first_item = jvm_number(jvm, class + jvm->at.class_layout, 4) >> 16 & 0xff;
    uint8_t room[2 * MAX_STRING_LENGTH];
    struct cursor in = jvm_copy(jvm, array + first_item, room, size);

    struct buffer text = {0};
    while (cursor_left(&in) >= width) {
        uint32_t character = (uint32_t)cursor_fixed(&in, width);
        if (character >> 10 == 0xd800 >> 10 && vm_field(in, 0, 2) >> 10 == 0xdc00 >> 10)
            character = 0x10000 + ((character & 0x3ff) << 10) + (cursor_u16(&in) & 0x3ffU);
        append_utf8(&text, character);
    }
    return buffer_text(&text);
}
