#include "fleet/continuous.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <semaphore.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/draft_file.h"
#include "base/file.h"
#include "base/queue.h"
#include "base/text.h"
#include "base/units.h"
#include "clickhouse/schema.h"
#include "fleet/push.h"

#define DEFAULT_INTERVAL_NS SECONDS(60)
#define MIN_INTERVAL_NS MILLISECONDS(100)
#define DEFAULT_SPOOL_BYTES MIB(256)
// Beyond the interval, for the time that a part may wait for its names.
#define KEPT_MARGIN_NS SECONDS(30)
#define LAST_PUSH_NS SECONDS(10)
#define PRUNE_INTERVAL_NS SECONDS(3600)
// Beside the parts, the spool holds the recording that is being made, a link to it that is about to
// become a part, and the shipper's `cut_ns`, by which the next recorder goes on if this one is
// killed.
#define RECORDING_NAME "recording"
#define NEXT_PART_NAME "next"
#define CUT_NAME "cut"
enum {
    DEFAULT_FREQUENCY_HZ = 19
};

// Its name is MADE-BEGIN-END.sonde, or MADE-BEGIN-END-BYTES.sonde if the file was still growing.
struct part {
    struct time_range range;
    uint64_t bytes; // 0 for the whole file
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
    SCOPED(memory) char *note = FORMAT_ARGUMENTS(format);
    shipper->request->warn(note);
}

static bool read_part_name(const char *name, struct part *part)
{
    char *end;
    strtoull(name, &end, 10);
    if (end == name || *end != '-')
        return false;
    part->range.begin_ns = strtoull(end + 1, &end, 10);
    part->range.end_ns = *end == '-' ? strtoull(end + 1, &end, 10) : 0;
    part->bytes = *end == '-' ? strtoull(end + 1, &end, 10) : 0;
    return part->range.end_ns && text_equals(end, ".sonde");
}

// The caller frees it.
static char *name_part(struct part part)
{
    SCOPED(memory) char *size = part.bytes ? string_format("-%" PRIu64, part.bytes) : NULL;
    return string_format("%020" PRIu64 "-%" PRIu64 "-%" PRIu64 "%s.sonde",
                         clock_read_ns(CLOCK_REALTIME), part.range.begin_ns, part.range.end_ns,
                         size ?: "");
}

static int is_part(const struct dirent *entry)
{
    return read_part_name(entry->d_name, &(struct part){0});
}

static int open_in_spool(const struct shipper *shipper, const char *name)
{
    return openat(shipper->folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

static struct error *link_as_next_part(const struct shipper *shipper, const char *name)
{
    unlinkat(shipper->folder, NEXT_PART_NAME, 0);
    if (linkat(shipper->folder, name, shipper->folder, NEXT_PART_NAME, 0) < 0)
        return error_from_errno("cannot make a hard link in the spool %s", shipper->spool);
    return NULL;
}

// Oldest first.
static void list_parts(const struct shipper *shipper, string_list *names)
{
    struct dirent **entries = NULL;
    int count = scandirat(shipper->folder, ".", &entries, is_part, alphasort);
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

static struct error *save_cut(const struct shipper *shipper, uint64_t cut_ns)
{
    SCOPED(draft_file) struct draft_file draft = NO_DRAFT_FILE;
    TRY(draft_file_create(&draft, shipper->folder, 0600));
    TRY(fd_write_all(draft.fd, &cut_ns, sizeof cut_ns));
    return draft_file_replace(&draft, CUT_NAME);
}

// Events at the very end of a growing file may have others yet to come, so they wait for the next.
static struct error *add_part(struct shipper *shipper, bool is_last)
{
    SCOPED(recording) struct recording *recording = NULL;
    int fd = open_in_spool(shipper, RECORDING_NAME);
    if (fd < 0)
        return error_from_errno("%s/" RECORDING_NAME, shipper->spool);
    TRY(is_last ? recording_open(fd, &recording)
                : recording_open_so_far(fd, UINT64_MAX, &recording));
    uint64_t end_ns = max_u64(recording_end_ns(recording) + is_last, max_u64(shipper->cut_ns, 1));
    if (shipper->cut_ns && recording_begin_ns(recording) > shipper->cut_ns)
        warn(shipper, "sonde was held up, and %s were not kept.",
             duration_text(recording_begin_ns(recording) - shipper->cut_ns).text);
    SCOPED(memory)
    char *name = name_part(
        (struct part){{shipper->cut_ns, end_ns}, is_last ? 0 : recording_file_size(recording)});
    if (!is_last)
        TRY(link_as_next_part(shipper, RECORDING_NAME));
    // In this order, nothing is ever pushed twice.
    TRY_IN(save_cut(shipper, end_ns), "%s", shipper->spool);
    if (renameat(shipper->folder, is_last ? RECORDING_NAME : NEXT_PART_NAME, shipper->folder,
                 name) < 0)
        return error_from_errno("%s/%s", shipper->spool, name);
    shipper->cut_ns = end_ns;
    bound_spool(shipper);
    return NULL;
}

static struct error *push_part(struct shipper *shipper, const char *name)
{
    struct part part = {0};
    read_part_name(name, &part);
    SCOPED(recording) struct recording *recording = NULL;
    int fd = open_in_spool(shipper, name);
    if (fd < 0)
        return NULL; // the spool was full
    SCOPED(error)
    struct error *damage = part.bytes ? recording_open_so_far(fd, part.bytes, &recording)
                                      : recording_open(fd, &recording);
    struct push_result result = {0};
    if (!damage) {
        damage =
            push_recording(shipper->database, recording, part.range, &(text_vector){0}, &result);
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

static void on_saved(void *context, const char *copy_path, struct error *failure)
{
    struct shipper *shipper = context;
    SCOPED(error) struct error *error = failure ?: add_part(shipper, false);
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
    SCOPED(memory) char *parent = path_directory(shipper->spool);
    SCOPED(pinned_path) struct pinned_path above = NO_PINNED_PATH;
    SCOPED(pinned_path) struct pinned_path spool = NO_PINNED_PATH;
    TRY_IN(path_pin_making_folders(parent, 0755, &above), "the spool %s", shipper->spool);
    TRY_IN(path_pin_making_folders(shipper->spool, 0700, &spool), "the spool %s", shipper->spool);
    // Whatever is in it gets pushed, with our credentials.
    if (spool.status.st_uid != geteuid() && spool.status.st_uid != account_user_id())
        return error_new("the spool %s belongs to another user; name another with --spool",
                         shipper->spool);
    if ((shipper->folder = pinned_path_open(&spool, O_RDONLY | O_DIRECTORY)) < 0)
        return error_from_errno("the spool %s", shipper->spool);
    if (flock(shipper->folder, LOCK_EX | LOCK_NB) < 0)
        return error_new("another sonde has the spool %s; name another with --spool",
                         shipper->spool);
    return NULL;
}

// Makes a part of what a killed recorder left, and clears the way for a new one.
static struct error *take_over(struct shipper *shipper)
{
    SCOPED(fd) int cut = path_open_owned(shipper->folder, CUT_NAME, geteuid(), NULL);
    if (cut >= 0 && !error_discard(fd_read_at(cut, &shipper->cut_ns, sizeof shipper->cut_ns, 0)))
        error_discard(add_part(shipper, true)); // there is none after an orderly end
    unlinkat(shipper->folder, RECORDING_NAME, 0);
    shipper->cut_ns = 0;
    TRY_IN(save_cut(shipper, 0), "%s", shipper->spool);
    // A file system without links is refused now, rather than at the end of each interval.
    TRY(link_as_next_part(shipper, CUT_NAME));
    unlinkat(shipper->folder, NEXT_PART_NAME, 0);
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
    SCOPED(memory) char *path = string_format("%s/" RECORDING_NAME, shipper.spool);
    TRY(take_over(&shipper));
    SCOPED(info) struct info labels = {0};
    labels_to_facts(&settings->labels, &labels);
    uint64_t interval_ns = settings->interval_ns ?: DEFAULT_INTERVAL_NS;
    request->recorder.file =
        (struct file_settings){path, .keep_last_ns = interval_ns + KEPT_MARGIN_NS};
    request->recorder.capture.frequency_hz =
        request->recorder.capture.frequency_hz ?: DEFAULT_FREQUENCY_HZ;
    request->facts = &labels;
    request->save_interval_ns = interval_ns;
    request->save_point = (struct save_point){on_saved, &shipper};

    struct error *error = record_run(request, result);
    error = error ?: add_part(&shipper, true);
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
