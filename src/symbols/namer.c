#include "symbols/namer.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/queue.h"
#include "store/forwarder.h"
#include "store/names.h"
#include "symbols/kernel_lookup.h"
#include "symbols/kernel_symbols.h"
#include "symbols/naming_notes.h"
#include "symbols/symbol_table.h"
#include "symbols/symbolizer.h"

// Debug information takes a lot of memory, so only the most recently used is kept.
enum {
    MAX_OPEN_BINARIES = 64
};

struct request {
    frame_id frame;
    uint32_t flags;
    uint64_t offset;
    struct binary *binary; // NULL for the kernel, and with a name
    char *name;
    char *file;
    uint32_t line;
    bool wants_only_symbol;
};

struct batch {
    uint32_t epoch;
    VECTOR(struct request) requests;
    struct save_point point; // see namer_then_save()
};

struct open_binary {
    struct binary *binary;
    struct symbolizer *symbolizer;
    uint64_t last_use;
};

struct namer {
    struct batch *pending;
    struct queue *batches;
    pthread_t thread;
    bool running;
    atomic_bool cancelled;

    // The thread's own.
    struct output *output;
    struct forwarder *forwarder; // if not NULL, another machine names what is in binaries
    struct buffer forwarded;
    struct name_writer writer;
    struct debug_search search;
    struct open_binary open[MAX_OPEN_BINARIES];
    uint64_t use_count;
    struct kernel_symbols kernel;
    int kernel_program;
    bool kernel_loaded;
};

static void batch_destroy(struct batch *batch)
{
    VECTOR_EACH(request, &batch->requests) {
        binary_cleanup(&request->binary);
        free(request->name);
        free(request->file);
    }
    vector_free(&batch->requests);
    free(batch);
}

static struct symbolizer *symbolizer_for(struct namer *namer, struct binary *binary)
{
    struct open_binary *slot = &namer->open[0];
    for (size_t i = 0; i < MAX_OPEN_BINARIES && slot->binary != binary; i++) {
        if (namer->open[i].binary == binary || namer->open[i].last_use < slot->last_use)
            slot = &namer->open[i];
    }
    if (slot->binary != binary) {
        symbolizer_cleanup(&slot->symbolizer);
        slot->binary = binary;
        slot->symbolizer = symbolizer_create(binary, &namer->search);
    }
    slot->last_use = ++namer->use_count;
    return slot->symbolizer;
}

static void flush_forwarded(struct namer *namer, uint32_t epoch)
{
    if (namer->forwarded.count)
        output_append(namer->output, (struct chunk){.type = CHUNK_NAME_REQUESTS, .epoch = epoch},
                      &namer->forwarded);
}

static void forward_text(struct namer *namer, const char *text)
{
    buffer_append(&namer->forwarded, text, strnlen(text, MAX_TEXT_BYTES));
    vector_push(&namer->forwarded, 0);
}

static void forward(struct namer *namer, const struct batch *batch, const struct request *request,
                    uint64_t binary, const char *name)
{
    buffer_varint(&namer->forwarded, request->frame);
    buffer_varint(&namer->forwarded, request->flags);
    buffer_varint(&namer->forwarded, binary);
    buffer_varint(&namer->forwarded, binary ? request->offset : 0);
    forward_text(namer, name);
    forward_text(namer, request->file ?: "");
    buffer_varint(&namer->forwarded, request->line);
    if (namer->forwarded.count >= MIB(1))
        flush_forwarded(namer, batch->epoch);
}

static void write_names(struct namer *namer, const struct batch *batch,
                        const struct request *request, const struct location_text *names,
                        size_t count)
{
    if (namer->forwarder)
        forward(namer, batch, request, 0, names->symbol);
    else
        name_writer_add(&namer->writer, namer->output, batch->epoch, request->frame, names, count);
}

static const char *kernel_name(struct namer *namer, struct kernel_query *query)
{
    if (!namer->kernel_loaded && kernel_symbols_are_visible()) {
        namer->kernel_program = kernel_lookup_open();
        if (namer->kernel_program < 0)
            kernel_symbols_load(&namer->kernel);
        if (namer->forwarder)
            namer->forwarder->offer_kernel(namer->forwarder);
    }
    namer->kernel_loaded = true;
    if (namer->kernel_program < 0)
        return kernel_symbols_find(&namer->kernel, query->address);
    return kernel_lookup(namer->kernel_program, query) ? query->name : NULL;
}

static void name_without_binary(struct namer *namer, const struct batch *batch,
                                const struct request *request)
{
    struct location_text name = {.symbol = request->name,
                                 .file = request->file,
                                 .line = request->line,
                                 .flags = request->flags};
    struct kernel_query query = {.address = request->offset};
    const char *found = name.symbol ? NULL : kernel_name(namer, &query);
    SCOPED(memory)
    char *source_name = found ? string_copy_part(found, symbol_source_length(found)) : NULL;
    if (source_name)
        name.symbol = source_name;
    if (name.symbol)
        write_names(namer, batch, request, &name, 1);
}

// Names the requests from `first` on that are for the same binary, and returns where they end.
static size_t name_in_binary(struct namer *namer, const struct batch *batch, size_t first)
{
    const struct request *requests = batch->requests.items;
    struct binary *binary = requests[first].binary;
    struct symbolizer *symbolizer = symbolizer_for(namer, binary);
    bool unchanged = binary_is_unchanged(binary);
    if (!unchanged)
        string_list_add_once(&namer->search.notes, naming_note_overwritten(binary->path));
    size_t at = first;
    for (; at < batch->requests.count && requests[at].binary == binary; at++) {
        struct location_text names[MAX_FRAME_LOCATIONS];
        if (unchanged)
            write_names(namer, batch, &requests[at], names,
                        (requests[at].wants_only_symbol
                             ? symbolizer_locate_symbol
                             : symbolizer_locate)(symbolizer, requests[at].offset, names));
    }
    return at;
}

static size_t forward_in_binary(struct namer *namer, const struct batch *batch, size_t first)
{
    const struct request *requests = batch->requests.items;
    uint64_t number = namer->forwarder->offer(namer->forwarder, requests[first].binary);
    size_t at = first;
    for (; at < batch->requests.count && requests[at].binary == requests[first].binary; at++)
        forward(namer, batch, &requests[at], number, "");
    return at;
}

static int compare_requests(const void *left_item, const void *right_item)
{
    const struct request *left = left_item;
    const struct request *right = right_item;
    if (left->binary != right->binary)
        return COMPARE((uintptr_t)left->binary, (uintptr_t)right->binary);
    if (left->frame != right->frame)
        return COMPARE(left->frame, right->frame);
    return COMPARE(left->offset, right->offset);
}

static void *run_batches(void *argument)
{
    struct namer *namer = argument;
    for (struct batch *batch; (batch = queue_pop(namer->batches));) {
        vector_sort(&batch->requests, compare_requests);
        for (size_t at = 0; at < batch->requests.count;) {
            if (batch->requests.items[at].binary)
                at = (namer->forwarder ? forward_in_binary : name_in_binary)(namer, batch, at);
            else
                name_without_binary(namer, batch, &batch->requests.items[at++]);
        }
        flush_forwarded(namer, batch->epoch);
        name_writer_flush(&namer->writer, namer->output);
        if (batch->point.reached)
            output_save(namer->output, batch->point);
        batch_destroy(batch);
    }
    return NULL;
}

struct error *namer_create(struct output *output, const text_vector *debug_directories,
                           struct namer **result)
{
    SCOPED(namer) struct namer *namer = NEW(struct namer);
    namer->pending = NEW(struct batch);
    namer->batches = queue_create(SIZE_MAX);
    namer->output = output;
    namer->forwarder = output_forwarder(output);
    namer->kernel_program = -1;
    namer->search =
        (struct debug_search){.directories = debug_directories, .cancelled = &namer->cancelled};
    TRY(thread_start(&namer->thread, "sonde-name", run_batches, namer));
    namer->running = true;
    *result = MOVE(namer);
    return NULL;
}

void namer_destroy(struct namer *namer)
{
    namer_cancel_downloads(namer);
    namer_close(namer);
    if (namer->running)
        pthread_join(namer->thread, NULL);
    queue_destroy(namer->batches);
    batch_destroy(namer->pending);
    for (size_t i = 0; i < MAX_OPEN_BINARIES; i++)
        symbolizer_cleanup(&namer->open[i].symbolizer);
    kernel_symbols_cleanup(&namer->kernel);
    fd_cleanup(&namer->kernel_program);
    name_writer_cleanup(&namer->writer);
    string_list_cleanup(&namer->search.notes);
    free(namer);
}

void namer_add_native(struct namer *namer, frame_id frame, struct binary *binary,
                      uint64_t file_offset)
{
    vector_push(
        &namer->pending->requests,
        (struct request){.frame = frame, .offset = file_offset, .binary = binary_share(binary)});
}

void namer_add_symbol(struct namer *namer, frame_id frame, struct binary *binary,
                      uint64_t file_offset)
{
    namer_add_native(namer, frame, binary, file_offset);
    namer->pending->requests.items[namer->pending->requests.count - 1].wants_only_symbol = true;
}

void namer_add_kernel(struct namer *namer, frame_id frame, uint64_t address)
{
    vector_push(&namer->pending->requests, (struct request){.frame = frame, .offset = address});
}

void namer_add_named(struct namer *namer, frame_id frame, struct location_text name)
{
    // The offset keeps two names for one frame in the order they came.
    vector_push(&namer->pending->requests,
                (struct request){.frame = frame,
                                 .flags = name.flags,
                                 .offset = namer->pending->requests.count,
                                 .name = string_copy(name.symbol),
                                 .file = name.file ? string_copy(name.file) : NULL,
                                 .line = name.line});
}

void namer_submit(struct namer *namer, uint32_t epoch)
{
    if (!namer->pending->requests.count)
        return;
    namer->pending->epoch = epoch;
    queue_push(namer->batches, namer->pending, 0);
    namer->pending = NEW(struct batch);
}

void namer_then_save(struct namer *namer, struct save_point point)
{
    struct batch *batch = NEW(struct batch);
    batch->point = point;
    queue_push(namer->batches, batch, 0);
}

void namer_close(struct namer *namer)
{
    queue_close(namer->batches);
}

bool namer_wait(struct namer *namer, uint64_t timeout_ns)
{
    struct timespec deadline = timespec_from_ns(clock_read_ns(CLOCK_REALTIME) + timeout_ns);
    if (namer->running && pthread_timedjoin_np(namer->thread, NULL, &deadline) == 0)
        namer->running = false;
    return !namer->running;
}

void namer_cancel_downloads(struct namer *namer)
{
    namer->cancelled = true;
}

const string_list *namer_notes(const struct namer *namer)
{
    return &namer->search.notes;
}
