// A Python process whose objects are the input, in each layout: dicts, instances, sets, frames,
// generators and tasks. Types have real names, so that the readers go past their checks.
#include <linux/futex.h>
#include <sys/syscall.h>

#include "fuzz.h"
#include "runtimes/python/calls.h"

enum {
    MEMORY_BYTES = 2048, // addresses wrap at this, so that most pointers lead somewhere
    NAME_BYTES = 63,     // only a type's name is read in this size
    MOST_READS = 1500,   // after which the process has gone
};

struct stand_in {
    uint64_t words[MEMORY_BYTES / sizeof(uint64_t)];
    size_t reads;
};

static const char *const type_names[] = {
    "dict",
    "str",
    "int",
    "tuple",
    "list",
    "set",
    "cell",
    "method",
    "function",
    "coroutine",
    "_thread.lock",
    "_thread.RLock",
    "_queue.SimpleQueue",
    "_asyncio.Task",
    "Context",
    "_GeneratorContextManagerBase",
    "Condition",
    "Lock",
    "_GatheringFuture",
};

static size_t read_input(const struct target_memory *memory, uint64_t address, void *data,
                         size_t size)
{
    struct stand_in *process = memory->context;
    if (address >= KIB(64) || size > KIB(16) || process->reads++ >= MOST_READS)
        return 0;
    for (size_t done = 0, part; done < size; done += part) {
        size_t offset = (address + done) % MEMORY_BYTES;
        part = min_u64(size - done, MEMORY_BYTES - offset);
        memcpy((uint8_t *)data + done, (const uint8_t *)process->words + offset, part);
    }
    return size;
}

// The reader's cache asks for whole blocks, so names are put in on this side of it.
static size_t read_with_names(const struct target_memory *memory, uint64_t address, void *data,
                              size_t size)
{
    if (size != NAME_BYTES)
        return read_input(memory, address, data, size);
    snprintf(data, size, "%s", type_names[address / sizeof(uint64_t) % COUNT_OF(type_names)]);
    return size;
}

static void read_objects(struct python *python, struct stand_in *process, uint64_t object)
{
    const struct target_memory memory = {read_with_names, .context = process};
    SCOPED(python_objects) struct python_objects objects;
    python_objects_init(&objects, &python->layout, &memory, MOST_READS);
    SCOPED(vector) dict_entries entries = {0};
    SCOPED(vector) u64_vector items = {0};
    SCOPED(buffer) struct buffer name = {0};
    dict_list_entries(&objects, object, &entries);
    object_list_attributes(&objects, object, &entries);
    object_list_items(&objects, object, &items);
    object_attribute(&objects, interpreter_module(&objects, object, "threading"), "_active");
    object_integer(&objects, object);
    free(object_string(&objects, object));

    struct python_call call = {{object, process->words[0], .offset = (int64_t)process->words[1]},
                               .module = "",
                               .function = ""};
    python_call_list_operands(&objects, &call, &items);
    python_call_list_managers(python, &objects, &call, &items);
    python_append_name(&objects, &(python_calls){&call, 1}, process->words[2], &name);
    assert(name.count);
    python_generator_call(python, &objects, python_call_awaited(&objects, &call), &call);
}

static void check_task(void *context, const struct runtime_task *task)
{
    assert(task->id && task->trace->count <= MAX_PYTHON_CALLS);
}

// Spells the names of types out in memory, at the start of which the input's small numbers point.
static void write_names(struct stand_in *process)
{
    for (size_t i = 0, at = 0; i < COUNT_OF(type_names); i++) {
        size_t size = strlen(type_names[i]) + 1;
        memcpy(&process->words[at], type_names[i], size);
        at += (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    }
}

static void ask(struct python *python, struct stand_in *process, uint64_t futex)
{
    write_names(process);
    process->reads = 0;
    free(runtime_python.thread_name(&python->runtime));
    process->reads = 0;
    SCOPED(runtime_wait) struct runtime_wait wait = {0};
    runtime_python.explain_wait(&python->runtime,
                                (const uint64_t[7]){SYS_futex, futex, FUTEX_WAIT_PRIVATE}, &wait);
    process->reads = 0;
    runtime_python.list_tasks(&python->runtime, (struct task_visitor){NULL, check_task});
    process->reads = 0;
    runtime_python.handled_signals(&python->runtime);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor in = cursor_over(data, size);
    struct python_build build = {.is_known = true, .runtime = {8}, .code_type = {8}};
    uint64_t words[100] = {0, 0x030000f0 | (OLDEST_PYTHON_MINOR + cursor_u8(&in) % 7U) << 16};
    memcpy(words, "xdebugpy", sizeof *words);
    for (size_t i = 2; words[1] >= 0x030d0000 && i < COUNT_OF(words); i++)
        words[i] = cursor_u8(&in);
    if (!python_layout_find(words[1], words, COUNT_OF(words), &build.layout))
        return 0;
    uint64_t object = (uint64_t)cursor_u8(&in) * 8;

    // Each byte is a word, in eights, but for the last few values, which are the awkward ones.
    static const uint64_t awkward[] = {1, 2, 3, 4, UINT64_MAX, UINT64_C(1) << 63};
    struct stand_in process = {0};
    for (size_t i = 0; i < COUNT_OF(process.words); i++) {
        size_t byte = cursor_u8(&in);
        process.words[i] =
            UINT8_MAX - byte < COUNT_OF(awkward) ? awkward[UINT8_MAX - byte] : byte * 8;
    }
    SCOPED(token_table) struct token_table tokens = {0};
    SCOPED(string_list) string_list notes = {0};
    struct python python = {{&runtime_python,
                             &build,
                             &(struct binary){.path = ""},
                             0,
                             &tokens,
                             &notes,
                             {read_input, .context = &process}}};
    python_layout(&python);
    memory_cache_clear(&python.cache, &python.runtime.memory);
    read_objects(&python, &process, object);
    ask(&python, &process, object);
    runtime_python.cleanup(&python.runtime);
    return 0;
}
