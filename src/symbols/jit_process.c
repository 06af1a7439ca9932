#include "symbols/jit_process.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/pinned_path.h"
#include "base/proc.h"
#include "base/time_namespace.h"
#include "symbols/jit_code.h"

// A jitdump is often buffered, so a sample may be seen long before the record that explains it.
// Frames are therefore kept apart by slices of time, which can each be named later.
#define DUMP_SLICE_NS MILLISECONDS(40)
#define READ_BYTES MIB(1)

struct followed_file {
    int fd;
    uint64_t offset;
    uint64_t read_ns; // when it was last looked at
};

struct jit_frame {
    frame_id id;
    uint64_t address;
    uint64_t first_ns;
    uint64_t last_ns;
    struct location_text name; // as last written
};

struct jit_process {
    uint32_t pid;
    uint32_t serial;
    pid_t inner_pid;
    uid_t uid;
    uint64_t start_ns;
    int root; // held, since the map may appear only as the process ends
    struct followed_file map;
    struct followed_file dump;
    struct jit_code *code;

    module_id module;
    struct map generations;  // by occupant and slice
    struct map frame_places; // by frame id; index + 1
    VECTOR(struct jit_frame) frames;
    bool changed;
};

struct jit_process *jit_process_create(const struct process *process, uint32_t tid, uint32_t serial)
{
    struct jit_process *jit = NEW(struct jit_process);
    jit->pid = process->pid;
    jit->serial = serial;
    jit->inner_pid = proc_inner_pid((pid_t)process->pid);
    jit->map.fd = jit->dump.fd = -1;
    jit->code = jit_code_create();
    jit_code_set_clock_offset(jit->code, time_namespace_offset_ns((pid_t)tid, clock_own_offset_ns));

    SCOPED(memory) char *root = string_format("/proc/%u/root", tid);
    jit->root = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (jit->root < 0)
        jit->root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED(memory) char *uids = proc_status_field((pid_t)tid, "Uid");
    jit->uid = uids ? (uid_t)strtoul(uids, NULL, 10) : geteuid();

    struct proc_stat stat;
    jit->start_ns = process->start_ns;
    if (!jit->start_ns && proc_read_stat((pid_t)jit->pid, (pid_t)jit->pid, &stat))
        jit->start_ns = excess_u64(clock_now_ns() + stat.start_ns, clock_read_ns(CLOCK_BOOTTIME));
    return jit;
}

void jit_process_destroy(struct jit_process *jit)
{
    jit_process_forget_frames(jit);
    jit_code_destroy(jit->code);
    fd_cleanup(&jit->map.fd);
    fd_cleanup(&jit->dump.fd);
    fd_cleanup(&jit->root);
    free(jit);
}

bool is_jitdump_path(const char *path)
{
    return fnmatch("jit-[0-9]*.dump", path_base(path), 0) == 0;
}

// Anyone can write to /tmp, and an earlier process may have had this pid.
static int open_own_file(const struct jit_process *jit, const char *path)
{
    struct stat status;
    SCOPED(fd) int fd = path_open_owned(jit->root, path, jit->uid, &status);
    bool is_current =
        fd >= 0 && clock_from_file_time(status.st_mtim) + MILLISECONDS(20) >= jit->start_ns;
    return is_current ? fd_move(&fd) : -1;
}

void jit_process_add_dump(struct jit_process *jit, const char *path)
{
    if (jit->dump.fd < 0)
        jit->dump.fd = open_own_file(jit, path);
}

static void follow(struct jit_process *jit, struct followed_file *file,
                   size_t (*read)(struct jit_code *, struct cursor, struct write_window))
{
    struct write_window window = {.earliest_ns = file->read_ns};
    file->read_ns = clock_now_ns();
    struct stat status;
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        return;
    uint64_t size = (uint64_t)status.st_size;
    // A map that has shrunk is being written again from its start.
    if (file == &jit->map && size < file->offset)
        file->offset = 0;
    window.latest_ns = max_u64(window.earliest_ns, clock_from_file_time(status.st_mtim));
    for (size_t taken = 1; taken && file->offset < size; file->offset += taken) {
        size_t part = min_u64(size - file->offset, READ_BYTES);
        SCOPED(memory) void *bytes = memory_resize(NULL, part, 1);
        if (error_discard(fd_read_at(file->fd, bytes, part, file->offset)))
            return;
        taken = read(jit->code, cursor_over(bytes, part), window);
        jit->changed |= taken > 0;
    }
}

static void refresh(struct jit_process *jit)
{
    // A jitdump says the same with times, so a map beside one could only blur it.
    if (jit->map.fd < 0 && jit->dump.fd < 0) {
        SCOPED(memory) char *path = string_format("/tmp/perf-%d.map", jit->inner_pid);
        jit->map.fd = open_own_file(jit, path);
    }
    follow(jit, &jit->map, jit_code_read_map);
    follow(jit, &jit->dump, jit_code_read_dump);
}

frame_id jit_process_frame(struct jit_process *jit, struct catalog *catalog, uint64_t address,
                           uint64_t time_ns)
{
    if (jit->map.read_ns < time_ns)
        refresh(jit);
    if (!jit->module) {
        SCOPED(memory) char *identity = string_format("process:%u", jit->serial);
        jit->module = catalog_intern_module(catalog, "[jit]", identity);
    }
    uint32_t slice = jit->dump.fd >= 0 ? (uint32_t)(time_ns / DUMP_SLICE_NS) : 0;
    union map_value *generation =
        map_put(&jit->generations, key_pair(jit_code_occupant(jit->code, address, time_ns), slice));
    if (!generation->number)
        generation->number = jit->generations.count;
    frame_id id = catalog_intern_frame(catalog, (struct frame){
                                                    .kind = FRAME_JIT,
                                                    .module = jit->module,
                                                    .offset = address,
                                                    .generation = (uint32_t)generation->number,
                                                });
    union map_value *place = map_put(&jit->frame_places, id);
    if (!place->number) {
        vector_push(&jit->frames,
                    (struct jit_frame){.id = id, .address = address, .first_ns = time_ns});
        place->number = jit->frames.count;
    }
    // One source may lag behind another.
    struct jit_frame *frame = &jit->frames.items[place->number - 1];
    frame->first_ns = min_u64(frame->first_ns, time_ns);
    frame->last_ns = max_u64(frame->last_ns, time_ns);
    return id;
}

void jit_process_name_frames(struct jit_process *jit, struct namer *namer)
{
    if (!jit->frames.count)
        return;
    refresh(jit);
    VECTOR_EACH(frame, &jit->frames) {
        if (frame->name.symbol && !jit->changed)
            continue;
        struct location_text name =
            jit_code_locate(jit->code, frame->address, frame->first_ns, frame->last_ns);
        if (name.symbol != frame->name.symbol || name.file != frame->name.file ||
            name.line != frame->name.line)
            namer_add_named(namer, frame->id, name);
        frame->name = name;
    }
    jit->changed = false;
}

void jit_process_forget_frames(struct jit_process *jit)
{
    jit->module = 0;
    map_cleanup(&jit->generations);
    map_cleanup(&jit->frame_places);
    vector_free(&jit->frames);
}
