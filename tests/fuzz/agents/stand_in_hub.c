#include "stand_in_hub.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    PROCESS_COUNT = 2,
    THREAD_COUNT = 3,
    TAG_COUNT = 16, // more than any agent has
    MAX_STEPS = 64,
    MAX_RING_WORDS = 16384,
};

struct played_process {
    struct agent_process process; // its pid is 0 until it joins
    struct agent_thread threads[THREAD_COUNT];
};

struct hub {
    const struct hub_client *client;
    void *context;
    struct journal *journal;
    const struct fuzzed_source *fuzzed;
    struct writer *writer;
    uint32_t stream;
    struct tracker *tracker;
    struct played_process processes[PROCESS_COUNT];
    uint64_t join_count;
    uint64_t time_ns; // a stamp is a nanosecond
};

static struct hub hub_in_use;

// Starts idle.c the first time.
static uint32_t idle_pid(void)
{
    static pid_t pid;
    if (pid)
        return (uint32_t)pid;
    int input[2], output[2];
    char greeting;
    posix_spawn_file_actions_t actions;
    if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC) ||
        posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, input[0], 0) ||
        posix_spawn_file_actions_adddup2(&actions, output[1], 1) ||
        posix_spawn(&pid, IDLE_PROGRAM, &actions, NULL, (char *[]){"idle", NULL}, environ) ||
        read(output[0], &greeting, 1) != 1)
        require(error_new("cannot run %s", IDLE_PROGRAM));
    posix_spawn_file_actions_destroy(&actions);
    return (uint32_t)pid;
}

// What follows it cannot be touched.
static void *map_zeros(size_t bytes)
{
    void *memory = mmap(NULL, bytes + WIRE_ALIGNMENT, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, bytes, PROT_READ | PROT_WRITE))
        require(error_from_errno("mmap"));
    return memory;
}

// The second process is gone already: no pid is that high.
static void join(struct hub *hub, struct played_process *played)
{
    size_t mailbox_bytes = hub->fuzzed->mailbox_bytes;
    uint32_t pid = played == hub->processes ? idle_pid() : 1 << 23;
    played->process = (struct agent_process){.pid = pid,
                                             .control = map_zeros(WIRE_CONTROL_BYTES),
                                             .mailbox = map_zeros(mailbox_bytes),
                                             .mailbox_bytes = mailbox_bytes};
    tracker_adopt_anew(hub->tracker, pid, hub->time_ns);
    require(hub->client->join(hub->context, &played->process, hub->time_ns));
    hub->join_count++;
    if (hub->fuzzed->fill_mailbox)
        hub->fuzzed->fill_mailbox(played->process.mailbox);
}

static struct agent_thread *open_thread(struct hub *hub, struct played_process *played,
                                        uint32_t number)
{
    struct agent_thread *thread = &played->threads[number];
    uint32_t pid = played->process.pid;
    if (!thread->tid) {
        uint32_t tid = pid + (number << 24);
        *thread = (struct agent_thread){.process = &played->process, .tid = tid};
        tracker_greet(hub->tracker, pid, tid, "played", hub->time_ns);
        uint64_t head = hub->fuzzed->greeting;
        if (head && number != THREAD_COUNT - 1)
            hub->client->record(
                hub->context, thread,
                &(struct agent_record){hub->time_ns, wire_tag(head), wire_value(head)});
    }
    return thread;
}

static void close_thread(struct hub *hub, struct agent_thread *thread)
{
    if (thread->tid)
        hub->client->thread_gone(hub->context, thread, hub->time_ns);
    thread->tid = 0;
}

static void leave(struct hub *hub, struct played_process *played, enum agent_end end)
{
    struct agent_process *process = &played->process;
    if (!process->pid)
        return;
    for (size_t i = 0; i < THREAD_COUNT; i++)
        close_thread(hub, &played->threads[i]);
    if (hub->client->leave)
        hub->client->leave(hub->context, process, end, hub->time_ns);
    if (end != AGENT_DETACHED)
        tracker_exit_process(hub->tracker, process->pid, hub->time_ns);
    munmap(process->control, WIRE_CONTROL_BYTES + WIRE_ALIGNMENT);
    munmap(process->mailbox, process->mailbox_bytes + WIRE_ALIGNMENT);
    process->pid = 0;
}

// One byte gives a number of the kinds that matter: small, in the code, or at an edge.
static uint64_t read_word(struct cursor *in)
{
    uint8_t choice = cursor_u8(in);
    uint64_t low = choice % 32;
    switch (choice / 32) {
    case 3:
        return IDLE_CODE_ADDRESS + 4 * low;
    case 4:
        return BIT(2 * low + 1) - cursor_u8(in) % 2;
    case 5:
        return ~low;
    case 6: // fields, as the heap's records pack them
        return low % 16 | (low / 16) << 8 | (cursor_u8(in) % UINT64_C(8)) << 16 |
               (cursor_u8(in) % UINT64_C(4)) << 28;
    case 7:
        return cursor_u64(in);
    case 2:
        return low;
    case 1:
        return 4 * low;
    default:
        return low % 4;
    }
}

// A few records, some of which may then come many times over, as they do from a loop.
static void read_ring(const struct record_shape *shapes, struct cursor *in, uint64_t *stamp,
                      u64_vector *ring)
{
    for (int left = 1 + cursor_u8(in) % 8; left--;) {
        uint8_t choice = cursor_u8(in);
        struct record_shape shape = shapes[choice % 16];
        if (choice >= 208 || !shape.tag)
            shape =
                (struct record_shape){WIRE_FIRST_FREE_TAG + choice % TAG_COUNT, cursor_u8(in) % 5};
        size_t count = choice == 255 ? cursor_u16(in) & WIRE_MAX_PAYLOAD_WORDS : shape.words;
        vector_push(ring, wire_head(shape.tag, count, read_word(in)));
        vector_push(ring, *stamp += BIT(cursor_u8(in) % 24));
        for (size_t i = 0; i < count; i++)
            vector_push(ring, i < 16 ? read_word(in) : IDLE_CODE_ADDRESS + i % 64);
    }
    uint8_t choice = cursor_u8(in);
    size_t turn_words = ring->count;
    size_t words = min_u64(turn_words << (choice < 192 ? 0 : choice % 11), MAX_RING_WORDS);
    while (ring->count < words) {
        uint64_t word = ring->items[ring->count - turn_words];
        vector_push(ring, word);
    }
    if (choice % 16 == 15)
        ring->count--;
}

// The ring, and each record's words, have a block of their own, so that a read past them shows.
static void deliver(struct hub *hub, struct agent_thread *thread, struct cursor *in)
{
    SCOPED(vector) u64_vector ring = {0};
    uint64_t last_stamp = hub->time_ns;
    read_ring(hub->fuzzed->shapes, in, &last_stamp, &ring);
    struct stamp_clock clock = {.previous = {hub->time_ns, hub->time_ns},
                                .latest = {last_stamp + 1, last_stamp + 1},
                                .recent_ns = 1};
    SCOPED(memory) uint64_t *start = memory_copy(ring.items, ring.count * sizeof *start);
    const uint64_t *at = start, *end = start + ring.count;
    while (end - at >= (ptrdiff_t)(WIRE_RECORD_WORDS + (at < end ? wire_payload_words(*at) : 0))) {
        size_t count = wire_payload_words(*at);
        SCOPED(memory) uint64_t *whole = memory_copy(at, (WIRE_RECORD_WORDS + count) * sizeof *at);
        hub->time_ns = max_u64(hub->time_ns, stamp_clock_ns(&clock, at[1]));
        hub->client->record(hub->context, thread,
                            &(struct agent_record){hub->time_ns, wire_tag(*at), wire_value(*at),
                                                   whole + WIRE_RECORD_WORDS, count});
        at += WIRE_RECORD_WORDS + count;
        struct agent_run run = {at, end, clock.latest.stamp, hub->time_ns, &clock};
        if (hub->client->run)
            hub->client->run(hub->context, thread, &run);
        assert(run.at >= at && run.at <= end && run.time_ns >= hub->time_ns);
        at = run.at;
        hub->time_ns = run.time_ns;
    }
}

static void write_mailbox(const struct fuzzed_source *fuzzed, struct agent_process *process,
                          struct cursor *in)
{
    uint8_t choice = cursor_u8(in);
    size_t offset = fuzzed->mailbox_places[choice % 8] + choice / 8 % 4 * sizeof(uint64_t);
    uint64_t word = read_word(in);
    offset = min_u64(offset, process->mailbox_bytes - sizeof word);
    memcpy((char *)process->mailbox + offset, &word, sizeof word);
}

struct play {
    struct draft_recording draft;
    struct journal journal;
    struct namer *namer;
    struct source *source;
};

static void flush(struct play *play)
{
    play->source->settle(play->source);
    journal_flush(&play->journal, play->draft.output);
    writer_flush(play->draft.writer);
    namer_submit(play->namer, writer_epoch(play->draft.writer));
}

static void take_step(struct play *play, struct hub *hub, struct cursor *in)
{
    uint8_t choice = cursor_u8(in);
    unsigned action = choice % 16;
    if (action <= 2) {
        require(play->source->drain(play->source));
        if (action >= 1)
            flush(play);
        if (action == 2) {
            writer_start_epoch(play->draft.writer);
            play->source->checkpoint(play->source);
        }
        return;
    }
    struct played_process *played = &hub->processes[choice >= 224];
    if (!played->process.pid)
        join(hub, played);
    struct agent_thread *thread = open_thread(hub, played, choice < 128 ? 0 : choice / 16 % 3);
    if (action == 3 && hub->client->gap)
        hub->client->gap(hub->context, thread, hub->time_ns);
    else if (action == 4)
        close_thread(hub, thread);
    else if (action == 5)
        leave(hub, played, (enum agent_end)(cursor_u8(in) % 3));
    else if (action <= 7)
        write_mailbox(hub->fuzzed, &played->process, in);
    else
        deliver(hub, thread, in);
}

static void ignore_note(const char *note)
{
}

static void check_recording(const struct analysis *view, const struct buffer *bytes)
{
    SCOPED(recording) struct recording *recording = NULL;
    require(recording_from_bytes(bytes->items, bytes->count, &recording));
    SCOPED(memory)
    char *text =
        report_to_text(recording, &(struct report_request){.analysis = view}, plain_json_sink);
    if (!strstr(text, "\"cut_short\":false"))
        require(error_new("the recording is not whole: %s", text));
}

void stand_in_hub_play(const struct fuzzed_source *fuzzed, struct capture_settings *settings,
                       struct cursor script)
{
    static char *const command[] = {IDLE_PROGRAM, NULL};
    static const text_vector no_directories;
    settings->scope = SCOPE_LAUNCHED;
    settings->command = command;
    struct play play = {.journal.warn = ignore_note};
    draft_recording_begin(&play.draft, (struct file_settings){0});
    if (settings->keep_slow_ns)
        writer_keep_slow(play.draft.writer, settings->keep_slow_ns);
    require(namer_create(play.draft.output, &no_directories, &play.namer));
    require(fuzzed->type->open(settings, &play.journal, &play.source));
    hub_in_use.fuzzed = fuzzed;
    info_set(&play.journal.facts, "sources", fuzzed->type->name);
    require(play.source->start(play.source, play.draft.writer, play.namer));

    for (int steps = 0; cursor_left(&script) && steps < MAX_STEPS; steps++)
        take_step(&play, &hub_in_use, &script);

    error_discard(play.source->stop(play.source));
    flush(&play);
    if (settings->keep_slow_ns)
        slow_filter_finish(writer_slow_filter(play.draft.writer), &play.journal.facts);
    namer_close(play.namer);
    while (!namer_wait(play.namer, SECONDS(1)))
        continue;
    play.source->destroy(play.source);
    namer_destroy(play.namer);
    journal_cleanup(&play.journal);
    SCOPED(buffer) struct buffer bytes = draft_recording_end(&play.draft);
    check_recording(fuzzed->view, &bytes);
}

// The rest is what hub.h declares.

struct error *hub_open(const struct hub_client *client, void *context, struct source *source,
                       const struct capture_settings *settings, struct journal *journal,
                       struct hub **result)
{
    hub_in_use = (struct hub){client, context, journal};
    *result = &hub_in_use;
    return NULL;
}

void hub_destroy(struct hub *hub)
{
    tracker_destroy(hub->tracker);
    *hub = (struct hub){0};
}

void hub_start(struct hub *hub, struct writer *writer, struct namer *namer)
{
    hub->writer = writer;
    hub->stream = writer_add_stream(writer);
    hub->tracker = tracker_create(writer, hub->stream, namer, hub->journal);
    hub->time_ns = clock_now_ns();
}

void hub_drain(struct hub *hub)
{
    hub->time_ns += MILLISECONDS(8);
    writer_advance(hub->writer, hub->stream, hub->time_ns);
}

void hub_settle(struct hub *hub)
{
    tracker_tidy(hub->tracker, hub->time_ns);
}

void hub_checkpoint(struct hub *hub)
{
    tracker_checkpoint(hub->tracker, hub->time_ns);
    for (size_t i = 0; i < (size_t)PROCESS_COUNT * THREAD_COUNT; i++)
        hub->processes[i / THREAD_COUNT].threads[i % THREAD_COUNT].id = 0;
}

void hub_stop(struct hub *hub)
{
    for (size_t i = 0; i < PROCESS_COUNT; i++)
        leave(hub, &hub->processes[i], AGENT_DETACHED);
}

struct task *hub_task(struct hub *hub, const struct agent_thread *thread)
{
    return tracker_task(hub->tracker, thread->process->pid, thread->tid, hub->time_ns);
}

uint32_t hub_stream(const struct hub *hub)
{
    return hub->stream;
}

struct tracker *hub_tracker(const struct hub *hub)
{
    return hub->tracker;
}

uint64_t hub_time_ns(const struct hub *hub)
{
    return hub->time_ns;
}

double hub_stamp_ns(const struct hub *hub)
{
    return 1;
}

uint64_t hub_join_count(const struct hub *hub)
{
    return hub->join_count;
}

void hub_adopt(struct hub *hub, pid_t pid)
{
}

void hub_hurry(struct hub *hub)
{
}

void hub_excuse(struct hub *hub, uint32_t pid)
{
}
