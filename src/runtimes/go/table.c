#include "runtimes/go/table.h"

#include "base/cursor.h"
#include "base/text.h"

#define MAX_TABLE_BYTES MIB(1024)
#define MAGIC_OF_1_18 0xfffffff0U
#define MAGIC_OF_1_20 0xfffffff1U

enum part {
    PART_NAMES,
    PART_UNITS, // for each compilation unit, where the names of its files are
    PART_FILES,
    PART_VALUES,
    PART_FUNCTIONS, // pairs of a start and a record's offset, sorted; and then the records
    PART_COUNT,
};

enum {
    FLAG_TOP_FRAME = 1,
    FLAG_WRITES_SP = 2,
    INLINE_INDEX_VALUES = 2, // of a function's further lists of values
    INLINE_TREE_DATA = 3,    // of its further data
};

struct go_table {
    struct go_program program;
    struct target_memory file;
    uint8_t *bytes;
    struct cursor parts[PART_COUNT];
    uint32_t function_count;
    uint8_t instruction_bytes; // the unit of distances in code
    bool is_of_1_20;           // the format; if not, it is that of 1.18
    uint8_t wrapper_kind;
    struct string_pool names;
};

// Lists of values are offsets in PART_VALUES, or 0.
struct record {
    uint32_t name;
    uint32_t stack_deltas;
    uint32_t files;
    uint32_t lines;
    uint32_t inline_indexes;
    uint32_t inline_tree; // from the program's `function_data`; UINT32_MAX if there is none
    uint32_t unit;
    uint8_t kind;
    uint8_t flags;
};

static struct cursor part_at(const struct go_table *table, enum part part, uint64_t offset)
{
    struct cursor in = table->parts[part];
    cursor_bytes(&in, offset);
    return in;
}

static uint32_t number_at(const struct go_table *table, enum part part, uint64_t index)
{
    struct cursor in = part_at(table, part, index * sizeof(uint32_t));
    uint32_t number = cursor_u32(&in);
    return in.overrun ? UINT32_MAX : number;
}

static const char *string_at(const struct go_table *table, enum part part, uint32_t offset)
{
    struct cursor in = part_at(table, part, offset);
    return cursor_string(&in);
}

static uint32_t take_item(struct cursor *in, uint64_t count, size_t index, uint32_t otherwise)
{
    struct cursor items = cursor_slice(in, count * sizeof(uint32_t));
    cursor_bytes(&items, index * sizeof(uint32_t));
    return index < count ? cursor_u32(&items) : otherwise;
}

// All zeros if it is damaged.
static struct record read_record(const struct go_table *table, uint32_t offset)
{
    struct cursor in = part_at(table, PART_FUNCTIONS, offset);
    struct record record;
    cursor_u32(&in); // its start
    record.name = cursor_u32(&in);
    cursor_u64(&in); // the size of its arguments, and where it runs deferred calls
    record.stack_deltas = cursor_u32(&in);
    record.files = cursor_u32(&in);
    record.lines = cursor_u32(&in);
    uint32_t list_count = cursor_u32(&in);
    record.unit = cursor_u32(&in);
    if (table->is_of_1_20)
        cursor_u32(&in); // its first line
    record.kind = cursor_u8(&in);
    record.flags = cursor_u8(&in);
    cursor_u8(&in);
    uint8_t data_count = cursor_u8(&in);
    record.inline_indexes = take_item(&in, list_count, INLINE_INDEX_VALUES, 0);
    record.inline_tree = take_item(&in, data_count, INLINE_TREE_DATA, UINT32_MAX);
    return in.overrun ? (struct record){0} : record;
}

static uint64_t start_of(const struct go_table *table, uint64_t index)
{
    return table->program.text.start + number_at(table, PART_FUNCTIONS, 2 * index);
}

static uint32_t record_of(const struct go_table *table, uint64_t index)
{
    return number_at(table, PART_FUNCTIONS, 2 * index + 1);
}

static bool read_header(struct go_table *table, size_t size)
{
    struct cursor in = cursor_over(table->bytes, size);
    table->is_of_1_20 = table->program.minor >= 20;
    uint32_t magic = cursor_u32(&in);
    cursor_u16(&in);
    table->instruction_bytes = cursor_u8(&in);
    uint8_t pointer_bytes = cursor_u8(&in);
    uint64_t function_count = cursor_u64(&in);
    cursor_bytes(&in, 2 * sizeof(uint64_t)); // the number of files, and the start of the code
    for (size_t part = 0; part < PART_COUNT; part++) {
        table->parts[part] = cursor_over(table->bytes, size);
        cursor_bytes(&table->parts[part], cursor_u64(&in));
    }
    table->function_count = (uint32_t)function_count;
    // In a program whose code is in several pieces, offsets are not distances, and the ends differ.
    return !in.overrun && magic == (table->is_of_1_20 ? MAGIC_OF_1_20 : MAGIC_OF_1_18) &&
           table->instruction_bytes && pointer_bytes == sizeof(uint64_t) &&
           function_count < cursor_left(&table->parts[PART_FUNCTIONS]) / sizeof(uint64_t) &&
           start_of(table, function_count) == table->program.text.end;
}

struct go_table *go_table_create(const struct go_program *program, struct target_memory file)
{
    uint64_t size = program->table.end - program->table.start;
    if (!size || size > MAX_TABLE_BYTES ||
        !target_read(&file, program->table.end - 1, &(uint8_t){0}, 1))
        return NULL;
    SCOPED(go_table) struct go_table *table = NEW(struct go_table);
    table->program = *program;
    table->file = file;
    table->bytes = memory_resize(NULL, size, 1);
    if (!target_read(&file, program->table.start, table->bytes, size) || !read_header(table, size))
        return NULL;
    // The kinds are numbered anew in most versions. That of wrappers is always the last.
    for (uint32_t i = 0; i < table->function_count; i++)
        table->wrapper_kind =
            (uint8_t)max_u64(table->wrapper_kind, read_record(table, record_of(table, i)).kind);
    return MOVE(table);
}

static size_t read_binary(const struct target_memory *file, uint64_t address, void *data,
                          size_t size)
{
    return binary_read(file->context, address, data, size);
}

struct go_table *go_table_load(const struct go_program *program, struct binary *binary)
{
    SCOPED(go_table)
    struct go_table *table =
        go_table_create(program, (struct target_memory){.read = read_binary, .context = binary});
    return binary_is_unchanged(binary) ? MOVE(table) : NULL;
}

void go_table_destroy(struct go_table *table)
{
    string_pool_cleanup(&table->names);
    free(table->bytes);
    free(table);
}

const struct go_program *go_table_program(const struct go_table *table)
{
    return &table->program;
}

const struct target_memory *go_table_file(const struct go_table *table)
{
    return &table->file;
}

// Go's own linker also lists the functions of C that it links in, but with no stack deltas.
static bool function_at(const struct go_table *table, uint32_t index, struct go_function *function)
{
    struct record record = read_record(table, record_of(table, index));
    *function = (struct go_function){
        .start = start_of(table, index),
        .end = start_of(table, (uint64_t)index + 1),
        .name = string_at(table, PART_NAMES, record.name),
        .is_outermost = record.flags & FLAG_TOP_FRAME,
        .sets_stack = record.flags & FLAG_WRITES_SP,
        .is_wrapper = record.kind && record.kind == table->wrapper_kind,
        .record = record_of(table, index),
    };
    return record.stack_deltas && *function->name;
}

bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *function)
{
    *function = (struct go_function){0};
    if (address < start_of(table, 0) || address >= table->program.text.end)
        return false;
    uint32_t low = 0;
    for (uint32_t high = table->function_count; high - low > 1;) {
        uint32_t middle = low + (high - low) / 2;
        *(start_of(table, middle) <= address ? &low : &high) = middle;
    }
    return function_at(table, low, function);
}

bool go_table_find_named(const struct go_table *table, const char *name,
                         struct go_function *function)
{
    for (uint32_t i = 0; i < table->function_count; i++) {
        if (function_at(table, i, function) && text_equals(function->name, name))
            return true;
    }
    return false;
}

// A list is pairs of a change to the value, which starts at -1, and the length of code that then
// has it. The change has its sign in its lowest bit. Gives -1 beyond the list's end.
static int32_t value_at(const struct go_table *table, uint32_t list, uint64_t distance)
{
    struct cursor in = part_at(table, PART_VALUES, list);
    uint32_t value = UINT32_MAX;
    for (uint64_t end = 0; list;) {
        uint32_t change = (uint32_t)cursor_varint(&in);
        if (in.overrun || (!change && end))
            break;
        value += -(change & 1) ^ (change >> 1);
        end += (uint64_t)(uint32_t)cursor_varint(&in) * table->instruction_bytes;
        if (distance < end)
            return (int32_t)value;
    }
    return -1;
}

int32_t go_table_stack_delta(const struct go_table *table, const struct go_function *function,
                             uint64_t address)
{
    return value_at(table, read_record(table, function->record).stack_deltas,
                    address - function->start);
}

bool go_table_is_inlined(const struct go_table *table, const struct go_function *function,
                         uint64_t address)
{
    return value_at(table, read_record(table, function->record).inline_indexes,
                    address - function->start) >= 0;
}

struct inlined_call {
    uint8_t kind;
    uint32_t name;
    uint32_t distance; // in the function, of an instruction that has the caller's line
};

static bool read_inlined_call(const struct go_table *table, const struct record *record,
                              int32_t index, struct inlined_call *call)
{
    uint8_t bytes[20];
    size_t size = table->is_of_1_20 ? 16 : 20;
    uint64_t address = table->program.function_data + record->inline_tree + (uint64_t)index * size;
    if (index < 0 || record->inline_tree == UINT32_MAX ||
        !target_read(&table->file, address, bytes, size))
        return false;
    call->kind = bytes[table->is_of_1_20 ? 0 : 2];
    struct cursor in = cursor_over(bytes, size);
    cursor_bytes(&in, table->is_of_1_20 ? 4 : 12);
    call->name = cursor_u32(&in);
    call->distance = cursor_u32(&in);
    return *string_at(table, PART_NAMES, call->name);
}

static const char *without_type_arguments(struct go_table *table, const char *name)
{
    const char *open = strchr(name, '[');
    const char *close = open ? strrchr(open, ']') : NULL;
    // What the compiler makes for an array's type has brackets too.
    if (!close || STARTS_WITH(name, "type:", "type.."))
        return name;
    SCOPED(memory) char *brief = string_format("%.*s[...%s", (int)(open - name), name, close);
    return string_pool_keep(&table->names, brief);
}

static struct location_text location_at(struct go_table *table, const struct record *record,
                                        uint32_t name, uint64_t distance)
{
    int32_t file = value_at(table, record->files, distance);
    int32_t line = value_at(table, record->lines, distance);
    uint32_t path = file < 0
                        ? UINT32_MAX
                        : number_at(table, PART_UNITS, (uint64_t)record->unit + (uint32_t)file);
    return (struct location_text){
        .symbol = without_type_arguments(table, string_at(table, PART_NAMES, name)),
        .file = path == UINT32_MAX ? NULL : string_at(table, PART_FILES, path),
        .line = line < 0 ? 0 : (uint32_t)line,
        .flags = LOCATION_OF_GO,
    };
}

size_t go_table_locate(struct go_table *table, uint64_t address, struct location_text *locations)
{
    struct go_function function;
    if (!go_table_find(table, address, &function))
        return 0;
    struct record record = read_record(table, function.record);
    uint64_t distance = address - function.start;
    size_t count = 0;
    struct inlined_call call;
    for (size_t depth = 1;
         depth < MAX_FRAME_LOCATIONS &&
         read_inlined_call(table, &record, value_at(table, record.inline_indexes, distance), &call);
         depth++) {
        if (!count || !call.kind || call.kind != table->wrapper_kind)
            locations[count++] = location_at(table, &record, call.name, distance);
        distance = call.distance;
    }
    if (!count || !function.is_wrapper)
        locations[count++] = location_at(table, &record, record.name, distance);
    return count;
}

// A name starts with its package's path. Those of the runtime's assembly code have none.
bool go_name_is_of_library(const char *name)
{
    static const char folders[] =
        "archive,bufio,bytes,cmp,compress,container,context,crypto,database,debug,embed,encoding,"
        "errors,expvar,flag,fmt,go,hash,html,image,index,internal,io,iter,log,maps,math,mime,net,"
        "os,path,plugin,reflect,regexp,runtime,slices,sort,strconv,strings,structs,sync,syscall,"
        "testing,text,time,type,unicode,unique,vendor,weak";
    size_t length = strcspn(name, "./:");
    SCOPED(memory) char *folder = string_copy_part(name, length);
    bool is_host = name[length] == '.' && name[strcspn(name, "/[(")] == '/'; // go.uber.org/zap
    return !name[length] || (!is_host && text_list_contains(folders, folder));
}
