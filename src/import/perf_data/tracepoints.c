// The fields of tracepoints, by the formats that a perf.data carries (trace-cmd.dat.v6(5)). Only
// the list of fields is read: libtraceevent would also interpret each format's C expressions.
// Limits: 248 fields; arrays other than text are left out.
#include "base/text.h"
#include "import/perf_data/reader.h"

enum field_form {
    FORM_NUMBER,
    FORM_TEXT,
    FORM_TEXT_ELSEWHERE, // the field holds its offset in the record, and its size
    FORM_TEXT_AFTER,     // the same, from the end of the field
};

struct place {
    enum field_form form;
    size_t offset;
    size_t size;
};

struct tracepoint {
    struct schema schema;
    struct string_pool strings;
    struct field fields[MAX_EVENT_FIELDS];
    struct place places[MAX_EVENT_FIELDS];
};

static size_t number_after(const char *line, const char *key)
{
    const char *found = strstr(line, key);
    return found ? strtoul(found + strlen(key), NULL, 10) : 0;
}

// "field:char prev_comm[16]; offset:8; size:16; signed:1;"
static void add_field(struct tracepoint *tracepoint, char *line)
{
    struct place place = {FORM_NUMBER, number_after(line, "offset:"), number_after(line, "size:")};
    enum field_type type = number_after(line, "signed:") ? FIELD_SIGNED : FIELD_UNSIGNED;
    line[strcspn(line, ";")] = 0;
    bool is_array = strchr(line, '[');
    if (text_ends_with(line, "]") && is_array)
        *strrchr(line, '[') = 0;
    const char *name = strrchr(line, ' ');
    if (!name || text_starts_with(++name, "common_") ||
        tracepoint->schema.field_count == MAX_EVENT_FIELDS - 1)
        return;
    if (is_array && strstr(line, "char") && !strstr(line, "unsigned")) {
        type = FIELD_STRING;
        place.form = strstr(line, "__data_loc")  ? FORM_TEXT_ELSEWHERE
                     : strstr(line, "__rel_loc") ? FORM_TEXT_AFTER
                                                 : FORM_TEXT;
    } else if (is_array || !place.size || place.size > 8) {
        return;
    }
    // Filters give these names a meaning of their own.
    bool is_taken = text_list_contains("stack,span_ns", name) ||
                    schema_find_field(&tracepoint->schema, name) >= 0;
    SCOPED(memory) char *own = string_format("%s%s", is_taken ? FIELD_PREFIX_PAYLOAD : "", name);
    size_t index = tracepoint->schema.field_count++;
    tracepoint->places[index] = place;
    tracepoint->fields[index] = (struct field){string_pool_keep(&tracepoint->strings, own), type};
}

static struct tracepoint *parse_if_wanted(struct cursor *in, const char *system, uint64_t id)
{
    struct cursor format = cursor_slice(in, cursor_u64(in));
    SCOPED(memory) char *text = string_copy_part((const char *)format.at, cursor_left(&format));
    SCOPED(memory) char *name = text_field(text, "name");
    SCOPED(memory) char *found_id = text_field(text, "ID");
    if (!name || !found_id || strtoull(found_id, NULL, 10) != id)
        return NULL;
    struct tracepoint *tracepoint = NEW(struct tracepoint);
    SCOPED(memory) char *full_name = string_format("%s:%s", system, name);
    tracepoint->schema = (struct schema){string_pool_keep(&tracepoint->strings, full_name),
                                         EVENT_FOREIGN, 1, tracepoint->fields};
    tracepoint->fields[0] = (struct field){"cpu", FIELD_UNSIGNED};
    char *rest = text;
    for (char *line; (line = text_next_line(&rest));) {
        if (text_starts_with(line, "\tfield:"))
            add_field(tracepoint, line);
    }
    return tracepoint;
}

static struct tracepoint *find_in_system(struct cursor *in, const char *system, uint64_t id)
{
    struct tracepoint *found = NULL;
    for (uint32_t count = cursor_u32(in); count-- && !in->overrun && !found;)
        found = parse_if_wanted(in, system, id);
    return found;
}

struct tracepoint *tracepoint_find(struct cursor tracing_data, uint64_t id)
{
    struct cursor in = tracing_data;
    cursor_string(&in);   // the magic number and the version
    cursor_bytes(&in, 6); // byte order, size of a long, size of a page
    for (int header = 0; header < 2; header++) {
        cursor_string(&in);
        cursor_bytes(&in, cursor_u64(&in));
    }
    struct tracepoint *found = find_in_system(&in, "ftrace", id);
    for (uint32_t count = cursor_u32(&in); count-- && !in.overrun && !found;)
        found = find_in_system(&in, cursor_string(&in), id);
    return found;
}

void tracepoint_destroy(struct tracepoint *tracepoint)
{
    string_pool_cleanup(&tracepoint->strings);
    free(tracepoint);
}

const char *tracepoint_name(const struct tracepoint *tracepoint)
{
    return tracepoint->schema.name;
}

static struct cursor part_of(struct cursor raw, size_t offset, size_t size)
{
    cursor_bytes(&raw, offset);
    return cursor_slice(&raw, min_u64(size, cursor_left(&raw)));
}

static uint64_t read_field(struct catalog *catalog, struct cursor raw, struct place place,
                           enum field_type type)
{
    struct cursor in = part_of(raw, place.offset, place.size);
    if (place.form == FORM_NUMBER) {
        unsigned unused_bits = (64 - 8 * (unsigned)place.size) % 64;
        uint64_t value = cursor_fixed(&in, place.size);
        return type == FIELD_SIGNED ? (uint64_t)((int64_t)(value << unused_bits) >> unused_bits)
                                    : value;
    }
    if (place.form != FORM_TEXT) {
        size_t offset = cursor_u16(&in);
        offset += place.form == FORM_TEXT_AFTER ? place.offset + place.size : 0;
        in = part_of(raw, offset, cursor_u16(&in));
    }
    SCOPED(memory) char *text = string_copy_part((const char *)in.at, cursor_left(&in));
    return catalog_intern_string(catalog, text);
}

void tracepoint_emit(const struct tracepoint *tracepoint, struct import *import, uint64_t time_ns,
                     thread_id thread, uint64_t cpu, struct cursor raw)
{
    uint64_t values[MAX_EVENT_FIELDS];
    values[0] = cpu;
    for (size_t i = 1; i < tracepoint->schema.field_count; i++)
        values[i] =
            read_field(import->catalog, raw, tracepoint->places[i], tracepoint->fields[i].type);
    writer_emit(import->writer, import->stream, &tracepoint->schema, time_ns, thread, values);
}
