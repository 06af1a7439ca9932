#include "capture/heap/agent_feed.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/huge_memory.h"
#include "capture/agents/python_agents.h"
#include "capture/heap/allocator.h"
#include "capture/heap/process_stacks.h"
#include "capture/heap/python_feed.h"

#define CODE_SEARCH_INTERVAL_NS MILLISECONDS(20)

// Stacks are looked up by a hash of 64 bits, which spares a lookup for each frame. Among a million
// stacks, two have the same hash once in thirty million recordings.
struct known_stack {
    uint64_t hash;
    stack_id stack;
};

enum {
    KNOWN_STACK_BITS = 17,
    LOOK_AHEAD_RECORDS = 12,
    PREFETCH_WORDS = 128,
};
#define KNOWN_STACKS_BYTES (sizeof(struct known_stack) << KNOWN_STACK_BITS)

struct fed_process {
    struct holdings *holdings;
    uint64_t era; // random; changes when its code does
    uint64_t next_code_search_ns;
    struct heap_filter *filter; // NULL unless sampling
    struct process_stacks stacks;
};

struct fed_frame {
    uint64_t address;
    uint64_t hash; // of the stack down to here
};

struct fed_thread {
    struct allocating_thread allocating;
    struct fed_process *process;
    size_t place; // in the feed's list
    bool is_greeted;
    bool moved_file;
    u32_vector numbered_stacks; // 0 where there is none
    // The last stack that it spelled out, outermost first.
    VECTOR(struct fed_frame) frames;
    uint64_t root_hash;
    bool is_cut;
    struct spelled_stack spelled; // where its process numbers the stacks
    struct buffer code_pieces;
};

static const char *const function_names[HEAP_FUNCTION_COUNT] = {
    "malloc",
    "calloc",
    "realloc",
    "aligned_alloc",
    "operator new",
    "operator new[]",
    "mmap",
    "mmap",
    "mremap",
    "PyMem_Malloc",
    "PyMem_Calloc",
    "PyMem_Realloc",
    "PyObject_Malloc",
    "PyObject_Calloc",
    "PyObject_Realloc",
};

static struct error *join(void *context, struct agent_process *process, uint64_t time_ns)
{
    struct agent_feed *feed = context;
    uint64_t interval_bytes = feed->live->settings->interval_bytes;
    if (process->mailbox_bytes != sizeof(struct heap_filter))
        return error_new("its agent is of another version of sonde; restart it");
    process->control->settings[HEAP_SETTING_VERSION] = HEAP_WIRE_VERSION;
    process->control->settings[HEAP_SETTING_INTERVAL_BYTES] = interval_bytes;
    process->control->settings[HEAP_SETTING_PRECISE_TIMES] =
        feed->live->settings->has_precise_times;
    feed->known_stacks = feed->known_stacks ?: huge_memory_zeroed(KNOWN_STACKS_BYTES);
    struct fed_process *fed = process->state = NEW(struct fed_process);
    fed->holdings = live_blocks_open(feed->live, process->pid, hub_tracker(feed->hub));
    fed->era = hash_u64(++feed->last_era);
    map_put(&feed->processes, (uintptr_t)fed)->pointer = fed;
    fed->filter = interval_bytes ? process->mailbox : NULL;
    if (process->parent_pid) // what is said of its parent holds for it too
        return NULL;
    allocator_check_process(feed->allocators, process->pid);
    const struct process *listed =
        map_pointer(tracker_processes(hub_tracker(feed->hub)), process->pid);
    if (listed)
        bypass_check(&feed->bypasses, feed->allocators, &listed->space);
    const struct task *first = tracker_find(hub_tracker(feed->hub), process->pid);
    if (first)
        python_feed_offer(hub_tracker(feed->hub), process, first, time_ns);
    return NULL;
}

static void leave(void *context, struct agent_process *process, enum agent_end end,
                  uint64_t time_ns)
{
    static const enum heap_fate fates[] = {[AGENT_EXITED] = HEAP_LEFT,
                                           [AGENT_EXECED] = HEAP_DROPPED,
                                           [AGENT_DETACHED] = HEAP_RESTATED};
    struct agent_feed *feed = context;
    struct fed_process *fed = process->state;
    // The rest of its family goes on using the filter.
    const struct block_table *blocks = &fed->holdings->blocks;
    for (size_t i = 0; fed->filter && i < blocks->capacity; i++) {
        uint64_t address = blocks->slots[i].address;
        if (address && fed->filter->counts[heap_filter_index(address)])
            fed->filter->counts[heap_filter_index(address)]--;
    }
    live_blocks_set_time(feed->live, time_ns);
    live_blocks_close(feed->live, fed->holdings, fates[end]);
    map_remove(&feed->processes, (uintptr_t)fed);
    vector_free(&fed->stacks.numbered);
    map_cleanup(&fed->stacks.inner_frames);
    free(fed);
}

static void thread_gone(void *context, struct agent_thread *thread, uint64_t time_ns)
{
    struct agent_feed *feed = context;
    struct fed_thread *fed = MOVE(thread->state);
    if (!fed)
        return;
    live_blocks_settle(feed->live, fed->process->holdings, &fed->allocating, false);
    feed->threads.items[fed->place] = feed->threads.items[--feed->threads.count];
    feed->threads.items[fed->place]->place = fed->place;
    vector_free(&fed->numbered_stacks);
    vector_free(&fed->frames);
    spelled_stack_cleanup(&fed->spelled);
    vector_free(&fed->code_pieces);
    free(fed);
}

__attribute__((noinline)) static struct fed_thread *add_thread(struct agent_feed *feed,
                                                               struct agent_thread *thread)
{
    struct fed_thread *fed = thread->state = NEW(struct fed_thread);
    fed->process = thread->process->state;
    fed->place = feed->threads.count;
    vector_push(&feed->threads, fed);
    return fed;
}

// Generated code is not announced, so it is looked for when an address is in nothing known.
static void search_for_code(struct agent_feed *feed, struct fed_process *process, struct task *task,
                            uint64_t address)
{
    struct tracker *tracker = hub_tracker(feed->hub);
    uint64_t time_ns = hub_time_ns(feed->hub);
    if (!address_space_find(&task->process->space, address) &&
        time_ns >= process->next_code_search_ns) {
        tracker_read_range(tracker, task, address, address + 1, time_ns);
        if (!address_space_find(&task->process->space, address))
            process->next_code_search_ns = time_ns + CODE_SEARCH_INTERVAL_NS;
    }
}

static frame_id frame_at(struct agent_feed *feed, struct agent_thread *thread, uint64_t address)
{
    struct task *task = hub_task(feed->hub, thread);
    search_for_code(feed, thread->process->state, task, address);
    return live_code_frame(tracker_code(hub_tracker(feed->hub)), task, address,
                           hub_time_ns(feed->hub));
}

static frame_id function_frame(struct agent_feed *feed, uint64_t function)
{
    struct catalog *catalog = writer_catalog(feed->live->writer);
    frame_id *frame = &feed->function_frames[function];
    if (!*frame) {
        string_id name = catalog_intern_string(catalog, function_names[function]);
        *frame = catalog_intern_frame(catalog, (struct frame){.kind = FRAME_NAMED, .name = name});
    }
    return *frame;
}

static inline struct known_stack *place_of(struct agent_feed *feed, uint64_t hash)
{
    return &feed->known_stacks[hash >> (64 - KNOWN_STACK_BITS)];
}

// Interns the thread's frames and, after them, the function that allocates.
__attribute__((noinline)) static stack_id learn_stack(struct agent_feed *feed,
                                                      struct agent_thread *thread)
{
    const struct fed_thread *fed = thread->state;
    const struct fed_frame *frames = fed->frames.items;
    struct catalog *catalog = writer_catalog(feed->live->writer);
    size_t depth = fed->frames.count;
    while (depth && place_of(feed, frames[depth - 1].hash)->hash != frames[depth - 1].hash)
        depth--;
    stack_id stack = depth ? place_of(feed, frames[depth - 1].hash)->stack : 0;
    if (!depth && fed->is_cut)
        stack = catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_CUT));
    // What is at an address of generated code depends on the time.
    for (bool is_lasting = true; depth <= fed->frames.count; depth++) {
        frame_id frame = depth < fed->frames.count ? frame_at(feed, thread, frames[depth].address)
                                                   : function_frame(feed, frames[depth].address);
        stack = catalog_intern_stack(catalog, stack, frame);
        uint32_t kind = catalog_frame(catalog, frame)->kind;
        is_lasting &= kind == FRAME_NATIVE || kind == FRAME_NAMED;
        if (is_lasting)
            *place_of(feed, frames[depth].hash) = (struct known_stack){frames[depth].hash, stack};
    }
    return stack;
}

static inline uint64_t add_frame(struct fed_frame *frame, uint64_t caller_hash, uint64_t address)
{
    unsigned __int128 product =
        (unsigned __int128)(caller_hash ^ address) * UINT64_C(0x9e3779b97f4a7c15);
    *frame = (struct fed_frame){address, (uint64_t)product ^ (uint64_t)(product >> 64)};
    return frame->hash;
}

__attribute__((noinline)) static stack_id
read_frames(struct agent_feed *feed, struct agent_thread *thread, const struct agent_record *record)
{
    struct fed_thread *fed = thread->state;
    struct heap_origin origin = heap_origin_unpack(record->value);
    size_t fresh = record->count - 2;
    // A stack can refer to more than is known only after damage.
    bool is_sound = origin.shared <= fed->frames.count && origin.shared + fresh > 0 &&
                    origin.shared + fresh <= HEAP_MAX_FRAMES;
    size_t shared = is_sound ? origin.shared : 0;
    fed->is_cut = origin.ending != STACK_WHOLE || !is_sound;
    fed->frames.count = shared;
    vector_reserve(&fed->frames, fresh + 1);
    struct fed_frame *frames = fed->frames.items;

    uint64_t hash = fed->is_cut ? ~fed->process->era : fed->process->era;
    size_t depth = hash == fed->root_hash ? shared : 0;
    fed->root_hash = hash;
    hash = depth ? frames[depth - 1].hash : hash;
    for (; UNLIKELY(depth < shared); depth++)
        hash = add_frame(&frames[depth], hash, frames[depth].address);
    for (const uint64_t *word = record->words + record->count; word-- > record->words + 2;)
        hash = add_frame(&frames[depth++], hash, *word);
    fed->frames.count = depth;
    hash = add_frame(&frames[depth], hash, origin.function % HEAP_FUNCTION_COUNT);
    const struct known_stack *known = place_of(feed, hash);
    stack_id stack = known->hash == hash ? known->stack : learn_stack(feed, thread);
    if (origin.number) {
        vector_extend(&fed->numbered_stacks, origin.number + 1);
        fed->numbered_stacks.items[origin.number] = stack;
    }
    return stack;
}

// `value` is from heap_process_origin(). Without a `caller`, the stack is cut.
__attribute__((noinline)) static stack_id add_function(struct agent_feed *feed, stack_id caller,
                                                       uint64_t value)
{
    struct catalog *catalog = writer_catalog(feed->live->writer);
    return catalog_intern_stack(
        catalog,
        caller ?: catalog_intern_stack(catalog, 0, catalog_intern_marker(catalog, FRAME_NAME_CUT)),
        function_frame(feed, heap_origin_unpack(value).function % HEAP_FUNCTION_COUNT));
}

static stack_id weave_stack(struct agent_feed *feed, struct agent_thread *thread,
                            const struct agent_record *end)
{
    struct fed_thread *fed = thread->state;
    struct task *task = hub_task(feed->hub, thread);
    struct given_walk walk;
    struct stack_capture capture = {.time_ns = end->time_ns, .given = &walk};
    spelled_stack_decode(&fed->spelled, &walk, &capture.reading);
    for (size_t i = 0; end->words[2] && i < walk.count; i++)
        search_for_code(feed, fed->process, task, walk.addresses[i]);
    stack_id stack = python_feed_stack(hub_tracker(feed->hub), task, &capture);
    spelled_stack_learn(&fed->spelled, &fed->process->stacks, writer_catalog(feed->live->writer),
                        &task->process->space, stack);
    return stack;
}

static void learn_process_stack(struct agent_feed *feed, struct agent_thread *thread,
                                const struct agent_record *end)
{
    struct fed_thread *fed = thread->state;
    struct process_stacks *stacks = &fed->process->stacks;
    stack_id stack = 0;
    if (spelled_stack_end(&fed->spelled, end))
        stack = spelled_stack_extend(&fed->spelled, stacks, writer_catalog(feed->live->writer))
                    ?: weave_stack(feed, thread, end);
    process_stacks_put(stacks, heap_process_number(end->value),
                       add_function(feed, stack, end->value));
}

static inline stack_id read_stack(struct agent_feed *feed, struct agent_thread *thread,
                                  const struct agent_record *record)
{
    const struct fed_thread *fed = thread->state;
    if (record->value & HEAP_NUMBERED_BY_PROCESS)
        return process_stacks_get(&fed->process->stacks, heap_process_number(record->value))
                   ?: add_function(feed, 0, record->value);
    const u32_vector *stacks = &fed->numbered_stacks;
    struct heap_origin origin = heap_origin_unpack(record->value);
    bool is_known = record->count == 2 && !origin.shared && origin.number < stacks->count;
    return (LIKELY(is_known) ? stacks->items[origin.number] : 0)
               ?: read_frames(feed, thread, record);
}

static uint64_t end_of_pages(const uint64_t *words)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    return words[0] + (words[1] + page_bytes - 1) / page_bytes * page_bytes;
}

__attribute__((noinline)) static void
take_rare(struct agent_feed *feed, struct agent_thread *thread, const struct agent_record *record)
{
    struct fed_thread *fed = thread->state;
    struct holdings *holdings = fed->process->holdings;
    const uint64_t *words = record->words;
    if (record->tag == HEAP_GREETING) {
        fed->is_greeted = record->value == HEAP_WIRE_VERSION;
        if (!fed->is_greeted)
            journal_note(feed->live->journal,
                         "--heap does not cover pid %u: its agent is of another version of sonde; "
                         "restart it.",
                         holdings->pid);
    } else if (!fed->is_greeted) {
        return; // it was meant for an earlier recorder
    } else if (record->tag == HEAP_STACK_PART) {
        spelled_stack_add_part(&fed->spelled, record);
    } else if (record->tag == HEAP_STACK_END) {
        learn_process_stack(feed, thread, record);
    } else if (record->tag == HEAP_SETTLED) {
        fed->moved_file =
            fed->allocating.moving_regions.count && fed->allocating.moving_regions.items->is_file;
        live_blocks_settle(feed->live, holdings, &fed->allocating, record->value);
    } else if (record->tag == HEAP_BYPASSED) {
        journal_note(feed->live->journal,
                     "%s loads libraries with RTLD_DEEPBIND or dlmopen, and their own calls of the "
                     "allocator are not seen. " BYPASS_ADVICE,
                     hub_task(feed->hub, thread)->comm);
    } else if (record->tag == HEAP_RECYCLES) {
        python_feed_note_recycling(feed->live->journal, hub_task(feed->hub, thread));
    } else if (record->tag == HEAP_EXITING || record->tag == HEAP_SHUTDOWN) {
        live_blocks_measure(feed->live, holdings);
        holdings->is_shutting_down |= record->tag == HEAP_SHUTDOWN;
    } else if (record->tag == HEAP_MAPPED && record->count >= 2) {
        struct heap_origin origin = heap_origin_unpack(record->value);
        bool is_file =
            origin.function == HEAP_MREMAP ? fed->moved_file : origin.function == HEAP_MMAP_FILE;
        live_blocks_map(feed->live, holdings,
                        (struct region){words[0], end_of_pages(words),
                                        read_stack(feed, thread, record),
                                        hub_thread_id(feed->hub, thread), is_file});
    } else if (record->tag == HEAP_UNMAPPING && record->count >= 2) {
        live_blocks_unmap(feed->live, holdings,
                          record->value & HEAP_TENTATIVE ? &fed->allocating : NULL, words[0],
                          end_of_pages(words));
    } else if (record->tag == HEAP_CODE && record->count >= 2) {
        struct task *task = hub_task(feed->hub, thread);
        tracker_read_range(hub_tracker(feed->hub), task, words[0], words[1], record->time_ns);
        bypass_check(&feed->bypasses, feed->allocators, &task->process->space);
        fed->process->era = hash_u64(++feed->last_era);
        map_cleanup(&fed->process->stacks.inner_frames);
        python_feed_take_library(hub_tracker(feed->hub), thread->process, task, record);
        hub_hurry(feed->hub);
    } else {
        python_agent_take(&fed->code_pieces, hub_tracker(feed->hub), hub_task(feed->hub, thread),
                          record);
    }
}

__attribute__((always_inline)) static inline void take(void *context, struct agent_thread *thread,
                                                       const struct agent_record *record)
{
    struct agent_feed *feed = context;
    struct fed_thread *fed = thread->state ?: add_thread(feed, thread);
    struct fed_process *process = fed->process;
    live_blocks_set_time(feed->live, record->time_ns);
    if (record->tag == HEAP_ALLOCATED && LIKELY(record->count >= 2 && fed->is_greeted)) {
        struct block_owner owner = {read_stack(feed, thread, record),
                                    hub_thread_id(feed->hub, thread)};
        live_blocks_allocate(feed->live, process->holdings, &fed->allocating, record->words[0],
                             record->words[1], owner);
    } else if (record->tag == HEAP_FREEING && LIKELY(record->count && fed->is_greeted)) {
        uint64_t address = record->words[0];
        bool is_tentative = record->value & HEAP_TENTATIVE;
        bool was_known = live_blocks_free(feed->live, process->holdings, &fed->allocating,
                                          hub_thread_id(feed->hub, thread), address,
                                          record->value & HEAP_NONE_BETWEEN, is_tentative);
        if (process->filter && was_known && !(record->value & (HEAP_TENTATIVE | HEAP_UNCOUNTED)))
            process->filter->counts[heap_filter_index(address)]--;
    } else {
        if (process->filter && record->tag == HEAP_SETTLED && record->value &&
            fed->allocating.moving.address)
            process->filter->counts[heap_filter_index(fed->allocating.moving.address)]--;
        take_rare(feed, thread, record);
    }
}

static void take_one(void *context, struct agent_thread *thread, const struct agent_record *record)
{
    take(context, thread, record);
}

// Looks some records ahead, so that each block's slot is in the cache by the time it is wanted.
static void take_run(void *context, struct agent_thread *thread, struct agent_run *run)
{
    const struct fed_process *process = thread->process->state;
    const struct block_table *blocks = &process->holdings->blocks;
    const uint64_t *at = run->at;
    const uint64_t *ahead = at;
    struct agent_record record = {run->time_ns};
    for (uint64_t last_stamp = 0; run->end - at >= WIRE_RECORD_WORDS;
         at = record.words + record.count) {
        for (int steps = at == run->at ? LOOK_AHEAD_RECORDS : 1;
             steps-- && run->end - ahead > WIRE_RECORD_WORDS;) {
            block_table_prefetch(blocks, ahead[WIRE_RECORD_WORDS]);
            ahead += min_u64(WIRE_RECORD_WORDS + wire_payload_words(*ahead),
                             (uint64_t)(run->end - ahead));
        }
        __builtin_prefetch(at + PREFETCH_WORDS);
        uint64_t head = *(const volatile uint64_t *)at;
        uint64_t stamp = at[1];
        record = (struct agent_record){record.time_ns, wire_tag(head), wire_value(head),
                                       at + WIRE_RECORD_WORDS, wire_payload_words(head)};
        if (record.tag < WIRE_FIRST_FREE_TAG || stamp >= run->until_stamp ||
            record.count > (size_t)(run->end - record.words))
            break;
        if (stamp != last_stamp)
            record.time_ns = max_u64(record.time_ns, stamp_clock_ns(run->clock, stamp));
        last_stamp = stamp;
        take(context, thread, &record);
    }
    run->at = at;
    run->time_ns = record.time_ns;
}

static void gap(void *context, struct agent_thread *thread, uint64_t time_ns)
{
    struct agent_feed *feed = context;
    struct fed_thread *fed = thread->state ?: add_thread(feed, thread);
    fed->is_greeted = true; // the greeting may be what was lost
    live_blocks_settle(feed->live, fed->process->holdings, &fed->allocating, true);
}

static void miss(void *context, uint32_t pid)
{
    struct agent_feed *feed = context;
    allocator_note_no_agent(feed->allocators, pid);
}

const struct hub_client agent_feed_client = {
    .kind = HEAP_AGENT_KIND,
    .variable = HEAP_AGENT_VARIABLE,
    .preloads = true,
    .loss = LOSS_HEAP,
    .join = join,
    .record = take_one,
    .run = take_run,
    .gap = gap,
    .thread_gone = thread_gone,
    .leave = leave,
    .miss = miss,
};

void agent_feed_checkpoint(struct agent_feed *feed, struct id_translator *translator)
{
    memset(feed->known_stacks, 0, KNOWN_STACKS_BYTES);
    memset(feed->function_frames, 0, sizeof feed->function_frames);
    VECTOR_EACH(each, &feed->threads) {
        struct fed_thread *thread = *each;
        const struct holdings *holdings = thread->process->holdings;
        live_blocks_translate_thread(feed->live, translator, holdings, &thread->allocating);
        spelled_stack_forget_ids(&thread->spelled);
        VECTOR_EACH(stack, &thread->numbered_stacks)
            id_translator_move(translator, holdings->tracker, stack, &(thread_id){0});
    }
    MAP_EACH(entry, &feed->processes) {
        struct fed_process *process = entry->value.pointer;
        map_cleanup(&process->stacks.inner_frames);
        VECTOR_EACH(known, &process->stacks.numbered)
            id_translator_move(translator, process->holdings->tracker, &known->stack,
                               &(thread_id){0});
    }
}

void agent_feed_cleanup(struct agent_feed *feed)
{
    vector_free(&feed->threads);
    map_cleanup(&feed->processes);
    bypass_watch_cleanup(&feed->bypasses);
    huge_memory_free(feed->known_stacks, KNOWN_STACKS_BYTES);
}
