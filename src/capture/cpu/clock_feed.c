#include "capture/cpu/clock_feed.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/agents/agent_sample.h"
#include "capture/agents/python_agents.h"
#include "capture/cpu/thread_clock.h"

enum {
    MAX_CLOCK_HZ = 10000, // past this, the handler would take much of a thread's time
    SHARE_OF_DESCRIPTORS = 4,
    // Both clocks skip the periods that end in the kernel, so at worst the next sample is as likely
    // to be the source's as the agent's. This many of the source's in a row are then no chance.
    LAPSE_SAMPLES = 16,
    // Records that no agent writes.
    QUEUED_GAP = WIRE_GAP,
    QUEUED_END = WIRE_WRAP,
};

// A thread as the hub has it now.
struct live_thread {
    struct agent_process *process;
    struct signal_clock clock;
};

// A thread as of the time that the source has come to.
struct played_thread {
    struct agent_sample sample;
    uint32_t generation; // of its process
    uint32_t cover;      // how many more of the source's samples are passed over
    uint64_t sampled_ns;
};

// Its words follow.
struct queued_record {
    uint32_t pid;
    uint32_t tid;
    struct agent_record record;
};

struct clock_feed {
    struct source hub_source;
    struct hub *hub;
    struct clock_feed_output output;
    struct tracker *tracker; // the CPU source's
    int wake_fd;
    uint64_t period_ns;
    uint64_t max_clocks;
    struct map live;   // by tid
    struct map played; // by tid
    struct buffer queue;
    size_t played_bytes;
    bool has_stopped;
};

static void enqueue(struct clock_feed *feed, const struct agent_thread *thread,
                    const struct agent_record *record)
{
    struct queued_record queued = {thread->process->pid, thread->tid, *record};
    buffer_append(&feed->queue, &queued, sizeof queued);
    buffer_append(&feed->queue, record->words, record->count * sizeof *record->words);
}

static void close_clock(struct clock_feed *feed, uint32_t tid)
{
    SCOPED(memory) struct live_thread *live = map_pointer(&feed->live, tid);
    if (live)
        fd_cleanup(&live->clock.fd);
    map_remove(&feed->live, tid);
}

// A process has a `state` until it asks for its clocks to stop.
static struct error *join(void *context, struct agent_process *process, uint64_t time_ns)
{
    struct clock_feed *feed = context;
    if (process->mailbox_bytes != sizeof(struct cpu_mailbox))
        return error_new("its agent is of another version of sonde");
    process->control->settings[CPU_SETTING_PERIOD_NS] = feed->period_ns;
    process->control->settings[CPU_SETTING_USES_CLOCKS] = true;
    struct tracker *tracker = hub_tracker(feed->hub);
    const struct task *task = tracker_task(tracker, process->pid, process->pid, time_ns);
    if (!process->has_kin)
        python_agent_offer(cpu_python_offer(process->mailbox), tracker, task, time_ns);
    process->state = feed;
    return NULL;
}

static void open_clock(struct clock_feed *feed, struct agent_thread *thread,
                       const struct agent_record *record)
{
    close_clock(feed, thread->tid);
    if (!thread->process->state || feed->live.count >= feed->max_clocks)
        return;
    struct live_thread live = {
        thread->process,
        thread_clock_open((struct thread_clock_request){thread->tid, feed->period_ns,
                                                        record->words[0], record->words[1]}),
    };
    map_put(&feed->live, thread->tid)->pointer = memory_copy(&live, sizeof live);
}

static void stop_clocks(struct clock_feed *feed, struct agent_process *process, uint64_t time_ns)
{
    process->state = NULL;
    MAP_EACH(entry, &feed->live) {
        struct live_thread *live = entry->value.pointer;
        if (live->process != process)
            continue;
        fd_cleanup(&live->clock.fd);
        enqueue(feed, &(struct agent_thread){process, (uint32_t)map_entry_key(entry)},
                &(struct agent_record){time_ns, QUEUED_END});
    }
}

static void take_record(void *context, struct agent_thread *thread,
                        const struct agent_record *record)
{
    struct clock_feed *feed = context;
    if (record->tag == CPU_CLOCK_WANTED && record->count == 2)
        open_clock(feed, thread, record);
    else if (record->tag == CPU_CLOCKS_UNWANTED && thread->process->state)
        stop_clocks(feed, thread->process, record->time_ns);
    else if (thread->process->state)
        enqueue(feed, thread, record);
    struct live_thread *live = map_pointer(&feed->live, thread->tid);
    if (live && record->tag == CPU_SAMPLED && record->count == CPU_SAMPLED_WORDS)
        thread_clock_grant(&live->clock, record->words[CPU_SAMPLED_SIGNAL_COUNT]);
}

static void gap(void *context, struct agent_thread *thread, uint64_t time_ns)
{
    enqueue(context, thread, &(struct agent_record){time_ns, QUEUED_GAP});
}

static void thread_gone(void *context, struct agent_thread *thread, uint64_t time_ns)
{
    close_clock(context, thread->tid);
    enqueue(context, thread, &(struct agent_record){time_ns, QUEUED_END});
}

static const struct hub_client client = {
    .kind = CPU_AGENT_KIND,
    .variable = CPU_AGENT_VARIABLE,
    .preloads = true,
    .is_optional = true,
    .join = join,
    .record = take_record,
    .gap = gap,
    .thread_gone = thread_gone,
};

static void forget_played(struct played_thread *played)
{
    if (played)
        agent_sample_cleanup(&played->sample);
    free(played);
}

static void play_record(struct clock_feed *feed, const struct queued_record *queued)
{
    const struct agent_record *record = &queued->record;
    if (record->tag == QUEUED_END) {
        forget_played(map_pointer(&feed->played, queued->tid));
        map_remove(&feed->played, queued->tid);
        return;
    }
    struct task *task = tracker_task(feed->tracker, queued->pid, queued->tid, record->time_ns);
    union map_value *slot = map_put(&feed->played, queued->tid);
    struct played_thread *played = slot->pointer = slot->pointer ?: NEW(struct played_thread);
    if (!agent_sample_add(&played->sample, feed->tracker, task, record))
        return;
    // The source has sampled the period that this one ends, unless it was passing samples over.
    if (played->cover) {
        struct stack_capture capture = agent_sample_capture(&played->sample, record->time_ns);
        feed->output.sample(feed->output.context, task, &capture,
                            (uint32_t)record->words[CPU_SAMPLED_CPU],
                            played->sample.periods * feed->period_ns);
    }
    played->generation = task->process->generation;
    played->cover = LAPSE_SAMPLES * (uint32_t)played->sample.periods;
    played->sampled_ns = record->time_ns;
}

void clock_feed_play(struct clock_feed *feed, uint64_t since_ns, uint64_t until_ns)
{
    if (!feed->has_stopped && hub_time_ns(feed->hub) < until_ns)
        hub_drain(feed->hub);
    struct buffer *queue = &feed->queue;
    while (feed->played_bytes < queue->count) {
        struct queued_record *queued = (struct queued_record *)(queue->items + feed->played_bytes);
        struct agent_record *record = &queued->record;
        if (record->time_ns >= until_ns)
            break;
        record->time_ns = max_u64(record->time_ns, since_ns);
        record->words = (const uint64_t *)(queued + 1);
        play_record(feed, queued);
        feed->played_bytes += sizeof *queued + record->count * sizeof *record->words;
    }
    if (feed->played_bytes > queue->count / 2) {
        queue->count -= feed->played_bytes;
        memmove(queue->items, queue->items + feed->played_bytes, queue->count);
        feed->played_bytes = 0;
    }
}

bool clock_feed_covers(struct clock_feed *feed, const struct task *task)
{
    struct played_thread *played = map_pointer(&feed->played, task->tid);
    if (!played || !played->cover || played->generation != task->process->generation)
        return false;
    if (!--played->cover)
        feed->output.loss(feed->output.context, LAPSE_SAMPLES * played->sample.periods,
                          played->sampled_ns);
    return true;
}

uint64_t clock_feed_drain(struct clock_feed *feed)
{
    hub_drain(feed->hub);
    return feed->hub_source.due_ns;
}

void clock_feed_stop(struct clock_feed *feed)
{
    hub_stop(feed->hub);
    feed->has_stopped = true;
}

struct hub *clock_feed_hub(const struct clock_feed *feed)
{
    return feed->hub;
}

int clock_feed_start(struct clock_feed *feed, struct writer *writer, struct namer *namer,
                     struct tracker *tracker, int wake_fd)
{
    feed->tracker = tracker;
    hub_start(feed->hub, writer, namer);
    epoll_ctl(feed->wake_fd, EPOLL_CTL_ADD, wake_fd, &(struct epoll_event){EPOLLIN});
    epoll_ctl(feed->wake_fd, EPOLL_CTL_ADD, feed->hub_source.wake_fd,
              &(struct epoll_event){EPOLLIN});
    return feed->wake_fd;
}

static void invite(struct clock_feed *feed, struct source *source)
{
    VECTOR_EACH(assignment, &feed->hub_source.environment) {
        vector_push(&source->environment, string_copy(*assignment));
        if (text_starts_with(*assignment, CPU_AGENT_VARIABLE "="))
            vector_push(&source->environment,
                        string_format(CPU_CLOCKS_VARIABLE "=%.*s", CPU_CLOCKS_DIGITS,
                                      *assignment + sizeof CPU_AGENT_VARIABLE));
    }
}

static bool is_possible(const struct capture_settings *settings, uint64_t frequency_hz)
{
    return !*settings->agent_misfit && frequency_hz <= MAX_CLOCK_HZ && thread_clocks_are_harmless();
}

const char *clock_feed_remedy(const struct capture_settings *settings, uint64_t frequency_hz)
{
    if (!is_possible(settings, frequency_hz) || clock_feed_suits(settings, frequency_hz))
        return "record with sudo";
    return settings->scope == SCOPE_LAUNCHED
               ? "name Python itself as the command, or record with sudo"
               : "let sonde launch Python, or record with sudo";
}

bool clock_feed_suits(const struct capture_settings *settings, uint64_t frequency_hz)
{
    return settings->scope == SCOPE_LAUNCHED && is_possible(settings, frequency_hz) &&
           python_is_command(settings->command[0]);
}

struct clock_feed *clock_feed_open(const struct capture_settings *settings, uint64_t frequency_hz,
                                   struct source *source, struct journal *journal,
                                   struct clock_feed_output output)
{
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    struct clock_feed *feed = NEW(struct clock_feed);
    *feed = (struct clock_feed){
        .output = output,
        .wake_fd = epoll_create1(EPOLL_CLOEXEC),
        .period_ns = SECONDS(1) / frequency_hz,
        .max_clocks = descriptors.rlim_cur / SHARE_OF_DESCRIPTORS,
    };
    if (feed->wake_fd < 0 ||
        error_discard(hub_open(&client, feed, &feed->hub_source, settings, journal, &feed->hub))) {
        clock_feed_destroy(feed);
        return NULL;
    }
    invite(feed, source);
    return feed;
}

void clock_feed_destroy(struct clock_feed *feed)
{
    if (feed->hub)
        hub_destroy(feed->hub);
    MAP_EACH(entry, &feed->played)
        forget_played(entry->value.pointer);
    map_cleanup(&feed->played);
    map_cleanup(&feed->live);
    buffer_cleanup(&feed->queue);
    string_list_cleanup(&feed->hub_source.environment);
    fd_cleanup(&feed->wake_fd);
    free(feed);
}
