#include "store/recording_file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"

// Room to leave under a size bound for the index and the closing facts.
enum {
    INDEX_BYTES_PER_CHUNK = 32,
    CLOSING_BYTES = 1024
};

struct epoch_extent {
    uint64_t epoch;
    uint64_t begin_ns;
    uint64_t bytes;
};

// A file being written under a temporary name, or with no name of ours.
struct draft {
    int fd;
    char *temporary_path;
    uint64_t bytes;
    uint64_t chunk_count;
};

struct recording_file {
    struct file_settings settings;
    char *path; // with symbolic links resolved
    bool regular;
    struct draft draft;
    ZSTD_CCtx *zstd;
    VECTOR(struct epoch_extent) epochs; // those in the file, oldest first
};

static void draft_cleanup(struct draft *draft)
{
    if (draft->temporary_path)
        unlink(draft->temporary_path);
    free(MOVE(draft->temporary_path));
    fd_cleanup(&draft->fd);
}

static struct error *draft_write(struct draft *draft, const struct buffer *bytes)
{
    TRY(fd_write_all(draft->fd, bytes->items, bytes->count));
    draft->bytes += bytes->count;
    return NULL;
}

static struct error *draft_write_header(struct draft *draft)
{
    SCOPED(buffer) struct buffer header = {0};
    file_header_append(&header);
    return draft_write(draft, &header);
}

static struct error *draft_create(struct draft *draft, const char *path,
                                  const struct file_settings *settings)
{
    SCOPED(memory) char *temporary_path = string_format("%s.XXXXXX", path);
    draft->fd = mkostemp(temporary_path, O_CLOEXEC); // mode 0600
    if (draft->fd < 0)
        return error_from_errno("create");
    draft->temporary_path = MOVE(temporary_path);
    // Some file systems have no owners to change; the recording is worth more than that.
    if (settings->has_owner && fchown(draft->fd, settings->uid, settings->gid) < 0 &&
        errno == EDQUOT)
        return error_from_errno("change the owner");
    return draft_write_header(draft);
}

static struct error *draft_rename(struct draft *draft, const char *path)
{
    if (rename(draft->temporary_path, path) < 0)
        return error_from_errno("rename");
    free(MOVE(draft->temporary_path));
    return NULL;
}

static struct error *draft_finish(struct draft *draft, ZSTD_CCtx *zstd, bool can_scan)
{
    SCOPED(vector) chunk_vector chunks = {0};
    if (can_scan && draft->chunk_count <= MAX_INDEXED_CHUNKS)
        chunks_scan(draft->fd, draft->bytes, &chunks);
    SCOPED(buffer) struct buffer index = {0};
    chunk_append_index(&index, zstd, &chunks, draft->bytes);
    return draft_write(draft, &index);
}

// Copies the chunks of `first_epoch` and later, and those about the whole file.
static struct error *draft_copy(struct draft *to, const struct draft *from, uint64_t first_epoch)
{
    SCOPED(vector) chunk_vector chunks = {0};
    SCOPED(buffer) struct buffer bytes = {0};
    chunks_scan(from->fd, from->bytes, &chunks);
    VECTOR_EACH(chunk, &chunks) {
        if (chunk->epoch && chunk->epoch < first_epoch)
            continue;
        size_t size = chunk_total_bytes(chunk);
        vector_reserve(&bytes, size);
        TRY(fd_read_at(from->fd, bytes.items + bytes.count, size, chunk->offset));
        bytes.count += size;
        to->chunk_count++;
        if (bytes.count >= MIB(1)) {
            TRY(draft_write(to, &bytes));
            bytes.count = 0;
        }
    }
    return draft_write(to, &bytes);
}

static struct error *open_destination(struct recording_file *file)
{
    const char *path = file->settings.path;
    if (file->settings.fd) {
        file->regular = true;
        file->draft.fd = fcntl(file->settings.fd, F_DUPFD_CLOEXEC, 0);
        return draft_write_header(&file->draft);
    }
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return error_from_errno("create");
    file->regular = !exists || S_ISREG(status.st_mode);
    file->path = exists && file->regular ? realpath(path, NULL) : NULL;
    if (!file->path)
        file->path = string_copy(path);
    if (file->regular)
        return draft_create(&file->draft, file->path, &file->settings);

    if (file->settings.keep_last_ns || file->settings.max_bytes)
        return error_new("only a regular file can be bounded by age or size");
    file->draft.fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (file->draft.fd < 0)
        return error_from_errno("open");
    return draft_write_header(&file->draft);
}

struct error *recording_file_create(const struct file_settings *settings,
                                    struct recording_file **result)
{
    SCOPED(recording_file) struct recording_file *file = NEW(struct recording_file);
    file->settings = *settings;
    file->draft.fd = -1;
    file->zstd = ZSTD_createCCtx();
    TRY_IN(open_destination(file), "%s", settings->path);
    *result = MOVE(file);
    return NULL;
}

void recording_file_destroy(struct recording_file *file)
{
    draft_cleanup(&file->draft);
    ZSTD_freeCCtx(file->zstd);
    vector_free(&file->epochs);
    free(file->path);
    free(file);
}

struct error *recording_file_publish(struct recording_file *file)
{
    if (!file->draft.temporary_path)
        return NULL;
    SCOPED(memory) char *old_path = string_format("%s.old", file->path);
    if (rename(file->path, old_path) < 0 && errno != ENOENT)
        return error_from_errno("keep %s as %s", file->path, old_path);
    TRY_IN(draft_rename(&file->draft, file->path), "%s", file->settings.path);
    return NULL;
}

// How many of the oldest epochs have to go before `chunk` is added. The newest always stays.
static size_t count_expired(const struct recording_file *file, const struct chunk *chunk)
{
    const struct file_settings *bounds = &file->settings;
    uint64_t bytes = file->draft.bytes + chunk_total_bytes(chunk) + CLOSING_BYTES +
                     (file->draft.chunk_count + 1) * INDEX_BYTES_PER_CHUNK;
    size_t expired = 0;
    for (; expired + 1 < file->epochs.count; expired++) {
        uint64_t ended_ns = file->epochs.items[expired + 1].begin_ns;
        bool too_old = bounds->keep_last_ns && ended_ns + bounds->keep_last_ns <= chunk->end_ns;
        bool too_large = bounds->max_bytes && bytes > bounds->max_bytes;
        if (!too_old && !too_large)
            break;
        bytes -= file->epochs.items[expired].bytes;
    }
    return expired;
}

static struct error *drop_epochs(struct recording_file *file, size_t count)
{
    SCOPED(draft) struct draft rest = {.fd = -1};
    TRY(draft_create(&rest, file->path, &file->settings));
    TRY(draft_copy(&rest, &file->draft, file->epochs.items[count].epoch));
    if (!file->draft.temporary_path)
        TRY(draft_rename(&rest, file->path));
    struct draft replaced = file->draft;
    file->draft = rest;
    rest = replaced;
    file->epochs.count -= count;
    memmove(file->epochs.items, file->epochs.items + count,
            file->epochs.count * sizeof *file->epochs.items);
    return NULL;
}

static struct epoch_extent *find_epoch(struct recording_file *file, uint64_t epoch)
{
    size_t rank = vector_rank(&file->epochs, epoch);
    return rank ? &file->epochs.items[rank - 1] : NULL;
}

// Makes room for `chunk`, and says whether it is still wanted: names can come after their epoch
// has been dropped.
static struct error *apply_bounds(struct recording_file *file, const struct chunk *chunk,
                                  bool *keep)
{
    size_t count = file->epochs.count;
    if (chunk->epoch > (count ? file->epochs.items[count - 1].epoch : 0))
        vector_push(&file->epochs, (struct epoch_extent){chunk->epoch, chunk->begin_ns, 0});
    size_t expired = count_expired(file, chunk);
    if (expired)
        TRY(drop_epochs(file, expired));
    struct epoch_extent *extent = find_epoch(file, chunk->epoch);
    if (extent)
        extent->bytes += chunk_total_bytes(chunk);
    *keep = extent || !chunk->epoch;
    return NULL;
}

struct error *recording_file_append(struct recording_file *file, struct chunk chunk,
                                    const struct buffer *raw)
{
    SCOPED(buffer) struct buffer bytes = {0};
    chunk_append(&bytes, file->zstd, &chunk, raw);
    bool keep = true;
    if (file->settings.keep_last_ns || file->settings.max_bytes)
        TRY_IN(apply_bounds(file, &chunk, &keep), "%s", file->settings.path);
    if (keep) {
        TRY_IN(draft_write(&file->draft, &bytes), "%s", file->settings.path);
        file->draft.chunk_count++;
    }
    return NULL;
}

struct error *recording_file_copy(struct recording_file *file, const char *path)
{
    if (!file->regular)
        return error_new("%s is not a regular file, so it cannot be copied", file->path);
    SCOPED(draft) struct draft copy = {.fd = -1};
    TRY_IN(draft_create(&copy, path, &file->settings), "%s", path);
    TRY_IN(draft_copy(&copy, &file->draft, 0), "%s", path);
    TRY_IN(draft_finish(&copy, file->zstd, true), "%s", path);
    TRY_IN(draft_rename(&copy, path), "%s", path);
    return NULL;
}

struct error *recording_file_finish(struct recording_file *file)
{
    TRY_IN(draft_finish(&file->draft, file->zstd, file->regular), "%s", file->settings.path);
    // Network file systems report a full disk only now.
    if (close(fd_move(&file->draft.fd)) < 0)
        return error_from_errno("%s: close", file->settings.path);
    return NULL;
}

struct error *recording_file_save(const struct file_settings *settings, int fd)
{
    SCOPED(recording_file) struct recording_file *file = NULL;
    TRY(recording_file_create(settings, &file));
    assert(file);
    const struct draft source = {.fd = fd, .bytes = (uint64_t)lseek(fd, 0, SEEK_END)};
    TRY_IN(draft_copy(&file->draft, &source, 0), "%s", settings->path);
    TRY(recording_file_finish(file));
    return recording_file_publish(file);
}

uint64_t recording_file_bytes(const struct recording_file *file)
{
    return file->draft.bytes;
}
