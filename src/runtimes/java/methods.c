#include "base/text.h"
#include "runtimes/java/jvm.h"

enum {
    MAX_METHODS = 1 << 17,
    MAX_LINES_BYTES = 256 << 10,
    HEADER_BYTES = 96,
    HAS_LINES = 1, // among the flags of a method's body
    LONG_LINE_STEP = 0xff,
};

// The strings are the table's.
struct java_class {
    uint64_t address;
    const char *name;
    const char *module; // NULL until it has been read
    const char *file;
    bool can_be_unloaded;
    uint32_t era; // in which it was last known to be on a stack
};

void method_table_cleanup(struct method_table *table)
{
    MAP_EACH(entry, &table->methods) {
        struct java_method *method = entry->value.pointer;
        buffer_cleanup(&method->lines);
        map_cleanup(&method->tokens);
        free(method);
    }
    map_cleanup(&table->methods);
    MAP_EACH(entry, &table->classes)
        free(entry->value.pointer);
    map_cleanup(&table->classes);
    string_pool_cleanup(&table->names);
    *table = (struct method_table){0};
}

void method_table_tidy(struct method_table *table)
{
    if (table->methods.count + table->classes.count > MAX_METHODS ||
        string_pool_count(&table->names) > MAX_METHODS)
        method_table_cleanup(table);
}

// Appends "int[], String" for "([ILjava/lang/String;)V". False if it is no signature.
static bool append_parameters(struct buffer *out, const char *signature)
{
    static const char letters[] = "BCDFIJSZ";
    static const char *const primitives[] = {"byte", "char", "double", "float",
                                             "int",  "long", "short",  "boolean"};
    if (*signature != '(')
        return false;
    for (const char *at = signature + 1; *at && *at != ')'; at++) {
        size_t dimensions = strspn(at, "[");
        buffer_append_text(out, at > signature + 1 ? ", " : "");
        at += dimensions;
        const char *end = *at == 'L' ? strchr(at, ';') : NULL;
        const char *letter = *at ? strchr(letters, *at) : NULL;
        if (end) {
            const char *name = (const char *)memrchr(at, '/', (size_t)(end - at)) ?: at;
            buffer_append(out, name + 1, (size_t)(end - name - 1));
            at = end;
        } else if (letter) {
            buffer_append_text(out, primitives[letter - letters]);
        } else {
            return strlen(signature) == MAX_SYMBOL_BYTES;
        }
        while (dimensions--)
            buffer_append_text(out, "[]");
    }
    return true;
}

// The named module of a class, or else the jar that it came from, or "". NULL if that cannot be
// read, as during a collection. The caller frees it.
static char *read_module(struct jvm *jvm, uint64_t class)
{
    uint64_t mirror = object_of_handle(jvm, class + jvm->at.class_mirror);
    uint64_t module = object_at(jvm, mirror, CLASS_MODULE);
    // While the JVM starts there is only the base module, which its classes are not yet told of.
    if (!module && !jvm->history.collection_count && object_is(jvm, mirror, "java/lang/Class"))
        return string_copy("java.base");
    char *name = object_text(jvm, object_at(jvm, module, MODULE_NAME));
    if (name)
        return name;
    uint64_t source = object_at(jvm, object_at(jvm, mirror, CLASS_DOMAIN), DOMAIN_SOURCE);
    SCOPED(memory)
    char *path = object_text(jvm, object_at(jvm, object_at(jvm, source, SOURCE_URL), URL_PATH));
    // A jar inside another is "/app.jar!/lib/inner.jar!/".
    char *last = NULL;
    for (char *rest = path; rest;) {
        char *part = strsep(&rest, "/!");
        last = text_ends_with(part, ".jar") || text_ends_with(part, ".war") ? part : last;
    }
    return path ? string_copy(last ?: "") : NULL;
}

static const char *module_of(struct jvm *jvm, struct java_class *class)
{
    SCOPED(memory) char *name = class->module ? NULL : read_module(jvm, class->address);
    if (name)
        class->module = string_pool_keep(&jvm->methods.names, name);
    return class->module;
}

// As it would be under the root of the sources: "com/example/Cache.java".
static const char *file_of(struct jvm *jvm, uint64_t class, uint64_t constants,
                           const char *class_name)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t index = jvm_number(
        jvm, at->class_source ? class + at->class_source : constants + at->constants_source, 2);
    struct java_symbol file;
    if (!index || !java_constant_read(jvm, constants, index, &file))
        return NULL;
    const char *slash = strrchr(class_name, '/');
    SCOPED(memory)
    char *path =
        string_format("%.*s%s", slash ? (int)(slash + 1 - class_name) : 0, class_name, file.text);
    return string_pool_keep(&jvm->methods.names, path);
}

// Classes go with their loader, and those of the class path and of modules last for ever.
static bool can_be_unloaded(struct jvm *jvm, uint64_t class, const char *name)
{
    uint64_t loading = jvm_word(jvm, class + jvm->at.class_loading);
    uint64_t handle = loading + jvm->at.loading_loader;
    if (jvm_number(jvm, loading + jvm->at.loading_is_apart, 1))
        return true;
    // The JVM's own classes have no loader, but nor have those that are being unloaded.
    return jvm_word(jvm, handle)
               ? !object_is(jvm, object_of_handle(jvm, handle),
                            "jdk/internal/loader/BuiltinClassLoader")
               : !STARTS_WITH(name, "java/", "javax/", "jdk/", "sun/", "com/sun/");
}

// NULL if those are not a class's constants.
static struct java_class *read_class(struct jvm *jvm, uint64_t constants)
{
    struct java_class *class = constants % 8 ? NULL : map_pointer(&jvm->methods.classes, constants);
    uint64_t address = jvm_word(jvm, constants + jvm->at.constants_class);
    struct java_symbol symbol;
    if (constants % 8 || !java_class_name_read(jvm, address, &symbol))
        return NULL;
    const char *name = string_pool_keep(&jvm->methods.names, symbol.text);
    class = class ?: NEW(struct java_class);
    map_put(&jvm->methods.classes, constants)->pointer = class;
    if (class->address != address || class->name != name)
        *class = (struct java_class){address, name, NULL, file_of(jvm, address, constants, name),
                                     can_be_unloaded(jvm, address, name)};
    class->era = jvm->history.before.era;
    return class;
}

// NULL if the parts are not those of a method.
static const char *function_of(struct jvm *jvm, struct cursor body, const char *class_name)
{
    uint64_t constants = vm_field(body, jvm->at.body_constants, 8);
    struct java_symbol name;
    struct java_symbol signature;
    if (!java_constant_read(jvm, constants, vm_field(body, jvm->at.body_name, 2), &name) ||
        !java_constant_read(jvm, constants, vm_field(body, jvm->at.body_signature, 2), &signature))
        return NULL;
    SCOPED(buffer) struct buffer function = {0};
    java_class_name_append(&function, class_name);
    buffer_format(&function, ".%s(", name.text);
    if (!append_parameters(&function, signature.text))
        return NULL;
    buffer_append_text(&function, ")");
    return string_pool_keep(&jvm->methods.names, buffer_text(&function));
}

// They follow the bytecodes, and end with a zero.
static void read_lines(const struct jvm *jvm, struct java_method *method, struct cursor body)
{
    uint64_t size = excess_u64(8 * vm_field(body, jvm->at.body_words, 4),
                               jvm->at.body_bytes + method->code_size);
    method->lines.count = 0;
    if (!(vm_field(body, jvm->at.body_flags, 2) & HAS_LINES) || size > MAX_LINES_BYTES)
        return;
    vector_reserve(&method->lines, size);
    if (target_read(&jvm->runtime.memory, method->code_start + method->code_size,
                    method->lines.items, size))
        method->lines.count = size;
}

static uint64_t identity_of(const struct jvm *jvm, uint64_t body_address, struct cursor body,
                            const struct java_class *class)
{
    const struct vm_layout *at = &jvm->at;
    uint64_t constants = vm_field(body, at->body_constants, 8);
    uint64_t name_slot = constants + at->constants_bytes + 8 * vm_field(body, at->body_name, 2);
    const uint64_t parts[] = {body_address, (uintptr_t) class->name, jvm_word(jvm, name_slot),
                              vm_field(body, at->body_signature, 2),
                              vm_field(body, at->body_words, 4)};
    uint64_t identity = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        identity = hash_u64(identity ^ parts[i]);
    return identity;
}

static struct java_method *confirm(struct jvm *jvm, struct java_method *method)
{
    if (method->can_be_unloaded)
        history_confirm_loaded(jvm, &method->presence);
    else
        history_confirm(&jvm->history, &method->presence);
    return method;
}

// `known` is what was last found at the address, or NULL.
static struct java_method *read_method(struct jvm *jvm, uint64_t address, struct java_method *known)
{
    const struct vm_layout *at = &jvm->at;
    uint8_t room[HEADER_BYTES];
    uint64_t body_address = jvm_word(jvm, address + at->method_body);
    struct cursor body = jvm_copy(jvm, body_address, room, sizeof room);
    uint64_t constants = vm_field(body, at->body_constants, 8);
    struct java_class *class = constants % 8 ? NULL : map_pointer(&jvm->methods.classes, constants);
    if (known && class && class->era == jvm->history.latest.era &&
        known->identity == identity_of(jvm, body_address, body, class))
        return confirm(jvm, known);
    class = read_class(jvm, constants);
    if (!class)
        return NULL;
    uint64_t identity = identity_of(jvm, body_address, body, class);
    if (known && known->identity == identity)
        return confirm(jvm, known);
    const char *function = function_of(jvm, body, class->name);
    if (!function)
        return NULL;

    struct java_method *method = known ?: NEW(struct java_method);
    map_put(&jvm->methods.methods, address)->pointer = method;
    map_cleanup(&method->tokens);
    method->frame = (struct source_frame){
        .kind = FRAME_JAVA,
        .function = function,
        .module = module_of(jvm, class),
        .file = class->file,
    };
    method->identity = identity;
    method->can_be_unloaded = class->can_be_unloaded;
    method->code_start = body_address + at->body_bytes;
    method->code_size = (uint32_t)vm_field(body, at->body_code_size, 2);
    read_lines(jvm, method, body);
    method->presence = history_first_sight(jvm, method->presence.last_ns);
    return method;
}

struct java_method *java_method_find(struct jvm *jvm, uint64_t address)
{
    if (!address || address % 8)
        return NULL;
    struct java_method *known = map_pointer(&jvm->methods.methods, address);
    return known && history_still_there(&jvm->history, &known->presence)
               ? known
               : read_method(jvm, address, known);
}

bool java_method_was_there(const struct jvm *jvm, const struct java_method *method)
{
    return method->can_be_unloaded ? history_already_loaded(&jvm->history, &method->presence)
                                   : history_already_there(&jvm->history, &method->presence, true);
}

static uint32_t read_signed(struct cursor *in, unsigned version)
{
    uint32_t zigzag = vm_compressed(in, version);
    return zigzag >> 1 ^ (0 - (zigzag & 1));
}

// Each entry is a step from the one before, in bytecodes and in lines, and may go backwards.
static uint32_t line_at(const struct jvm *jvm, const struct java_method *method, uint32_t wanted)
{
    struct cursor in = cursor_over(method->lines.items, method->lines.count);
    uint32_t index = 0;
    uint32_t line = 0;
    uint32_t best_index = 0;
    uint32_t best_line = 0;
    for (uint8_t step; wanted < method->code_size && (step = cursor_u8(&in));) {
        index += step == LONG_LINE_STEP ? read_signed(&in, jvm->version) : step >> 3U;
        line += step == LONG_LINE_STEP ? read_signed(&in, jvm->version) : step & 7U;
        if (index == wanted)
            return line;
        if (index < wanted && index >= best_index) {
            best_index = index;
            best_line = line;
        }
    }
    return best_line;
}

frame_token java_method_token(struct jvm *jvm, struct java_method *method, uint32_t bytecode_index,
                              frame_token inlined_in)
{
    union map_value *known = inlined_in ? NULL : map_put(&method->tokens, bytecode_index);
    if (known && known->number)
        return known->number;
    struct source_frame frame = method->frame;
    frame.line = line_at(jvm, method, bytecode_index);
    frame_token token = token_table_add(jvm->runtime.tokens, inlined_in, &frame);
    if (known)
        known->number = token;
    return token;
}
