// One function's instructions, from objdump, with their cost.
#include <inttypes.h>

#include "analysis/cpu/listing.h"
#include "base/child.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/late_names.h"

#define MAX_OBJDUMP_BYTES MIB(256)

struct disassembler {
    struct cpu_profile *profile;
    struct binary *binary;
    struct debug_search search;
    struct symbolizer *symbolizer;
    u64_vector addresses; // of the rows, ascending
};

static void disassembler_cleanup(struct disassembler *disassembler)
{
    symbolizer_cleanup(&disassembler->symbolizer);
    string_list_cleanup(&disassembler->search.notes);
    binary_cleanup(&disassembler->binary);
    vector_free(&disassembler->addresses);
}

static bool is_native(const struct catalog *catalog, frame_id frame, size_t location)
{
    return catalog_frame(catalog, frame)->kind == FRAME_NATIVE;
}

// An instruction is "  4011a6:<tab>push   %rbp"; objdump's other lines are headings.
static void add_instruction(struct disassembler *disassembler, char *line)
{
    struct listing *listing = &disassembler->profile->disassembly;
    char *end;
    uint64_t address = strtoull(line, &end, 16);
    const struct segment *segment = binary_segment_at(disassembler->binary, address);
    if (end == line || !text_starts_with(end, ":\t") || !segment)
        return;
    struct location_text names[MAX_FRAME_LOCATIONS];
    symbolizer_locate(disassembler->symbolizer, address - segment->address + segment->file_offset,
                      names);
    SCOPED(memory) char *place = string_format("0x%" PRIx64, address);
    struct listing_row row = {.place = string_pool_keep(&listing->strings, place),
                              .line = names[0].line};
    row.text = string_pool_keep(&listing->strings, end + 2);
    vector_push(&listing->rows, row);
    vector_push(&disassembler->addresses, address);
}

static struct error *disassemble(struct disassembler *disassembler, uint64_t start, uint64_t end)
{
    // By descriptor, so that objdump reads the very file that was checked.
    SCOPED(memory) char *path = string_format("/proc/%d/fd/%d", getpid(), disassembler->binary->fd);
    SCOPED(memory) char *from = string_format("--start-address=0x%" PRIx64, start);
    SCOPED(memory) char *to = string_format("--stop-address=0x%" PRIx64, end);
    const char *const command[] = {
        "objdump", "--disassemble", "--demangle", "--no-show-raw-insn", from, to, path, NULL};
    SCOPED(buffer) struct buffer output = {0};
    TRY_IN(child_output(command, MAX_OBJDUMP_BYTES, &output),
           "disassembly needs objdump (Debian package binutils)");
    char *rest = buffer_text(&output);
    for (char *line; (line = text_next_line(&rest));)
        add_instruction(disassembler, line);
    return NULL;
}

// A function can lie in several places: its cold part, and wherever it was inlined.
static struct error *disassemble_around(struct disassembler *disassembler, u64_vector *offsets)
{
    vector_sort(offsets, compare_leading_u64);
    uint64_t done = 0;
    VECTOR_EACH(offset, offsets) {
        uint64_t start;
        uint64_t end;
        if (!symbolizer_function_range(disassembler->symbolizer, *offset, &start, &end))
            return error_new("nothing in %s says where the function starts",
                             disassembler->binary->path);
        if (end > done)
            TRY(disassemble(disassembler, max_u64(start, done), end));
        done = max_u64(done, end);
    }
    return NULL;
}

static struct error *open_module(struct disassembler *disassembler, module_id module)
{
    const struct analysis_context *context = disassembler->profile->context;
    const text_vector *directories = &context->options->symbol_directories;
    SCOPED(error)
    struct error *error = module_open(context->catalog, module, directories, &disassembler->binary);
    if (error)
        return error_new("cannot disassemble: %s; name a folder that has it with --symbols",
                         error->message);
    disassembler->search.directories = directories;
    disassembler->symbolizer = symbolizer_create(disassembler->binary, &disassembler->search);
    return NULL;
}

static struct error *choose_function(const struct cpu_profile *profile, function_id *function)
{
    struct listing_choice choice;
    TRY(listing_choose(profile, is_native, &choice));
    *function = choice.listable;
    const struct function *costliest =
        function_table_get(profile->context->functions, choice.costliest);
    if (!step_kind_is_source(costliest->kind))
        return *function ? NULL : listing_lacks(profile, "machine code in a file");
    const char *language = step_styles[costliest->kind].title;
    if (!*function)
        return error_new("%s is %s, of which sonde has no machine code to disassemble; --table "
                         "source shows its lines",
                         costliest->label, language);
    quality_note(profile->context->quality,
                 "%s costs more, but it is %s, of which sonde has no machine code. --table source "
                 "shows its lines.",
                 costliest->label, language);
    return NULL;
}

static struct error *prepare_disassembly(void *state)
{
    struct cpu_profile *profile = state;
    const struct catalog *catalog = profile->context->catalog;
    TRY(choose_function(profile, &profile->disassembly.function));
    SCOPED(memory) uint32_t *found = listing_find_frames(profile, profile->disassembly.function);
    SCOPED(vector) u64_vector offsets = {0};
    module_id module = 0;
    for (frame_id id = 1; id < catalog->frames.count; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        if (found[id] && frame->kind == FRAME_NATIVE && (!module || frame->module == module)) {
            module = frame->module;
            vector_push(&offsets, frame->offset);
        }
    }
    SCOPED(disassembler) struct disassembler disassembler = {.profile = profile};
    TRY(open_module(&disassembler, module));
    TRY(disassemble_around(&disassembler, &offsets));

    SCOPED(memory)
    struct frame_place *places = NEW_ARRAY(struct frame_place, catalog->frames.count);
    for (frame_id id = 1; id < catalog->frames.count; id++) {
        const struct frame *frame = catalog_frame(catalog, id);
        uint64_t address;
        uint64_t start;
        uint64_t end;
        if (frame->kind != FRAME_NATIVE || frame->module != module ||
            !binary_address_of(disassembler.binary, frame->offset, &address) ||
            !symbolizer_function_range(disassembler.symbolizer, frame->offset, &start, &end))
            continue;
        size_t rank = vector_rank(&disassembler.addresses, address);
        if (rank && disassembler.addresses.items[rank - 1] >= start)
            places[id] = (struct frame_place){(uint32_t)rank, true};
    }
    listing_add_costs(profile, places, &profile->disassembly);
    return NULL;
}

static void fill_disassembly(void *state, struct table_sink *sink)
{
    const struct cpu_profile *profile = state;
    listing_emit(profile, &profile->disassembly, sink);
}

const struct table_maker cpu_disassembly_table = {
    {"disassembly", "Disassembly",
     (const struct column[]){{"function", COLUMN_TEXT, COLUMN_KEY | COLUMN_HEADING},
                             {"address", COLUMN_TEXT, COLUMN_KEY},
                             {"line", COLUMN_ID},
                             {"instruction", COLUMN_TEXT, COLUMN_LABEL},
                             LISTING_COST_COLUMNS},
     TABLE_ON_REQUEST | TABLE_LISTING},
    fill_disassembly,
    prepare_disassembly,
    .refuses = FILTER_DURATIONS,
};
