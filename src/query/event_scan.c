#include "query/event_scan.h"

#include "base/text.h"

// Beyond those that scans hold. One may take 7 MiB.
enum {
    SPARE_CHUNKS = 4
};

struct cached_chunk {
    const struct chunk *chunk;
    size_t holders;
    struct decoded_events decoded;
};

void event_store_init(struct event_store *store, struct database *database, event_kinds kinds,
                      const char *foreign_name)
{
    *store = (struct event_store){database, kinds, foreign_name};
    SCOPED(map) struct map places = {0};
    VECTOR_EACH(chunk, recording_chunks(database->recording)) {
        if (chunk->type != CHUNK_EVENTS)
            continue;
        union map_value *place = map_put(&places, (uint32_t)chunk->stream);
        if (!place->number) {
            vector_push(&store->streams, (struct stream_chunks){chunk->stream});
            place->number = store->streams.count;
        }
        vector_push(&store->streams.items[place->number - 1].chunks, chunk);
    }
    vector_sort(&store->streams, compare_leading_u64);
}

void event_store_cleanup(struct event_store *store)
{
    VECTOR_EACH(stream, &store->streams)
        vector_free(&stream->chunks);
    vector_free(&store->streams);
    VECTOR_EACH(cached, &store->cache) {
        decoded_events_cleanup(&(*cached)->decoded);
        free(*cached);
    }
    vector_free(&store->cache);
}

static void decode(struct event_store *store, struct cached_chunk *cached)
{
    struct database *database = store->database;
    recording_decode(database->recording, cached->chunk, store->kinds, &cached->decoded);
    late_names_update(&database->names);
    struct event *events = cached->decoded.events.items;
    struct event_batch all = {events, cached->decoded.events.count};
    probe_frames_hide(&database->probe_frames, all);
    struct event_batch kept = filter_apply(&database->filter, all);
    size_t count = 0;
    for (size_t i = 0; i < kept.count; i++) {
        if (!store->foreign_name || text_equals(kept.items[i].schema->name, store->foreign_name))
            events[count++] = kept.items[i];
    }
    cached->decoded.events.count = count;
}

static struct cached_chunk *hold_chunk(struct event_store *store, const struct chunk *chunk)
{
    struct cached_chunk **cache = store->cache.items;
    size_t count = store->cache.count;
    size_t found = count;
    size_t oldest_spare = count;
    size_t spares = 0;
    for (size_t i = count; i--;) {
        found = cache[i]->chunk == chunk ? i : found;
        oldest_spare = cache[i]->holders ? oldest_spare : i;
        spares += !cache[i]->holders;
    }
    size_t taken = found < count                                   ? found
                   : spares >= SPARE_CHUNKS + store->streams.count ? oldest_spare
                                                                   : count;
    struct cached_chunk *cached = taken < count ? cache[taken] : NEW(struct cached_chunk);
    if (taken < count)
        memmove(cache + taken, cache + taken + 1, (--store->cache.count - taken) * sizeof(void *));
    vector_push(&store->cache, cached);
    if (found == count) {
        cached->chunk = chunk;
        decode(store, cached);
    }
    cached->holders++;
    return cached;
}

static void release_chunk(struct stream_place *place)
{
    if (place->held)
        place->held->holders--;
    place->held = NULL;
}

// Moves on until the place is at an event, or at its end.
static void settle(struct event_scan *scan, size_t stream)
{
    struct stream_place *place = &scan->places.items[stream];
    const struct stream_chunks *list = &scan->store->streams.items[stream];
    while (!place->held || place->next_event == place->held->decoded.events.count) {
        release_chunk(place);
        if (place->next_chunk == list->chunks.count ||
            list->chunks.items[place->next_chunk]->begin_ns > scan->end_ns)
            return;
        place->held = hold_chunk(scan->store, list->chunks.items[place->next_chunk++]);
        place->next_event =
            scan->begin_ns ? vector_rank(&place->held->decoded.events, scan->begin_ns - 1) : 0;
    }
}

static void choose_earliest(struct event_scan *scan)
{
    scan->event = NULL;
    VECTOR_EACH(place, &scan->places) {
        if (!place->held)
            continue;
        const struct event *event = &place->held->decoded.events.items[place->next_event];
        if (event->time_ns > scan->end_ns ||
            (scan->event && event->time_ns >= scan->event->time_ns))
            continue;
        const struct chunk *first = recording_chunks(scan->store->database->recording)->items;
        scan->event = event;
        scan->stream = (size_t)(place - scan->places.items);
        scan->place = (uint64_t)(place->held->chunk - first) * MAX_CHUNK_EVENTS + place->next_event;
    }
}

static size_t first_chunk_reaching(const struct stream_chunks *list, uint64_t time_ns)
{
    size_t low = 0;
    for (size_t high = list->chunks.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (list->chunks.items[middle]->end_ns < time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void event_scan_start(struct event_scan *scan, uint64_t begin_ns, uint64_t end_ns)
{
    scan->begin_ns = begin_ns;
    scan->end_ns = end_ns;
    vector_extend(&scan->places, scan->store->streams.count);
    for (size_t stream = 0; stream < scan->places.count; stream++) {
        release_chunk(&scan->places.items[stream]);
        scan->places.items[stream].next_chunk =
            first_chunk_reaching(&scan->store->streams.items[stream], begin_ns);
        settle(scan, stream);
    }
    choose_earliest(scan);
}

void event_scan_next(struct event_scan *scan)
{
    scan->places.items[scan->stream].next_event++;
    settle(scan, scan->stream);
    choose_earliest(scan);
}

void event_scan_cleanup(struct event_scan *scan)
{
    VECTOR_EACH(place, &scan->places)
        release_chunk(place);
    vector_free(&scan->places);
}
