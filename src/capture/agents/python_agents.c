#include "capture/agents/python_agents.h"

#include "base/child.h"
#include "base/file.h"
#include "base/text.h"
#include "elf/linking.h"
#include "runtimes/python/python.h"

#define MAX_PIECES_BYTES (2 * (size_t)PYTHON_COPIED_TABLE_BYTES)

bool python_is_command(const char *command)
{
    SCOPED(memory) char *path = program_find(command);
    SCOPED(fd) int fd = path ? file_open_regular(path) : -1;
    bool is_named = text_starts_with(path_base(command), "python");
    char line[256] = ""; // as much as the kernel reads
    if (pread(fd, line, sizeof line - 1, 0) > 0 && text_starts_with(line, "#!")) {
        line[strcspn(line, "\n")] = '\0';
        return is_named || strstr(line, "/python") || strstr(line, " python");
    }
    SCOPED(binary) struct binary *program = NULL;
    if (fd < 0 || error_discard(binary_open_path(path, &program)))
        return false;
    static const char *const symbols[] = {"Py_Initialize*", "Py_BytesMain", "Py_Main", NULL};
    SCOPED(elf) Elf *elf = binary_begin_elf(program);
    return elf && !elf_is_static(elf) &&
           (is_named || elf_exports(elf, symbols) || elf_imports(elf, symbols));
}

static struct python *find_reader(struct tracker *tracker, const struct task *task,
                                  uint64_t time_ns)
{
    struct runtime_list runtimes = tracker_runtimes(tracker, task, time_ns);
    return python_among(runtimes.items, runtimes.count);
}

bool python_agent_offer(struct python_offer *offer, struct tracker *tracker,
                        const struct task *task, uint64_t time_ns)
{
    struct python *python = find_reader(tracker, task, time_ns);
    const struct python_layout *layout = python ? python_layout(python) : NULL;
    if (!layout || !layout->runtime_address || !layout->code_type_address)
        return false;
    uint32_t version = offer->version | 1;
    offer->version = version;
    atomic_thread_fence(memory_order_release);
    offer->layout = *layout;
    offer->version = version + 1;
    return true;
}

static void add_piece(struct buffer *pieces, const struct agent_record *record)
{
    if (!record->count || record->value > (record->count - 1) * sizeof *record->words)
        return;
    if (pieces->count + record->value > MAX_PIECES_BYTES)
        pieces->count = 0;
    buffer_append(pieces, record->words, sizeof *record->words);
    buffer_append(pieces, &record->value, sizeof record->value);
    buffer_append(pieces, record->words + 1, record->value);
}

bool python_agent_take(struct buffer *pieces, struct tracker *tracker, const struct task *task,
                       const struct agent_record *record)
{
    if (record->tag == PYTHON_CODE_PIECE)
        add_piece(pieces, record);
    if (record->tag != PYTHON_CODE_END)
        return record->tag == PYTHON_CODE_PIECE;
    struct python *python = find_reader(tracker, task, record->time_ns);
    if (python && record->count == 2)
        python_learn_pieces(
            python, cursor_over(pieces->items, pieces->count),
            &(struct python_item){.code = record->words[0], .identity = record->words[1]});
    pieces->count = 0;
    return true;
}
