#include "capture/python/sampler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/embed.h"
#include "base/text.h"

#define FIRST_NAMESPACE_INODE 0xeffffffc // PROC_PID_INIT_INO
// For each CPU, the ring has room for half a second of readings of 30 frames.
#define RING_BYTES_PER_CPU KIB(512)
#define MIN_RING_BYTES MIB(2)
#define MAX_RING_BYTES MIB(32)

EMBED_FILE(python_sampler_object, SAMPLER_OBJECT_PATH);
extern const char python_sampler_object[], python_sampler_object_end[];

struct python_sampler {
    struct bpf_object *object;
    struct ring_buffer *ring;
    struct sampler_constants constants;
    int processes_fd;
    int recent_fd;
    uint64_t serial;
    uint64_t recent[RECENT_INTERPRETERS]; // their signatures
    uint32_t oldest_recent;
};

DEFINE_SCOPED(python_sampler)

// Zeros if the process is gone.
static struct pid_namespace_id namespace_of(pid_t pid)
{
    SCOPED(memory) char *path = string_format("/proc/%d/ns/pid", pid);
    struct stat status;
    return stat(path, &status) < 0 ? (struct pid_namespace_id){0}
                                   : (struct pid_namespace_id){status.st_dev, status.st_ino};
}

static uint32_t ring_bytes(void)
{
    size_t wanted = RING_BYTES_PER_CPU * (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    uint32_t size = MIN_RING_BYTES;
    while (size < wanted && size < MAX_RING_BYTES)
        size *= 2;
    return size;
}

static int take_record(void *queues, void *record, size_t size)
{
    thread_queues_add(queues, record);
    return 0;
}

struct python_sampler *python_sampler_load(struct thread_queues *queues)
{
    SCOPED(python_sampler) struct python_sampler *sampler = NEW(struct python_sampler);
    struct pid_namespace_id own = namespace_of(getpid());
    if (own.inode != FIRST_NAMESPACE_INODE)
        sampler->constants.namespace = own;
    libbpf_set_print(NULL);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "sonde");
    struct bpf_object *object = sampler->object =
        bpf_object__open_mem(python_sampler_object,
                             (size_t)(python_sampler_object_end - python_sampler_object), &options);
    if (!own.inode || !object)
        return NULL;
    struct bpf_map *ring = bpf_object__find_map_by_name(object, "ring");
    if (bpf_map__set_max_entries(ring, ring_bytes()) ||
        bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata.constants"),
                                   &sampler->constants, sizeof sampler->constants) ||
        bpf_object__load(object))
        return NULL;
    sampler->processes_fd = bpf_object__find_map_fd_by_name(object, "processes");
    sampler->recent_fd = bpf_object__find_map_fd_by_name(object, "recent");
    sampler->ring = ring_buffer__new(bpf_map__fd(ring), take_record, queues, NULL);
    return sampler->ring ? MOVE(sampler) : NULL;
}

void python_sampler_destroy(struct python_sampler *sampler)
{
    ring_buffer__free(sampler->ring);
    bpf_object__close(sampler->object);
    free(sampler);
}

int python_sampler_fd(const struct python_sampler *sampler)
{
    return bpf_program__fd(bpf_object__next_program(sampler->object, NULL));
}

static void keep_for_forks(struct python_sampler *sampler,
                           const struct sampled_interpreter *interpreter)
{
    for (size_t i = 0; i < RECENT_INTERPRETERS; i++) {
        if (sampler->recent[i] == interpreter->signature)
            return;
    }
    uint32_t slot = sampler->oldest_recent++ % RECENT_INTERPRETERS;
    sampler->recent[slot] = interpreter->signature;
    bpf_map_update_elem(sampler->recent_fd, &slot, interpreter, BPF_ANY);
}

bool python_sampler_add(struct python_sampler *sampler, struct python *python)
{
    const struct target_memory *memory = &python->runtime.memory;
    struct sampled_interpreter interpreter = {
        .layout = python->layout,
        .namespace = namespace_of(memory->tid),
        .serial = ++sampler->serial,
        .signature = target_word(memory, python_signature_address(&python->layout)),
    };
    uint64_t own = sampler->constants.namespace.inode;
    if (!interpreter.namespace.inode || (own && own != interpreter.namespace.inode))
        return false;
    if (interpreter.signature)
        keep_for_forks(sampler, &interpreter);
    return !bpf_map_update_elem(sampler->processes_fd, &memory->pid, &interpreter, BPF_ANY);
}

void python_sampler_remove(struct python_sampler *sampler, uint32_t pid)
{
    bpf_map_delete_elem(sampler->processes_fd, &pid);
}

void python_sampler_collect(struct python_sampler *sampler)
{
    ring_buffer__consume(sampler->ring);
}
