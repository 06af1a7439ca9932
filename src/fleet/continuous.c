#include "fleet/continuous.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <semaphore.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/queue.h"
#include "base/text.h"
#include "base/units.h"
#include "fleet/push.h"

#define DEFAULT_INTERVAL_NS SECONDS(60)
#define MIN_INTERVAL_NS MILLISECONDS(100)
#define DEFAULT_SPOOL_BYTES MIB(256)
// Beyond the interval, for the time that a copy may wait for its names.
#define KEPT_MARGIN_NS SECONDS(30)
#define LAST_PUSH_NS SECONDS(10)
#define PRUNE_INTERVAL_NS SECONDS(3600)
#define PART_NAME "%020" PRIu64 "-%" PRIu64 "-%" PRIu64 ".sonde"
enum {
    DEFAULT_FREQUENCY_HZ = 19
};

struct shipper {
    const struct continuous_settings *settings;
    struct record_request *request;
    char *spool;
    int folder;
    uint64_t cut_ns; // what is before this is in the spool, or has been

    pthread_t thread;
    bool has_thread;
    sem_t work;
    _Atomic uint64_t deadline_ns; // UINT64_MAX until the recording has ended
    struct database *database;    // NULL while the store is away
    bool is_failing;
    uint64_t next_prune_ns;
    uint64_t pushed_samples;
};

static void warn(const struct shipper *shipper, const char *format, ...) PRINTF_LIKE(2, 3);
static void warn(const struct shipper *shipper, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    SCOPED(memory) char *note = string_format_list(format, arguments);
    va_end(arguments);
    shipper->request->warn(note);
}

static bool read_part_name(const char *name, struct time_range *range)
{
    char *end;
    strtoull(name, &end, 10);
    if (end == name || *end != '-')
        return false;
    range->begin_ns = strtoull(end + 1, &end, 10);
    range->end_ns = *end == '-' ? strtoull(end + 1, &end, 10) : 0;
    return range->end_ns && text_equals(end, ".sonde");
}

static int is_part(const struct dirent *entry)
{
    return read_part_name(entry->d_name, &(struct time_range){0});
}

// Oldest first.
static void list_parts(const struct shipper *shipper, string_list *names)
{
    struct dirent **entries = NULL;
    int count = scandir(shipper->spool, &entries, is_part, alphasort);
    for (int i = 0; i < count; i++) {
        vector_push(names, string_copy(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
}

static void bound_spool(const struct shipper *shipper)
{
    SCOPED(string_list) string_list names = {0};
    list_parts(shipper, &names);
    uint64_t bytes = 0;
    for (size_t i = names.count; i-- > 0;) {
        struct stat status;
        bytes += fstatat(shipper->folder, names.items[i], &status, 0) == 0
                     ? (uint64_t)status.st_size
                     : 0;
        if (bytes > (shipper->settings->spool_bytes ?: DEFAULT_SPOOL_BYTES) &&
            i + 1 < names.count && unlinkat(shipper->folder, names.items[i], 0) == 0)
            warn(shipper, "The spool is full, so its oldest interval is lost.");
    }
}

// Events at the very end of a copy may have others yet to come, so they wait for the next.
static struct error *add_part(struct shipper *shipper, const char *path, bool is_last)
{
    SCOPED(recording) struct recording *recording = NULL;
    int fd = file_open_regular(path);
    if (fd < 0)
        return error_from_errno("%s", path);
    TRY(recording_open(fd, &recording));
    uint64_t end_ns = recording_end_ns(recording) + is_last;
    if (shipper->cut_ns && recording_begin_ns(recording) > shipper->cut_ns)
        warn(shipper, "sonde was held up, and %s were not kept.",
             duration_text(recording_begin_ns(recording) - shipper->cut_ns).text);
    SCOPED(memory)
    char *name = string_format(PART_NAME, clock_read_ns(CLOCK_REALTIME), shipper->cut_ns,
                               max_u64(end_ns, 1));
    if (renameat(AT_FDCWD, path, shipper->folder, name) < 0)
        return error_from_errno("%s", path);
    shipper->cut_ns = max_u64(shipper->cut_ns, end_ns);
    bound_spool(shipper);
    return NULL;
}

static struct error *push_part(struct shipper *shipper, const char *name)
{
    struct time_range range = {0};
    read_part_name(name, &range);
    SCOPED(recording) struct recording *recording = NULL;
    int fd = openat(shipper->folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return NULL; // the spool was full
    SCOPED(error) struct error *damage = recording_open(fd, &recording);
    struct push_result result = {0};
    if (!damage) {
        damage = push_recording(shipper->database, recording, range, &(text_vector){0}, &result);
        if (damage && !result.is_refused)
            return MOVE(damage);
    }
    if (damage)
        warn(shipper, "%s/%s is dropped: %s.", shipper->spool, name, damage->message);
    shipper->pushed_samples += result.samples;
    unlinkat(shipper->folder, name, 0);
    return NULL;
}

static struct error *push_parts(struct shipper *shipper)
{
    if (!shipper->database)
        TRY(database_open(shipper->settings->url, &shipper->deadline_ns, &shipper->database));
    SCOPED(string_list) string_list names = {0};
    list_parts(shipper, &names);
    VECTOR_EACH(name, &names)
        TRY(push_part(shipper, *name));
    if (clock_now_ns() < shipper->next_prune_ns)
        return NULL;
    shipper->next_prune_ns = clock_now_ns() + PRUNE_INTERVAL_NS;
    return database_prune(shipper->database);
}

// It speaks only when the store goes away or comes back.
static void try_to_push(struct shipper *shipper)
{
    SCOPED(error) struct error *error = push_parts(shipper);
    if (error && shipper->database)
        database_destroy(MOVE(shipper->database));
    if (error && !shipper->is_failing)
        warn(shipper, "Profiles wait in %s: %s", shipper->spool, error->message);
    if (!error && shipper->is_failing)
        shipper->request->inform("the store is back, and has all that waited");
    shipper->is_failing = error;
}

static void *ship(void *argument)
{
    struct shipper *shipper = argument;
    for (bool is_last = false; !is_last;) {
        TEMP_FAILURE_RETRY(sem_wait(&shipper->work));
        while (sem_trywait(&shipper->work) == 0)
            continue;
        is_last = shipper->deadline_ns != UINT64_MAX;
        try_to_push(shipper);
    }
    return NULL;
}

// No thread may be started before the recording has begun.
static void wake(struct shipper *shipper)
{
    if (!shipper->has_thread)
        shipper->has_thread =
            !error_discard(thread_start(&shipper->thread, "sonde-push", ship, shipper));
    sem_post(&shipper->work);
}

static void on_copied(void *context, const char *path, struct error *failure)
{
    struct shipper *shipper = context;
    SCOPED(error) struct error *error = failure ?: add_part(shipper, path, false);
    if (error)
        warn(shipper, "Cannot add to the spool: %s.", error->message);
    wake(shipper);
}

static struct error *open_spool(struct shipper *shipper)
{
    const char *state = getenv("XDG_STATE_HOME");
    shipper->spool = shipper->settings->spool ? string_copy(shipper->settings->spool)
                     : geteuid() == 0         ? string_copy("/var/lib/sonde/spool")
                     : state                  ? string_format("%s/sonde/spool", state)
                             : string_format("%s/.local/state/sonde/spool", getenv("HOME") ?: ".");
    for (char *slash = shipper->spool; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(shipper->spool, 0755);
    }
    if ((mkdir(shipper->spool, 0700) < 0 && errno != EEXIST) ||
        (shipper->folder = open(shipper->spool, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_from_errno("the spool %s", shipper->spool);
    if (flock(shipper->folder, LOCK_EX | LOCK_NB) < 0)
        return error_new("another sonde has the spool %s; name another with --spool",
                         shipper->spool);
    return NULL;
}

static struct error *check(const struct continuous_settings *settings,
                           const struct record_request *request)
{
    const struct recorder_settings *recorder = &request->recorder;
    if (recorder->sources[0] != &source_cpu || recorder->sources[1] ||
        recorder->capture.keep_slow_ns)
        return error_new("--continuous records only CPU samples");
    if (settings->interval_ns && settings->interval_ns < MIN_INTERVAL_NS)
        return error_new("--push-interval must be at least %s",
                         duration_text(MIN_INTERVAL_NS).text);
    TRY(labels_check(&settings->labels));
    SCOPED(store_address) struct store_address address = {0};
    return store_address_choose(settings->url, &address);
}

static void shipper_cleanup(struct shipper *shipper)
{
    database_cleanup(&shipper->database);
    fd_cleanup(&shipper->folder);
    free(shipper->spool);
}

struct error *continuous_run(const struct continuous_settings *settings,
                             struct record_request *request, struct record_result *result)
{
    *result = (struct record_result){0};
    TRY(check(settings, request));
    SCOPED(shipper)
    struct shipper shipper = {settings, request, .folder = -1, .deadline_ns = UINT64_MAX};
    TRY(open_spool(&shipper));
    sem_init(&shipper.work, 0, 0);
    SCOPED(memory) char *path = string_format("%s/recording", shipper.spool);
    SCOPED(memory) char *copy = string_format("%s/copy", shipper.spool);
    unlink(path);
    unlink(copy);
    SCOPED(info) struct info labels = {0};
    labels_to_facts(&settings->labels, &labels);
    uint64_t interval_ns = settings->interval_ns ?: DEFAULT_INTERVAL_NS;
    request->recorder.file =
        (struct file_settings){path, .keep_last_ns = interval_ns + KEPT_MARGIN_NS};
    request->recorder.capture.frequency_hz =
        request->recorder.capture.frequency_hz ?: DEFAULT_FREQUENCY_HZ;
    request->facts = &labels;
    request->copies = (struct regular_copies){interval_ns, copy, on_copied, &shipper};

    struct error *error = record_run(request, result);
    error = error ?: add_part(&shipper, path, true);
    shipper.deadline_ns = clock_now_ns() + LAST_PUSH_NS;
    if (!error || shipper.has_thread)
        wake(&shipper);
    if (shipper.has_thread)
        pthread_join(shipper.thread, NULL);
    SCOPED(memory)
    char *summary =
        string_format("%s samples pushed%s", count_text(shipper.pushed_samples).text,
                      shipper.is_failing ? "; the rest wait in the spool for the next start" : "");
    if (!error)
        request->inform(summary);
    return error;
}
