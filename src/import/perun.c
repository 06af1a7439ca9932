// Perun's profiles, in all three layouts. Every record becomes a measurement, which keeps its
// amount and size as they are. Samples and timed calls also become events of their own kinds.
//
// A profile is at most 128 MiB, 64 levels deep, and has at most 20 million records.
#include <math.h>
#include <yajl/yajl_tree.h>

#include "base/text.h"
#include "import/import.h"
#include "state/calls.h"

enum {
    MAX_PROFILE_BYTES = 128 << 20,
    MAX_JSON_DEPTH = 64,
    MAX_RECORDS = 20000000
};

struct profile {
    struct import *import;
    yajl_val header;
    const char *collector;
    bool from_systemtap;
    uint64_t records;
    uint64_t samples;
    uint64_t calls;
    uint64_t now_ns; // calls have no times, so they are laid end to end
};

// What the records of a group have in common.
struct group {
    struct measurement_event measurement;
    const char *name;
    thread_id thread;
    stack_id sampled_stack; // if they are samples
    double call_unit_ns;    // if they are calls
};

static void tree_cleanup(yajl_val *tree)
{
    yajl_tree_free(*tree);
}

static yajl_val member(yajl_val object, const char *key)
{
    for (size_t i = 0; YAJL_IS_OBJECT(object) && i < object->u.object.len; i++) {
        if (text_equals(object->u.object.keys[i], key))
            return object->u.object.values[i];
    }
    return NULL;
}

static size_t length_of(yajl_val array)
{
    return YAJL_IS_ARRAY(array) ? array->u.array.len : 0;
}

// Of a string or a number; else "".
static const char *text_at(yajl_val object, const char *key)
{
    yajl_val value = member(object, key);
    return YAJL_IS_STRING(value) ? value->u.string : YAJL_IS_NUMBER(value) ? value->u.number.r : "";
}

static double number_of(yajl_val value)
{
    return YAJL_IS_DOUBLE(value) ? value->u.number.d : NAN;
}

static uint64_t whole(double value)
{
    return value > 0 ? (uint64_t)fmin(value + 0.5, 0x1p62) : 0;
}

// The header names units by type, sometimes with the subtype in brackets.
static const char *unit_of(const struct profile *profile, yajl_val fields)
{
    yajl_val units = member(profile->header, "units");
    const char *type = text_at(member(fields, "type") ? fields : profile->header, "type");
    for (size_t i = 0; YAJL_IS_OBJECT(units) && i < units->u.object.len; i++) {
        const char *unit = YAJL_GET_STRING(units->u.object.values[i]) ?: "";
        if (text_starts_with(units->u.object.keys[i], type))
            return profile->from_systemtap && text_equals(unit, "us") ? "ns" : unit;
    }
    return "";
}

static double nanoseconds_in(const char *unit)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (text_equals(unit, units[i]))
            return pow(1000, (double)i);
    }
    return 0;
}

static char *name_of(yajl_val uid)
{
    if (!YAJL_IS_OBJECT(uid))
        return string_copy(YAJL_GET_STRING(uid) ?: FRAME_NAME_UNKNOWN);
    const char *column = text_at(uid, "column");
    return string_format("%s (%s:%s%s%s)", text_at(uid, "function"), text_at(uid, "source"),
                         text_at(uid, "line"), *column ? ":" : "", column);
}

static stack_id call_named(struct import *import, stack_id caller, const char *name)
{
    return catalog_intern_stack(
        import->catalog, caller,
        import_named_frame(import, *name ? name : FRAME_NAME_UNKNOWN, NULL));
}

static struct group read_group(const struct profile *profile, yajl_val fields)
{
    struct import *import = profile->import;
    SCOPED(memory) char *name = name_of(member(fields, "uid"));
    const char *unit = unit_of(profile, fields);
    const char *kind = text_at(fields, "subtype");
    bool is_call = text_equals(kind, "time delta");
    uint32_t tid = (uint32_t)whole(number_of(member(fields, "tid") ?: member(fields, "thread")));
    const char *comm = text_at(fields, "command");
    struct group group = {
        .measurement = {catalog_intern_string(import->catalog, name),
                        catalog_intern_string(import->catalog, is_call ? "" : kind),
                        catalog_intern_string(import->catalog, unit)},
        .thread = import_thread(import, tid, tid, *comm ? comm : NULL),
        .call_unit_ns = is_call ? nanoseconds_in(unit) : 0,
    };
    group.name = catalog_string(import->catalog, (string_id)group.measurement.name);
    if (text_equals(unit, "sample")) {
        yajl_val trace = member(fields, "trace");
        for (size_t i = 0; i < length_of(trace); i++)
            group.sampled_stack =
                call_named(import, group.sampled_stack, text_at(trace->u.array.values[i], "func"));
        group.sampled_stack = call_named(import, group.sampled_stack, name);
    }
    return group;
}

static void emit_call(struct profile *profile, const struct group *group, uint64_t span_ns)
{
    if (span_ns >= BIT(62) - profile->now_ns) {
        import_note(profile->import, "Some calls are too long for the calls view, which leaves "
                                     "them out. The models view has them.");
        return;
    }
    struct call_event call = {span_ns, call_named(profile->import, 0, group->name),
                              .flags = CALL_OF_IMPORT};
    profile->now_ns += span_ns;
    profile->calls++;
    import_emit(profile->import, EVENT_CALL, profile->now_ns, group->thread, &call);
}

static struct error *emit_record(struct profile *profile, const struct group *group,
                                 yajl_val amount, yajl_val size)
{
    struct import *import = profile->import;
    struct measurement_event measurement = group->measurement;
    // Static bounds have no amount.
    measurement.amount = amount ? number_of(amount) : 0;
    measurement.size = number_of(size);
    if (!isfinite(measurement.amount))
        return error_new("an amount of %s is not a number", group->name);
    if (++profile->records > MAX_RECORDS)
        return error_new("it has more than %d records", MAX_RECORDS);
    import_emit(import, EVENT_MEASUREMENT, profile->now_ns, group->thread, &measurement);
    if (group->call_unit_ns > 0)
        emit_call(profile, group, whole(measurement.amount * group->call_unit_ns));
    if (group->sampled_stack) {
        struct sample_event sample = {.stack = group->sampled_stack,
                                      .cpu = UNKNOWN_CPU,
                                      .event = catalog_intern_string(import->catalog, "samples"),
                                      .weight = whole(measurement.amount)};
        sample.merged = sample.weight;
        if (sample.merged)
            import_emit(import, EVENT_SAMPLE, profile->now_ns, group->thread, &sample);
        profile->samples++;
    }
    return NULL;
}

#define SIZE_KEY "structure-unit-size"

static struct error *read_columns(struct profile *profile, yajl_val columns, yajl_val constants)
{
    if (!YAJL_IS_OBJECT(columns) || !YAJL_IS_OBJECT(constants))
        return error_new("it is not an object in both `resources` and `resource_type_map`");
    size_t count = columns->u.object.len ? length_of(columns->u.object.values[0]) : 1;
    for (size_t i = 0; i < columns->u.object.len; i++) {
        yajl_val column = columns->u.object.values[i];
        if (!YAJL_IS_ARRAY(column) || length_of(column) != count)
            return error_new("`%s` is not a list of %zu values", columns->u.object.keys[i], count);
    }
    struct group group = read_group(profile, constants);
    yajl_val amounts = member(columns, "amount");
    yajl_val sizes = member(columns, SIZE_KEY);
    yajl_val fixed_amount = member(constants, "amount");
    yajl_val fixed_size = member(constants, SIZE_KEY);
    for (size_t i = 0; i < count; i++)
        TRY(emit_record(profile, &group, amounts ? amounts->u.array.values[i] : fixed_amount,
                        sizes ? sizes->u.array.values[i] : fixed_size));
    return NULL;
}

static struct error *read_columnar(struct profile *profile, yajl_val resources, yajl_val types)
{
    SCOPED(string_pool) struct string_pool keys = {0};
    SCOPED(map) struct map constants = {0};
    for (size_t i = 0; YAJL_IS_OBJECT(types) && i < types->u.object.len; i++)
        map_put(&constants, string_pool_intern(&keys, types->u.object.keys[i]))->pointer =
            types->u.object.values[i];
    for (size_t i = 0; i < resources->u.object.len; i++) {
        const char *key = resources->u.object.keys[i];
        TRY_IN(read_columns(profile, resources->u.object.values[i],
                            map_pointer(&constants, string_pool_intern(&keys, key))),
               "resource %s", key);
    }
    return NULL;
}

static struct error *read_list(struct profile *profile, yajl_val holder)
{
    yajl_val list = member(holder, "resources");
    for (size_t i = 0; i < length_of(list); i++) {
        yajl_val record = list->u.array.values[i];
        if (!YAJL_IS_OBJECT(record))
            return error_new("record %zu is not an object", i + 1);
        struct group group = read_group(profile, record);
        TRY(emit_record(profile, &group, member(record, "amount"), member(record, SIZE_KEY)));
    }
    return NULL;
}

static struct error *read_records(struct profile *profile, yajl_val root)
{
    yajl_val resources = member(root, "resources");
    yajl_val snapshots = member(root, "snapshots");
    if (YAJL_IS_OBJECT(resources))
        TRY(read_columnar(profile, resources, member(root, "resource_type_map")));
    for (size_t i = 0; i < length_of(snapshots); i++)
        TRY_IN(read_list(profile, snapshots->u.array.values[i]), "snapshot %zu", i + 1);
    // As a list, `global` only repeats the last snapshot.
    TRY(read_list(profile, member(root, "global")));
    return profile->records ? NULL : error_new("this Perun profile has no records");
}

static void set_fact(struct import *import, const char *key, const char *value)
{
    if (*value)
        info_set(&import->facts, key, value);
}

static void describe(const struct profile *profile, yajl_val root)
{
    struct import *import = profile->import;
    SCOPED(buffer) struct buffer command = {0};
    for (const char *const *key = (const char *const[]){"cmd", "args", "workload", NULL}; *key;
         key++) {
        const char *part = text_at(profile->header, *key);
        buffer_format(&command, "%s%s", command.count && *part ? " " : "", part);
    }
    yajl_val machine = member(root, "machine");
    set_fact(import, "command", buffer_text(&command));
    set_fact(import, "commit", text_at(root, "origin"));
    set_fact(import, "import.measures", text_at(profile->header, "type"));
    set_fact(import, "import.collector", profile->collector);
    set_fact(import, "machine.host", text_at(machine, "host"));
    set_fact(import, "machine.kernel", text_at(machine, "release"));
    set_fact(import, "machine.architecture", text_at(machine, "architecture"));
    set_fact(import, "machine.cpu_count", text_at(member(machine, "cpu"), "total"));
    info_set_number(&import->facts, "import.records", profile->records);
    info_set_number(&import->facts, "import.models",
                    length_of(member(root, "models")) +
                        length_of(member(member(root, "global"), "models")));
    info_set(&import->facts, "sources", profile->samples ? "cpu" : "measurements");
    if (profile->calls)
        import_note(import, "Perun does not say which call was inside which, so the self time of "
                            "a call includes its callees.");
    if (profile->from_systemtap)
        import_note(import, "Perun's SystemTap engine labels nanoseconds as microseconds; they "
                            "are read as nanoseconds.");
}

// The library frees its tree by recursion.
static struct error *check_depth(const char *text)
{
    int depth = 0;
    for (bool quoted = false; *text; text++) {
        if (*text == '\\' && text[1])
            text++;
        else if (*text == '"')
            quoted = !quoted;
        else if (!quoted && *text == '/')
            return error_new("JSON has no comments");
        else if (!quoted)
            depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
        if (depth > MAX_JSON_DEPTH)
            return error_new("it is nested more than %d deep", MAX_JSON_DEPTH);
    }
    return NULL;
}

static struct error *perun_run(struct import *import)
{
    SCOPED(buffer) struct buffer text = {0};
    TRY(input_read_all(import->input, MAX_PROFILE_BYTES, &text));
    TRY(check_depth(buffer_text(&text)));
    char problem[128] = "";
    SCOPED(tree) yajl_val root = yajl_tree_parse(buffer_text(&text), problem, sizeof problem);
    if (!root)
        return error_new("this Perun profile is not valid JSON: %.*s", (int)strcspn(problem, "\n"),
                         problem);
    yajl_val collector = member(root, "collector_info") ?: member(root, "collector");
    struct profile profile = {
        .import = import,
        .header = member(root, "header"),
        .collector = text_at(collector, "name"),
        .from_systemtap = text_equals(text_at(member(collector, "params"), "engine"), "stap"),
    };
    import_begin(import, CLOCK_NONE, 0);
    TRY(read_records(&profile, root));
    describe(&profile, root);
    return NULL;
}

// Keys come in any order, and the head may hold only the first of them.
static bool perun_recognise(const struct input_head *head)
{
    static const char *const marks[] = {
        "\"resource_type_map\"", "\"collector_info\"", SIZE_KEY,
        "\"r_square\"",          "\"postprocessors\"", "\"amount\""};
    if (*head->text != '{' || strstr(head->text, "\"traceEvents\""))
        return false;
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (strstr(head->text, marks[i]) &&
            (i + 1 < COUNT_OF(marks) || strstr(head->text, "\"resources\"")))
            return true;
    }
    return false;
}

const struct importer importer_perun = {"perun", "Perun's profiles", perun_recognise, perun_run};
