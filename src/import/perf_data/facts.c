// What the feature sections of a perf.data say about the machine, the events and the files.
#include <inttypes.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "import/perf_data/reader.h"
#include "symbols/kernel_file.h"

#define MISC_BUILD_ID_SIZE BIT(15)
enum {
    BUILD_ID_BYTES = 20,
    BUILD_ID_ROOM = 24
};

const char *perf_feature_text(const struct perf_reader *reader, enum perf_feature feature)
{
    struct cursor in = reader->file.features[feature];
    return in.at ? perf_feature_string(&in) : "";
}

bool perf_is_from_this_host(const struct perf_reader *reader)
{
    struct utsname host;
    return uname(&host) == 0 &&
           text_equals(host.nodename, perf_feature_text(reader, FEATURE_HOST)) &&
           text_equals(host.release, perf_feature_text(reader, FEATURE_KERNEL));
}

static void read_build_id(struct perf_reader *reader, struct cursor *section)
{
    cursor_u32(section);
    uint16_t misc = cursor_u16(section);
    struct cursor in = cursor_slice(section, cursor_u16(section) - (uint64_t)8);
    cursor_u32(&in); // a pid, for guests
    const uint8_t *id = cursor_bytes(&in, BUILD_ID_ROOM);
    const char *path = cursor_string(&in);
    if (in.overrun)
        return;
    size_t size = BUILD_ID_BYTES;
    if (misc & MISC_BUILD_ID_SIZE)
        size = min_u64(id[BUILD_ID_BYTES], BUILD_ID_BYTES);
    // Older files pad a shorter id with zeros.
    while (!(misc & MISC_BUILD_ID_SIZE) && size && memcmp(id + size - 4, "\0\0\0", 4) == 0)
        size -= 4;
    SCOPED(memory) char *hex = text_hex(id, size);
    uint32_t value = string_pool_intern(&reader->strings, hex);
    map_put(&reader->build_ids, string_pool_intern(&reader->strings, path))->number = value;
}

void perf_read_build_ids(struct perf_reader *reader)
{
    struct cursor *section = &reader->file.features[FEATURE_BUILD_IDS];
    while (cursor_left(section))
        read_build_id(reader, section);
    VECTOR_EACH(record, &reader->file.build_ids)
        read_build_id(reader, record);
    reader->file.build_ids.count = 0;
}

// simpleperf lists "name,type,config" on a line for each event.
static char *name_by_simpleperf(const struct perf_reader *reader,
                                const struct perf_event_attr *attr)
{
    SCOPED(memory) char *lines = string_copy(simpleperf_fact(reader, "event_type_info") ?: "");
    SCOPED(memory) char *ending = string_format(",%u,%llu", attr->type, attr->config);
    char *rest = lines;
    for (const char *line; (line = text_next_line(&rest));) {
        if (text_ends_with(line, ending))
            return string_copy_part(line, strlen(line) - strlen(ending));
    }
    return NULL;
}

// By the order of perf_hw_id and perf_sw_ids.
static char *name_by_number(const struct perf_event_attr *attr)
{
    static const char *const hardware[] = {"cycles",
                                           "instructions",
                                           "cache-references",
                                           "cache-misses",
                                           "branches",
                                           "branch-misses",
                                           "bus-cycles",
                                           "stalled-cycles-frontend",
                                           "stalled-cycles-backend",
                                           "ref-cycles"};
    static const char *const software[] = {
        "cpu-clock",    "task-clock",   "page-faults",      "context-switches", "cpu-migrations",
        "minor-faults", "major-faults", "alignment-faults", "emulation-faults", "dummy"};
    if (attr->type == PERF_TYPE_HARDWARE && attr->config < COUNT_OF(hardware))
        return string_copy(hardware[attr->config]);
    if (attr->type == PERF_TYPE_SOFTWARE && attr->config < COUNT_OF(software))
        return string_copy(software[attr->config]);
    return NULL;
}

char *perf_event_name(const struct perf_reader *reader, size_t index)
{
    const struct perf_event *event = &reader->file.events.items[index];
    const struct perf_event_attr *attr = &event->attr;
    if (event->name)
        return string_copy(event->name);
    if (reader->events.items[index].tracepoint)
        return string_copy(tracepoint_name(reader->events.items[index].tracepoint));
    SCOPED(memory) char *name = name_by_number(attr) ?: name_by_simpleperf(reader, attr);
    if (!name)
        name = string_format("type-%u-0x%llx", attr->type, attr->config);
    return string_format("%s%s", name,
                         attr->exclude_kernel == attr->exclude_user ? ""
                         : attr->exclude_kernel                     ? ":u"
                                                                    : ":k");
}

static void write_command(struct perf_reader *reader)
{
    struct cursor in = reader->file.features[FEATURE_COMMAND];
    SCOPED(buffer) struct buffer command = {0};
    for (uint32_t count = in.at ? cursor_u32(&in) : 0; count-- && cursor_left(&in);) {
        if (command.count)
            vector_push(&command, ' ');
        text_append_shell_word(&command, perf_feature_string(&in));
    }
    if (command.count)
        info_set(&reader->import->facts, "command", buffer_text(&command));
}

static void write_machine(struct perf_reader *reader)
{
    static const struct {
        enum perf_feature feature;
        const char *key;
    } texts[] = {{FEATURE_HOST, "machine.host"},
                 {FEATURE_KERNEL, "machine.kernel"},
                 {FEATURE_CPU, "machine.cpu"},
                 {FEATURE_ARCH, "machine.arch"},
                 {FEATURE_VERSION, "import.version"}};
    struct info *facts = &reader->import->facts;
    // simpleperf says too little for a summary's line about the machine.
    for (size_t i = 0; i < COUNT_OF(texts) && *perf_feature_text(reader, FEATURE_HOST); i++) {
        if (*perf_feature_text(reader, texts[i].feature))
            info_set(facts, texts[i].key, perf_feature_text(reader, texts[i].feature));
    }
    struct cursor cpus = reader->file.features[FEATURE_CPU_COUNT];
    struct cursor memory = reader->file.features[FEATURE_MEMORY];
    if (cursor_left(&cpus))
        info_set_number(facts, "machine.cpu_count", cursor_u64(&cpus) >> 32);
    if (cursor_left(&memory))
        info_set_number(facts, "machine.memory_bytes", KIB(cursor_u64(&memory)));
}

void perf_write_facts(struct perf_reader *reader)
{
    struct info *facts = &reader->import->facts;
    info_set(facts, "sources", "cpu");
    info_set(facts, "import.naming_remedy",
             "Give the files that ran, or their debug files, with --symfs or --symbols, and that "
             "boot's kernel symbols with --kallsyms.");
    write_command(reader);
    write_machine(reader);
    struct cursor clock = reader->file.features[FEATURE_CLOCK_DATA];
    if (cursor_left(&clock) >= 24) {
        cursor_u64(&clock); // a version, and which clock
        uint64_t unix_ns = cursor_u64(&clock);
        info_set_number(facts, "start_unix_ns",
                        unix_ns + info_number(facts, "start_ns", 0) - cursor_u64(&clock));
    }
    if (reader->kernel_anchor && *reader->kernel_anchor && reader->kernel.file_offset)
        info_format(facts, INFO_KERNEL_ANCHOR, "%s %" PRIx64, reader->kernel_anchor,
                    reader->kernel.file_offset);
    if (reader->file.cut_short)
        import_cut_short(reader->import, reader->file.cut_short);
    if (reader->file.has_hardware_trace)
        import_note(reader->import, "The file holds a hardware trace, which sonde does not decode. "
                                    "`perf inject --itrace` turns it into samples.");
}
