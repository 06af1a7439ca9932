#include "remote/remote_writer.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "remote/puller.h"
#include "store/forwarder.h"
#include "symbols/kernel_file.h"
#include "symbols/namer.h"

struct remote_writer {
    const struct remote_writer_settings *settings;
    struct link *link;
    struct output *output;
    struct namer *namer;
    struct puller puller;
    struct queue *jobs; // of messages
    atomic_size_t jobs_left;
    pthread_t thread;
    bool is_running;
    bool is_published;
    atomic_bool is_ending; // the worker has finished
    atomic_bool told_of_failure;

    // The thread's own.
    struct map binaries; // by the number of their offer; NULL where one is not to be had
    struct message kernel_offer;
    bool is_finished;
};

// Takes `error`.
static void reply(struct remote_writer *writer, struct error *error, uint64_t size,
                  const char *path)
{
    SCOPED(buffer) struct buffer bytes = {0};
    message_add_text(&bytes, error ? error->message : "");
    buffer_varint(&bytes, size);
    message_add_text(&bytes, path);
    link_send(writer->link, MESSAGE_REPLY, &bytes);
    error_destroy(error);
}

static bool decode_chunk(const struct message *message, struct chunk *chunk, struct buffer *raw)
{
    struct cursor in = message_cursor(message);
    uint64_t *head[] = {&chunk->type,     &chunk->flags,  &chunk->epoch,  &chunk->stream,
                        &chunk->begin_ns, &chunk->end_ns, &chunk->schemas};
    for (size_t i = 0; i < COUNT_OF(head); i++)
        *head[i] = cursor_varint(&in);
    return chunk->type != CHUNK_INDEX && chunk->type != CHUNK_NAMES && chunk->epoch < UINT32_MAX &&
           message_unpack(&in, MAX_CHUNK_BYTES, raw);
}

static void name_frames(struct remote_writer *writer, const struct message *message)
{
    struct chunk chunk = {0};
    SCOPED(buffer) struct buffer raw = {0};
    if (!decode_chunk(message, &chunk, &raw))
        return;
    for (struct cursor in = cursor_over(raw.items, raw.count); cursor_left(&in);) {
        frame_id frame = (frame_id)cursor_varint(&in);
        uint32_t flags = (uint32_t)cursor_varint(&in);
        struct binary *binary = map_pointer(&writer->binaries, cursor_varint(&in) & INT64_MAX);
        uint64_t offset = cursor_varint(&in);
        const char *name = cursor_string(&in);
        const char *file = cursor_string(&in);
        uint32_t line = (uint32_t)cursor_varint(&in);
        if (binary)
            namer_add_native(writer->namer, frame, binary, offset);
        else if (*name)
            namer_add_named(
                writer->namer, frame,
                (struct location_text){.symbol = name, .file = file, .line = line, .flags = flags});
    }
    namer_submit(writer->namer, (uint32_t)chunk.epoch);
}

static void take_offer(struct remote_writer *writer, struct message *message)
{
    struct offer offer;
    if (!offer_decode(message, &offer) || map_find(&writer->binaries, offer.number))
        return;
    if (!text_equals(offer.path, OFFERED_KERNEL)) {
        map_put(&writer->binaries, offer.number)->pointer =
            puller_get_binary(&writer->puller, &offer);
        return;
    }
    // The target names its kernel's frames, so this can wait until it disturbs nothing.
    struct message earlier = writer->kernel_offer;
    writer->kernel_offer = *message;
    *message = earlier;
}

static void on_copied(void *context, const char *path, struct error *error)
{
    struct remote_writer *writer = context;
    writer->puller.hurried = writer->is_ending;
    reply(writer, error, 0, path ?: "");
}

// Waits for the names, and writes what there is to say of them. `note` may be NULL.
static void conclude(struct remote_writer *writer, const char *note)
{
    SCOPED(info) struct info facts = {0};
    struct offer offer;
    if (offer_decode(&writer->kernel_offer, &offer) && puller_get_kernel(&writer->puller, &offer))
        info_set(&facts, INFO_KERNEL_FILE, offer.identity);
    info_set_number(&facts, "remote.pulled_bytes", writer->puller.pulled_bytes);
    if (note)
        info_set(&facts, INFO_NOTE, note);
    namer_close(writer->namer);
    while (!namer_wait(writer->namer, SECONDS(60)))
        continue;
    string_list *notes = &writer->puller.search.notes;
    VECTOR_EACH(each, namer_notes(writer->namer))
        string_list_add_once(notes, string_copy(*each));
    VECTOR_EACH(each, notes) {
        writer->settings->warn(*each);
        info_set(&facts, INFO_NOTE, *each);
    }
    output_append_info(writer->output, &facts);
    writer->is_finished = true;
}

static void finish(struct remote_writer *writer)
{
    conclude(writer, NULL);
    uint64_t file_bytes = 0;
    struct error *error = output_finish(writer->output, &file_bytes);
    if (!error && writer->settings->finished)
        writer->settings->finished(writer->settings->context);
    reply(writer, error, file_bytes, "");
}

static void *run_jobs(void *argument)
{
    struct remote_writer *writer = argument;
    for (struct message *job; (job = queue_pop(writer->jobs)); writer->jobs_left--) {
        if (job->type == MESSAGE_CHUNK)
            name_frames(writer, job);
        else if (job->type == MESSAGE_OFFER)
            take_offer(writer, job);
        else if (job->type == MESSAGE_COPY)
            namer_then_save(writer->namer, (struct save_point){on_copied, writer, true});
        else
            finish(writer);
        message_cleanup(job);
        free(job);
    }
    return NULL;
}

struct error *remote_writer_create(const struct remote_writer_settings *settings, struct link *link,
                                   struct remote_writer **result)
{
    SCOPED(remote_writer) struct remote_writer *writer = NEW(struct remote_writer);
    writer->settings = settings;
    writer->link = link;
    writer->jobs = queue_create(SIZE_MAX);
    writer->puller = (struct puller){
        link, queue_create(SIZE_MAX), {settings->symbol_directories}, settings->inform};
    TRY(output_open(&settings->file, &writer->output));
    TRY(namer_create(writer->output, settings->symbol_directories, &writer->namer));
    TRY(thread_start(&writer->thread, "sonde-remote", run_jobs, writer));
    writer->is_running = true;
    *result = MOVE(writer);
    return NULL;
}

static void stop(struct remote_writer *writer)
{
    writer->puller.hurried = true;
    queue_close(writer->puller.arrived);
    queue_close(writer->jobs);
    if (writer->is_running)
        pthread_join(writer->thread, NULL);
    writer->is_running = false;
}

bool remote_writer_close(struct remote_writer *writer, const char *note)
{
    stop(writer);
    if (!writer->is_finished)
        conclude(writer, note);
    return writer->is_published;
}

void remote_writer_destroy(struct remote_writer *writer)
{
    stop(writer);
    namer_cleanup(&writer->namer);
    output_cleanup(&writer->output);
    for (struct message *unwanted; (unwanted = queue_try_pop(writer->puller.arrived));
         free(unwanted))
        message_cleanup(unwanted);
    queue_destroy(writer->puller.arrived);
    queue_destroy(writer->jobs);
    MAP_EACH(entry, &writer->binaries) {
        if (entry->value.pointer)
            binary_destroy(entry->value.pointer);
    }
    map_cleanup(&writer->binaries);
    message_cleanup(&writer->kernel_offer);
    string_list_cleanup(&writer->puller.search.notes);
    free(writer);
}

static void hand_over(struct queue *queue, struct message *message)
{
    queue_push(queue, memory_copy(message, sizeof *message), 0);
    message->bytes = (struct buffer){0};
}

bool remote_writer_take(struct remote_writer *writer, struct message *message)
{
    struct chunk chunk = {0};
    SCOPED(buffer) struct buffer raw = {0};
    if (message->type == MESSAGE_FILE_DATA) {
        hand_over(writer->puller.arrived, message);
        return true;
    }
    if (writer->is_ending ||
        (message->type == MESSAGE_CHUNK && !decode_chunk(message, &chunk, &raw)))
        return false;
    if (message->type == MESSAGE_PUBLISH) {
        writer->is_published = true;
        output_publish(writer->output);
    } else if (message->type == MESSAGE_CHUNK && chunk.type != CHUNK_NAME_REQUESTS) {
        output_append(writer->output, chunk, &raw);
    } else {
        writer->is_ending = message->type == MESSAGE_FINISH;
        if (message->type == MESSAGE_FINISH || message->type == MESSAGE_COPY)
            writer->puller.hurried = true;
        writer->jobs_left++;
        hand_over(writer->jobs, message);
    }
    return true;
}

void remote_writer_check(struct remote_writer *writer)
{
    struct error *error = writer->told_of_failure ? NULL : output_check(writer->output);
    if (error) {
        writer->told_of_failure = true;
        reply(writer, error, 0, "");
    }
}

void remote_writer_give_up(struct remote_writer *writer)
{
    if (!writer->is_ending)
        return;
    writer->puller.cancelled = true;
    namer_cancel_downloads(writer->namer);
}

bool remote_writer_is_idle(const struct remote_writer *writer)
{
    return !writer->jobs_left;
}
