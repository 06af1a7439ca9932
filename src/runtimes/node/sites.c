#include "runtimes/node/sites.h"

#include "base/clock.h"
#include "runtimes/node/heaps.h"

enum {
    MAX_SITES = 1 << 18,
    MAX_WATCHED_HEAPS = 1024,
};

// For how long after a site was last known it is taken to be the same, once its process has ended.
#define AFTERLIFE_NS MILLISECONDS(250)

struct watched_heap {
    uint64_t address;
    v8_phase phase;
    uint64_t since_ns; // it was in that phase from then...
    uint64_t until_ns; // ...to then, when it was last looked at
    bool has_changed;  // since the first look
    struct v8_scripts scripts;
    struct v8_memo memo; // of this phase
};

// The code was at its site for at least this time.
struct tenure {
    struct v8_code code;
    uint64_t since_ns;
    uint64_t until_ns;
    v8_phase phase;   // the last in which it was known to be alive, if any
    v8_value closure; // of the last frame that it named
};

struct site {
    struct watched_heap *heap;
    uint64_t read_ns;
    v8_value tried_closure; // in that read
    struct tenure latest;   // what that read found, if anything
    struct tenure earlier;  // what it last held before that
};

struct query {
    const struct v8_frame_words *words;
    uint64_t address; // of the instruction, or the bytecode's object
    bool is_bytecode;
    int64_t offset;
    uint64_t time_ns;
    enum v8_address_use use;
    bool is_now;
};

void v8_sites_cleanup(struct v8_sites *sites)
{
    MAP_EACH(entry, &sites->sites)
        free(entry->value.pointer);
    MAP_EACH(entry, &sites->heaps) {
        struct watched_heap *heap = entry->value.pointer;
        v8_memo_cleanup(&heap->memo);
        v8_scripts_cleanup(&heap->scripts);
        free(heap);
    }
    map_cleanup(&sites->sites);
    map_cleanup(&sites->heaps);
    map_cleanup(&sites->latest_heaps);
}

// A new worker often gets the addresses of one that has ended, so everything is kept by thread.
static uint64_t key_of(const struct v8_sites *sites, uint64_t address, int64_t offset)
{
    uint64_t rest = key_pair((uint32_t)sites->objects->memory->tid, (uint32_t)offset);
    return hash_u64(hash_u64(address) + rest) >> 1;
}

static void look_at_heap(const struct v8_sites *sites, struct watched_heap *heap)
{
    uint64_t before_ns = clock_now_ns();
    v8_phase phase = v8_heap_phase(sites->objects, heap->address);
    if (phase != heap->phase || !v8_phase_is_steady(phase)) {
        v8_memo_cleanup(&heap->memo);
        heap->has_changed = heap->until_ns != 0;
        heap->phase = phase;
        heap->since_ns = phase ? clock_now_ns() : 0;
    }
    heap->until_ns = before_ns;
}

static void catch_up(const struct v8_sites *sites, struct watched_heap *heap, uint64_t time_ns)
{
    if (heap->until_ns < time_ns)
        look_at_heap(sites, heap);
}

// NULL if the address is in none.
static struct watched_heap *heap_at(struct v8_sites *sites, const struct query *query)
{
    union map_value *latest = map_put(&sites->latest_heaps, (uint32_t)sites->objects->memory->tid);
    struct watched_heap *heap = latest->pointer;
    if (heap)
        catch_up(sites, heap, query->time_ns);
    if (heap && map_find(&heap->memo.pages, query->address / V8_PAGE_BYTES))
        return heap;
    uint64_t found = v8_heap_at(sites->objects, query->address);
    if (!found)
        return NULL;
    union map_value *slot = map_put(&sites->heaps, key_of(sites, found, 0));
    if (!slot->pointer) {
        heap = slot->pointer = NEW(struct watched_heap);
        heap->address = found;
        heap->phase = V8_UNKNOWN_PHASE;
    }
    heap = latest->pointer = slot->pointer;
    catch_up(sites, heap, query->time_ns);
    map_put(&heap->memo.pages, query->address / V8_PAGE_BYTES)->number = 1;
    return heap;
}

// Whether what the query is about is sure to be alive still.
static bool is_alive(const struct watched_heap *heap, const struct query *query)
{
    return query->use != V8_MAY_CALL_THERE && v8_phase_is_steady(heap->phase) &&
           (query->is_now || heap->since_ns <= query->time_ns);
}

static bool covers(const struct tenure *tenure, uint64_t time_ns)
{
    return tenure->code.tier && tenure->since_ns <= time_ns && time_ns <= tenure->until_ns;
}

static bool is_same_code(const struct v8_code *left, const struct v8_code *right)
{
    return left->tier == right->tier && left->token == right->token &&
           left->script_id == right->script_id;
}

// Finds nothing if a collection starts or ends during each of two tries.
static struct tenure read_tenure(struct v8_sites *sites, struct watched_heap *heap,
                                 const struct query *query)
{
    if (v8_memo_is_full(&heap->memo) || v8_scripts_are_many(&heap->scripts))
        v8_memo_cleanup(&heap->memo);
    if (v8_scripts_are_many(&heap->scripts))
        v8_scripts_cleanup(&heap->scripts);
    for (int tries = 0; tries < 2; tries++) {
        v8_phase phase = heap->phase;
        bool alive = is_alive(heap, query);
        SCOPED(v8_memo) struct v8_memo scratch = {0};
        struct v8_code_reader reader = {sites->objects, alive ? &heap->memo : &scratch,
                                        &heap->scripts, sites->tokens};
        uint64_t started_ns = clock_now_ns();
        struct v8_code code =
            query->is_bytecode
                ? v8_code_of_bytecode(&reader, query->words, query->offset)
                : v8_code_at(&reader, query->words, query->address, query->use == V8_RUNS_THERE);
        look_at_heap(sites, heap);
        if (heap->phase == phase && alive)
            return (struct tenure){code, min_u64(heap->since_ns, query->time_ns), heap->until_ns,
                                   phase};
        if (heap->phase == phase)
            return (struct tenure){code, heap->until_ns, started_ns, V8_UNKNOWN_PHASE};
    }
    return (struct tenure){.phase = V8_UNKNOWN_PHASE};
}

static void read_site(struct v8_sites *sites, struct site *site, const struct query *query)
{
    site->read_ns = clock_now_ns();
    site->tried_closure = query->words->closure;
    struct watched_heap *heap = heap_at(sites, query);
    struct tenure found =
        heap ? read_tenure(sites, heap, query) : (struct tenure){.phase = V8_UNKNOWN_PHASE};
    site->heap = heap ?: site->heap;

    const struct tenure *last = site->latest.code.tier ? &site->latest : &site->earlier;
    if (found.code.tier && is_same_code(&found.code, &last->code)) {
        found.since_ns = min_u64(found.since_ns, last->since_ns);
        found.closure = last->closure;
        found.phase = found.phase == V8_UNKNOWN_PHASE ? last->phase : found.phase;
        if (last == &site->earlier)
            site->earlier = (struct tenure){0};
    } else {
        site->earlier = *last;
    }
    site->latest = found;
}

// What was there before the sample has gone since. If it had gone before the sample, whatever
// followed it would have to be gone too, which takes a second collection.
static bool has_just_gone(const struct site *site, const struct query *query)
{
    const struct tenure *earlier = &site->earlier;
    v8_phase phase = site->heap->phase;
    return earlier->code.tier && earlier->closure == query->words->closure &&
           earlier->since_ns <= query->time_ns &&
           (phase == V8_UNKNOWN_PHASE
                ? query->time_ns < earlier->until_ns + AFTERLIFE_NS
                : earlier->phase != V8_UNKNOWN_PHASE && phase - earlier->phase <= 2);
}

static struct tenure *choose_in_doubt(const struct v8_sites *sites, struct site *site,
                                      const struct query *query)
{
    const struct v8_code *code = &site->latest.code;
    if (!code->tier)
        return has_just_gone(site, query) ? &site->earlier : NULL;
    // Before the first look, nothing says how old a script is.
    bool may_be_newer = site->heap->has_changed && code->script_known_ns > query->time_ns;
    return !may_be_newer && !site->earlier.code.tier &&
                   v8_frame_leads_to(sites->objects, query->words, code->function)
               ? &site->latest
               : NULL;
}

static bool is_worth_reading(const struct site *site, const struct query *query)
{
    if (site->read_ns < query->time_ns)
        return true;
    return site->latest.code.tier ? is_alive(site->heap, query)
                                  : site->tried_closure != query->words->closure;
}

static struct v8_code find(struct v8_sites *sites, struct query query)
{
    if (sites->sites.count > MAX_SITES || sites->heaps.count > MAX_WATCHED_HEAPS)
        v8_sites_cleanup(sites);
    query.is_now = !query.time_ns;
    query.time_ns = query.time_ns ?: clock_now_ns();
    union map_value *slot = map_put(&sites->sites, key_of(sites, query.address, query.offset));
    struct site *site = slot->pointer = slot->pointer ?: NEW(struct site);
    struct tenure *chosen = &site->latest;

    struct watched_heap *heap = site->heap;
    if (heap && chosen->until_ns < query.time_ns) {
        catch_up(sites, heap, query.time_ns);
        if (heap->phase == chosen->phase && v8_phase_is_steady(heap->phase))
            chosen->until_ns = heap->until_ns;
    }
    if (!covers(chosen, query.time_ns) && !covers(&site->earlier, query.time_ns) &&
        is_worth_reading(site, &query))
        read_site(sites, site, &query);

    if (covers(&site->earlier, query.time_ns))
        chosen = &site->earlier;
    else if (!covers(chosen, query.time_ns))
        chosen = site->heap ? choose_in_doubt(sites, site, &query) : NULL;
    if (!chosen)
        return (struct v8_code){0};
    chosen->closure = query.words->closure;
    return chosen->code;
}

struct v8_code v8_sites_find_code(struct v8_sites *sites, const struct v8_frame_words *words,
                                  uint64_t address, enum v8_address_use use, uint64_t time_ns)
{
    return find(sites,
                (struct query){.words = words, .address = address, .use = use, .time_ns = time_ns});
}

struct v8_code v8_sites_find_bytecode(struct v8_sites *sites, const struct v8_frame_words *words,
                                      int64_t offset, uint64_t time_ns)
{
    return find(sites, (struct query){words, words->bytecode, true, offset, time_ns});
}
