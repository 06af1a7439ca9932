#include "model/event.h"

#include "base/text.h"

static const struct field loss_fields[] = {
    {"span_ns", FIELD_UNSIGNED},
    {"count", FIELD_UNSIGNED},
    {"what", FIELD_STRING},
};

static const struct field sample_fields[] = {
    {"stack", FIELD_STACK},  {"ending", FIELD_UNSIGNED}, {"cpu", FIELD_UNSIGNED},
    {"event", FIELD_STRING}, {"weight", FIELD_UNSIGNED},
};

static const struct field cpu_time_fields[] = {
    {"span_ns", FIELD_UNSIGNED},
    {"cpu_ns", FIELD_UNSIGNED},
    {"cpu", FIELD_UNSIGNED},
};

static const struct field thread_start_fields[] = {
    {"parent", FIELD_THREAD},
    {"existing", FIELD_UNSIGNED},
};

static const struct field mapping_fields[] = {
    {"start", FIELD_UNSIGNED}, {"size_bytes", FIELD_UNSIGNED}, {"file_offset", FIELD_UNSIGNED},
    {"module", FIELD_MODULE},  {"existing", FIELD_UNSIGNED},
};

static const struct field thread_time_fields[] = {
    {"span_ns", FIELD_UNSIGNED},      {"running_ns", FIELD_UNSIGNED},
    {"runnable_ns", FIELD_UNSIGNED},  {"blocked_ns", FIELD_UNSIGNED},
    {"throttled_ns", FIELD_UNSIGNED},
};

static const struct field wait_fields[] = {
    {"span_ns", FIELD_UNSIGNED},
    {"stack", FIELD_STACK},
    {"ending", FIELD_UNSIGNED},
};

static const struct field thread_status_fields[] = {
    {"stack", FIELD_STACK},     {"ending", FIELD_UNSIGNED}, {"kind", FIELD_UNSIGNED},
    {"waits_on", FIELD_STRING}, {"closed", FIELD_UNSIGNED},
};

static const struct field waits_for_fields[] = {{"holder", FIELD_THREAD}};

// The array size is negative, which does not compile, unless the fields match the struct.
#define SCHEMA(kind, name)                                                           \
    [kind] = {#name, kind,                                                           \
              sizeof(char[COUNT_OF(name##_fields) * 8 == sizeof(struct name##_event) \
                              ? (int)COUNT_OF(name##_fields)                         \
                              : -1]),                                                \
              name##_fields}

static const struct schema schemas[EVENT_KIND_COUNT] = {
    [EVENT_FOREIGN] = {"", EVENT_FOREIGN, 0, NULL},
    SCHEMA(EVENT_LOSS, loss),
    SCHEMA(EVENT_SAMPLE, sample),
    SCHEMA(EVENT_CPU_TIME, cpu_time),
    SCHEMA(EVENT_THREAD_START, thread_start),
    [EVENT_THREAD_END] = {"thread_end", EVENT_THREAD_END, 0, NULL},
    [EVENT_EXEC] = {"exec", EVENT_EXEC, 0, NULL},
    SCHEMA(EVENT_MAPPING, mapping),
    SCHEMA(EVENT_THREAD_TIME, thread_time),
    SCHEMA(EVENT_WAIT, wait),
    SCHEMA(EVENT_THREAD_STATUS, thread_status),
    SCHEMA(EVENT_WAITS_FOR, waits_for),
};

const struct schema *schema_of(enum event_kind kind)
{
    return &schemas[kind];
}

const struct schema *schema_named(const char *name)
{
    for (size_t kind = EVENT_FOREIGN + 1; kind < EVENT_KIND_COUNT; kind++) {
        if (text_equals(schemas[kind].name, name))
            return &schemas[kind];
    }
    return NULL;
}

int schema_find_field(const struct schema *schema, const char *name)
{
    for (size_t i = 0; i < schema->field_count; i++) {
        if (text_equals(schema->fields[i].name, name))
            return (int)i;
    }
    return -1;
}

bool sampled_event_is_clock(const char *name)
{
    return text_equals(name, "cpu-clock") || text_equals(name, "task-clock");
}
