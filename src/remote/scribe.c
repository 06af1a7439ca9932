#include "remote/scribe.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "remote/puller.h"
#include "store/forwarder.h"
#include "symbols/kernel_file.h"
#include "symbols/namer.h"

struct scribe {
    const struct scribe_settings *settings;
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
static void reply(struct scribe *scribe, struct error *error, uint64_t size, const char *path)
{
    SCOPED(buffer) struct buffer bytes = {0};
    message_add_text(&bytes, error ? error->message : "");
    buffer_varint(&bytes, size);
    message_add_text(&bytes, path);
    link_send(scribe->link, MESSAGE_REPLY, &bytes);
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

static void name_frames(struct scribe *scribe, const struct message *message)
{
    struct chunk chunk = {0};
    SCOPED(buffer) struct buffer raw = {0};
    if (!decode_chunk(message, &chunk, &raw))
        return;
    for (struct cursor in = cursor_over(raw.items, raw.count); cursor_left(&in);) {
        frame_id frame = (frame_id)cursor_varint(&in);
        uint32_t flags = (uint32_t)cursor_varint(&in);
        struct binary *binary = map_pointer(&scribe->binaries, cursor_varint(&in) & INT64_MAX);
        uint64_t offset = cursor_varint(&in);
        const char *name = cursor_string(&in);
        if (binary)
            namer_add_native(scribe->namer, frame, binary, offset);
        else if (*name)
            namer_add_named(scribe->namer, frame, name, flags);
    }
    namer_submit(scribe->namer, (uint32_t)chunk.epoch);
}

static void take_offer(struct scribe *scribe, struct message *message)
{
    struct offer offer;
    if (!offer_decode(message, &offer) || map_find(&scribe->binaries, offer.number))
        return;
    if (!text_equals(offer.path, OFFERED_KERNEL)) {
        map_put(&scribe->binaries, offer.number)->pointer =
            puller_get_binary(&scribe->puller, &offer);
        return;
    }
    // The target names its kernel's frames, so this can wait until it disturbs nothing.
    struct message earlier = scribe->kernel_offer;
    scribe->kernel_offer = *message;
    *message = earlier;
}

static void on_copied(void *context, const char *path, struct error *error)
{
    struct scribe *scribe = context;
    scribe->puller.hurried = scribe->is_ending;
    reply(scribe, error, 0, path);
}

static void save_copy(struct scribe *scribe)
{
    const char *path = scribe->settings->file.path;
    const char *suffix = text_ends_with(path, ".sonde") ? ".sonde" : "";
    for (unsigned number = 1;; number++) {
        SCOPED(memory)
        char *copy =
            string_format("%.*s.%u%s", (int)(strlen(path) - strlen(suffix)), path, number, suffix);
        if (access(copy, F_OK) < 0) {
            namer_then_copy(scribe->namer, copy, on_copied, scribe);
            return;
        }
    }
}

// Waits for the names, and writes what there is to say of them. `note` may be NULL.
static void conclude(struct scribe *scribe, const char *note)
{
    SCOPED(info) struct info facts = {0};
    struct offer offer;
    if (offer_decode(&scribe->kernel_offer, &offer) && puller_get_kernel(&scribe->puller, &offer))
        info_set(&facts, INFO_KERNEL_FILE, offer.identity);
    info_set_number(&facts, "remote.pulled_bytes", scribe->puller.pulled_bytes);
    if (note)
        info_set(&facts, INFO_NOTE, note);
    namer_close(scribe->namer);
    while (!namer_wait(scribe->namer, SECONDS(60)))
        continue;
    string_list *notes = &scribe->puller.search.notes;
    VECTOR_EACH(each, namer_notes(scribe->namer))
        string_list_add_once(notes, string_copy(*each));
    VECTOR_EACH(each, notes) {
        scribe->settings->warn(*each);
        info_set(&facts, INFO_NOTE, *each);
    }
    output_append_info(scribe->output, &facts);
    scribe->is_finished = true;
}

static void finish(struct scribe *scribe)
{
    conclude(scribe, NULL);
    uint64_t file_bytes = 0;
    struct error *error = output_finish(scribe->output, &file_bytes);
    if (!error && scribe->settings->finished)
        scribe->settings->finished(scribe->settings->context);
    reply(scribe, error, file_bytes, "");
}

static void *run_jobs(void *argument)
{
    struct scribe *scribe = argument;
    for (struct message *job; (job = queue_pop(scribe->jobs)); scribe->jobs_left--) {
        if (job->type == MESSAGE_CHUNK)
            name_frames(scribe, job);
        else if (job->type == MESSAGE_OFFER)
            take_offer(scribe, job);
        else if (job->type == MESSAGE_COPY)
            save_copy(scribe);
        else
            finish(scribe);
        message_cleanup(job);
        free(job);
    }
    return NULL;
}

struct error *scribe_create(const struct scribe_settings *settings, struct link *link,
                            struct scribe **result)
{
    SCOPED(scribe) struct scribe *scribe = NEW(struct scribe);
    scribe->settings = settings;
    scribe->link = link;
    scribe->jobs = queue_create(SIZE_MAX);
    scribe->puller = (struct puller){
        link, queue_create(SIZE_MAX), {settings->symbol_directories}, settings->inform};
    TRY(output_open(&settings->file, &scribe->output));
    TRY(namer_create(scribe->output, settings->symbol_directories, &scribe->namer));
    TRY(thread_start(&scribe->thread, "sonde-scribe", run_jobs, scribe));
    scribe->is_running = true;
    *result = MOVE(scribe);
    return NULL;
}

static void stop(struct scribe *scribe)
{
    scribe->puller.hurried = true;
    queue_close(scribe->puller.arrived);
    queue_close(scribe->jobs);
    if (scribe->is_running)
        pthread_join(scribe->thread, NULL);
    scribe->is_running = false;
}

bool scribe_close(struct scribe *scribe, const char *note)
{
    stop(scribe);
    if (!scribe->is_finished)
        conclude(scribe, note);
    return scribe->is_published;
}

void scribe_destroy(struct scribe *scribe)
{
    stop(scribe);
    namer_cleanup(&scribe->namer);
    output_cleanup(&scribe->output);
    for (struct message *unwanted; (unwanted = queue_try_pop(scribe->puller.arrived));
         free(unwanted))
        message_cleanup(unwanted);
    queue_destroy(scribe->puller.arrived);
    queue_destroy(scribe->jobs);
    MAP_EACH(entry, &scribe->binaries) {
        if (entry->value.pointer)
            binary_destroy(entry->value.pointer);
    }
    map_cleanup(&scribe->binaries);
    message_cleanup(&scribe->kernel_offer);
    string_list_cleanup(&scribe->puller.search.notes);
    free(scribe);
}

static void hand_over(struct queue *queue, struct message *message)
{
    queue_push(queue, memory_copy(message, sizeof *message), 0);
    message->bytes = (struct buffer){0};
}

bool scribe_take(struct scribe *scribe, struct message *message)
{
    struct chunk chunk = {0};
    SCOPED(buffer) struct buffer raw = {0};
    if (message->type == MESSAGE_FILE_DATA) {
        hand_over(scribe->puller.arrived, message);
        return true;
    }
    if (scribe->is_ending ||
        (message->type == MESSAGE_CHUNK && !decode_chunk(message, &chunk, &raw)))
        return false;
    if (message->type == MESSAGE_PUBLISH) {
        scribe->is_published = true;
        output_publish(scribe->output);
    } else if (message->type == MESSAGE_CHUNK && chunk.type != CHUNK_NAME_REQUESTS) {
        output_append(scribe->output, chunk, &raw);
    } else {
        scribe->is_ending = message->type == MESSAGE_FINISH;
        if (message->type == MESSAGE_FINISH || message->type == MESSAGE_COPY)
            scribe->puller.hurried = true;
        scribe->jobs_left++;
        hand_over(scribe->jobs, message);
    }
    return true;
}

void scribe_check(struct scribe *scribe)
{
    struct error *error = scribe->told_of_failure ? NULL : output_check(scribe->output);
    if (error) {
        scribe->told_of_failure = true;
        reply(scribe, error, 0, "");
    }
}

void scribe_give_up(struct scribe *scribe)
{
    if (!scribe->is_ending)
        return;
    scribe->puller.cancelled = true;
    namer_cancel_downloads(scribe->namer);
}

bool scribe_is_idle(const struct scribe *scribe)
{
    return !scribe->jobs_left;
}
