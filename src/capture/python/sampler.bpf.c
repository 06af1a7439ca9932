// Runs in the interrupt that takes a sample, and makes a reading of the thread's Python frames.
//
// It reads no type of the kernel's but the saved registers, whose layout is a stable interface, so
// loading it takes no relocation against the kernel's BTF. Its steps are global functions, which
// the verifier goes through once each.
#include "capture/kernel/types.bpf.h"
// These need the types.
#include <bpf/bpf_helpers.h>

#include "capture/python/records.h"

enum {
    THREAD_SLOTS = 1 << 13,
    SENT_SLOTS = 1 << 16,
    MAX_PROCESSES = 4096,
    MAX_SEARCH_STEPS = 4096,
    // A thread without a state does not search again for this long, for each step that it took.
    SEARCH_REST_NS = 50000,
    FRAME_BYTES = 128, // these hold all the fields that are read
    CODE_BYTES = 224,
    FRAMES_BYTES = 1024,
    PAGE_BYTES = 4096,
    // The thread waits for the walk, so that is cut here. It is enough for 200 different functions
    // before 3.12, and for 500 from then on.
    MAX_READS = 640,
    PIECE_HEAD_BYTES = 16,
    STRINGS_BYTES = 3 * PIECE_HEAD_BYTES + CODE_BYTES + 2 * MAX_SENT_STRING_BYTES,
    ONLY_IF_ABSENT = 1, // BPF_NOEXIST
    KEEP_SAMPLE = 1,
};

struct bpf_pidns_info {
    __u32 pid;
    __u32 tgid;
};

// Each read of the thread's memory is slow, so fields are taken from copies of whole objects.
enum window {
    CODE_WINDOW,
    FILE_WINDOW,
    FRAMES_WINDOW, // the last, since it is larger
    WINDOW_COUNT
};

struct windows {
    __u64 addresses[WINDOW_COUNT];
    __u64 sizes[WINDOW_COUNT];
    __u64 read_count;
    __u64 has_failed;
    __u8 bytes[FRAMES_WINDOW * CODE_BYTES + FRAMES_BYTES + sizeof(__u64)];
};

INLINE bool read_window(const struct windows *windows, enum window window, __u64 address,
                        __u64 size, uint64_t *value)
{
    __u64 offset = address - windows->addresses[window];
    barrier_var(offset);
    if (offset >= FRAMES_BYTES || offset + size > windows->sizes[window])
        return false;
    *value = *(const __u64 *)(windows->bytes + (__u64)window * CODE_BYTES + offset) &
             (UINT64_MAX >> (64 - 8 * size));
    return true;
}

__noinline __u64 read_number(struct windows *windows, __u64 address, __u64 size)
{
    uint64_t value = 0;
    __u64 last = (size - 1) % sizeof value;
    barrier_var(last);
    if (!windows)
        return 0;
    windows->has_failed = false;
    if (read_window(windows, FILE_WINDOW, address, last + 1, &value))
        return value;
    windows->read_count++;
    windows->has_failed = bpf_probe_read_user(&value, last + 1, (void *)address);
    return value;
}

// Where the kernel guards against speculation even a call is slow, so one window is tried inline.
struct view {
    struct windows *windows;
    enum window likely; // WINDOW_COUNT for none
};

#define VIEW(work, likely) (&(struct view){&(work)->windows, likely})

INLINE bool python_read(void *memory, uint64_t address, void *data, uint32_t size)
{
    const struct view *view = memory;
    if (view->likely != WINDOW_COUNT &&
        read_window(view->windows, view->likely, address, size, data))
        return true;
    *(uint64_t *)data = read_number(view->windows, address, size);
    return !view->windows->has_failed;
}

#include "runtimes/python/walk.h"

// Has the window take in `size` bytes at `address`. If it must move, it gets `before` more in
// front.
INLINE void show(struct windows *windows, enum window window, __u64 address, __u64 size,
                 __u64 before)
{
    if (address >= windows->addresses[window] &&
        address + size <= windows->addresses[window] + windows->sizes[window])
        return;
    size += before;
    barrier_var(size);
    if (size > FRAMES_BYTES)
        return;
    windows->read_count++;
    windows->addresses[window] = address - before;
    windows->sizes[window] = bpf_probe_read_user(windows->bytes + (__u64)window * CODE_BYTES, size,
                                                 (void *)(address - before))
                                 ? 0
                                 : size;
}

struct known_thread {
    __u64 id;
    __u64 state;
    __u64 first_state; // of all, at the last search that failed, mixed with its thread's id
    __u64 rests_until_ns;
};

// The kernel never runs this program inside itself, so each CPU has one of these.
struct work {
    struct sampled_interpreter interpreter;
    struct windows windows;
    struct python_walk walk;
    __u64 process_mark; // tells its code objects from those of any other process
    __u32 inner_tid;
    struct {
        __u64 interpreter; // the next
        __u64 state;       // the last that was looked at
        __u64 own;         // the best so far
        __u64 is_found;
    } search;
    struct python_item item;
    struct python_record record;
    struct python_reading_head head;
    struct python_item items[MAX_INSTANT_ITEMS];
};

struct code_copy {
    struct python_record record;
    struct python_item item;
    __u8 pieces[STRINGS_BYTES + PIECE_HEAD_BYTES + MAX_SENT_TABLE_BYTES];
};

const volatile struct sampler_constants constants SEC(".rodata.constants") = {0};

// By pid, in the recorder's namespace.
DEFINE_MAP(processes, BPF_MAP_TYPE_LRU_HASH, __u32, struct sampled_interpreter, MAX_PROCESSES);
DEFINE_MAP(recent, BPF_MAP_TYPE_ARRAY, __u32, struct sampled_interpreter, RECENT_INTERPRETERS);
// What is pushed out of these two is just looked for, or sent, again.
DEFINE_MAP(threads, BPF_MAP_TYPE_ARRAY, __u32, struct known_thread, THREAD_SLOTS);
DEFINE_MAP(sent, BPF_MAP_TYPE_ARRAY, __u32, __u64, SENT_SLOTS);
DEFINE_MAP(works, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct work, 1);
DEFINE_MAP(copies, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct code_copy, 1);
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

INLINE void *lookup(void *map, __u32 key)
{
    return bpf_map_lookup_elem(map, &key);
}

INLINE __u64 word_at(__u64 address)
{
    __u64 word = 0;
    bpf_probe_read_user(&word, sizeof word, (void *)address);
    return word;
}

// Leaves out what cannot be read, and the recorder finds it missing.
__noinline int add_piece(struct code_copy *copy, __u64 address, __u64 size)
{
    if (!copy)
        return 0;
    __u64 at = copy->record.size - __builtin_offsetof(struct code_copy, pieces);
    size = (size + 7) & ~7ULL;
    barrier_var(at);
    barrier_var(size);
    if (at > STRINGS_BYTES || size > MAX_SENT_TABLE_BYTES)
        return 0;
    __u64 *piece = (__u64 *)(copy->pieces + at);
    piece[0] = address;
    piece[1] = size;
    if (!bpf_probe_read_user(piece + 2, size, (void *)address))
        copy->record.size += PIECE_HEAD_BYTES + size;
    return 0;
}

INLINE void add_string(struct code_copy *copy, const struct python_layout *layout, __u64 string)
{
    __u64 fields = string + layout->header_bytes;
    __u64 length = word_at(fields + PYTHON_SIZE);
    __u64 state = word_at(fields + PYTHON_STRING_STATE) >> layout->string.kind_shift;
    add_piece(copy, string, python_string_bytes(layout, length, state));
}

__noinline int send_code(struct work *work)
{
    if (!work)
        return 0;
    const struct python_layout *layout = &work->interpreter.layout;
    struct code_copy *copy = lookup(&copies, 0);
    if (!copy)
        return 0;
    __u64 code = work->item.code;
    __u64 table = word_at(code + layout->code.line_table) + layout->header_bytes;
    copy->record = work->record;
    copy->record.type = PYTHON_RECORD_CODE;
    copy->record.size = __builtin_offsetof(struct code_copy, pieces);
    copy->item = work->item;
    // The line table is the last of the fields that are read.
    add_piece(copy, code, layout->code.line_table + sizeof(__u64));
    add_string(copy, layout, word_at(code + layout->code.name));
    add_string(copy, layout, word_at(code + layout->code.file));
    add_piece(copy, table, PYTHON_BYTES_DATA + word_at(table + PYTHON_SIZE));
    __u64 size = copy->record.size;
    barrier_var(size);
    return size <= sizeof *copy && !bpf_ringbuf_output(&ring, copy, size, BPF_RB_NO_WAKEUP);
}

INLINE void send_if_new(struct work *work)
{
    __u64 mark = work->item.identity ^ work->process_mark;
    __u64 *last_sent = lookup(&sent, mark % SENT_SLOTS);
    if (last_sent && *last_sent != mark && send_code(work))
        *last_sent = mark;
}

__noinline int next_item(struct work *work)
{
    if (!work)
        return false;
    // From 3.11, a frame's callers mostly lie just below it.
    __u64 frame = work->walk.frame;
    __u64 before = work->interpreter.layout.minor >= 11 ? frame % PAGE_BYTES : 0;
    if (!work->walk.owes_entry && frame)
        show(&work->windows, FRAMES_WINDOW, frame, FRAME_BYTES,
             before < FRAMES_BYTES - FRAME_BYTES ? before : FRAMES_BYTES - FRAME_BYTES);
    return python_walk_next(&work->interpreter.layout, VIEW(work, FRAMES_WINDOW), &work->walk,
                            &work->item);
}

__noinline int identify_item(struct work *work)
{
    if (!work)
        return false;
    const struct python_layout *layout = &work->interpreter.layout;
    __u64 code = work->item.code;
    show(&work->windows, CODE_WINDOW, code, CODE_BYTES, 0);
    uint64_t file;
    if (!layout->code.serial &&
        read_window(&work->windows, CODE_WINDOW, code + layout->code.file, sizeof file, &file))
        show(&work->windows, FILE_WINDOW, file, CODE_BYTES, 0);
    return python_walk_identify(layout, VIEW(work, CODE_WINDOW), &work->walk, &work->item);
}

// Returns whether there may be more.
INLINE bool add_item(struct work *work)
{
    __u64 last_code = work->item.code;
    __u64 last_identity = work->item.identity;
    if (!next_item(work))
        return false;
    if (work->item.code == last_code)
        work->item.identity = last_identity;
    else if (work->item.code && identify_item(work))
        send_if_new(work);
    __u64 count = work->head.count;
    barrier_var(count);
    if (count >= MAX_INSTANT_ITEMS || work->windows.read_count > MAX_READS) {
        work->head.flags |= PYTHON_READING_IS_CUT;
        return false;
    }
    work->items[count] = work->item;
    work->head.count++;
    return true;
}

static long walk_step(__u32 index, struct work **work)
{
    return !add_item(*work);
}

__noinline __u64 thread_of_state(struct work *work, __u64 state)
{
    if (!work)
        return 0;
    return python_thread_id(&work->interpreter.layout, VIEW(work, WINDOW_COUNT), &work->walk,
                            state);
}

// A thread has a state for each interpreter that it has been in. The one with frames is wanted.
__noinline int consider_state(struct work *work, __u64 state)
{
    if (!work || !state || thread_of_state(work, state) != work->inner_tid)
        return false;
    python_walk_begin(&work->interpreter.layout, VIEW(work, WINDOW_COUNT), state, &work->walk);
    work->search.own = state;
    // From 3.15, a state always has one entry.
    work->search.is_found =
        work->walk.frame && (work->interpreter.layout.minor < 15 ||
                             word_at(work->walk.frame + work->interpreter.layout.frame.previous));
    return work->search.is_found != 0;
}

// Returns whether the search goes on. The lists may be changing, so they can lead anywhere.
__noinline int next_state(struct work *work)
{
    if (!work)
        return false;
    const struct python_layout *layout = &work->interpreter.layout;
    if (work->search.state) {
        work->search.state = word_at(work->search.state + layout->thread.next);
    } else if (work->search.interpreter) {
        work->search.state = word_at(work->search.interpreter + layout->interpreter.threads);
        work->search.interpreter = word_at(work->search.interpreter + layout->interpreter.next);
    } else {
        return false;
    }
    return !consider_state(work, work->search.state);
}

static long search_step(__u32 index, struct work **work)
{
    return !next_state(*work);
}

// Begins the walk, and returns the thread's state; or 0 if it has no frames. A thread of a native
// library has none, and must not go through all the others' each time. A new state is put first.
INLINE __u64 find_state(struct work *work, struct known_thread *thread)
{
    const struct python_layout *layout = &work->interpreter.layout;
    __builtin_memset(&work->search, 0, sizeof work->search);
    if (consider_state(work, thread->state))
        return work->search.own;
    work->search.interpreter = word_at(layout->runtime_address + layout->runtime.interpreters);
    __u64 first = word_at(work->search.interpreter + layout->interpreter.threads);
    first = python_mix(first, thread_of_state(work, first));
    if (first == thread->first_state && work->record.start_ns < thread->rests_until_ns)
        return 0;
    struct work *context = work;
    long steps = bpf_loop(MAX_SEARCH_STEPS, search_step, &context, 0);
    thread->state = work->search.own;
    thread->first_state = first;
    thread->rests_until_ns =
        work->search.is_found ? 0 : work->record.start_ns + steps * SEARCH_REST_NS;
    return work->search.is_found ? work->search.own : 0;
}

__noinline __u32 gil_flags(struct work *work, __u64 state)
{
    return work ? python_gil_flags(&work->interpreter.layout, VIEW(work, WINDOW_COUNT), &work->walk,
                                   state)
                : 0;
}

// A fork runs Python from its first moment, before the recorder can have heard of it.
INLINE struct sampled_interpreter *recognise_fork(__u32 pid)
{
    for (__u32 i = 0; i < RECENT_INTERPRETERS; i++) {
        struct sampled_interpreter *known = lookup(&recent, i);
        if (known && known->signature &&
            word_at(python_signature_address(&known->layout)) == known->signature) {
            bpf_map_update_elem(&processes, &pid, known, ONLY_IF_ABSENT);
            return known;
        }
    }
    return NULL;
}

__noinline __u64 fingerprint_registers(void)
{
    __u64 words[64 - __builtin_clzll(SAMPLED_REGISTER_WORDS)];
    bpf_probe_read_kernel(words, sizeof words,
                          (void *)bpf_task_pt_regs(bpf_get_current_task_btf()));
    __u64 sum = 0;
    for (unsigned i = 0; i < sizeof words / sizeof *words; i++)
        sum += SAMPLED_REGISTER_WORDS >> i & 1 ? register_fingerprint(words[i]) : 0;
    return sum;
}

INLINE void send_reading(struct work *work, struct known_thread *thread)
{
    __builtin_memset(work->windows.sizes, 0, sizeof work->windows.sizes);
    work->item.code = work->item.identity = 0;
    work->head = (struct python_reading_head){0};
    __u64 state = find_state(work, thread);
    if (state) {
        struct work *context = work;
        work->windows.read_count = 0;
        bpf_loop(MAX_INSTANT_ITEMS + 1, walk_step, &context, 0);
        work->head.flags |= gil_flags(work, state);
    }
    if (state && work->walk.is_broken) {
        work->head = (struct python_reading_head){PYTHON_READING_IS_BROKEN};
        thread->state = 0;
    }
    __u64 count = work->head.count;
    barrier_var(count);
    if (count > MAX_INSTANT_ITEMS)
        return;
    __u64 size = sizeof work->record + sizeof work->head + count * sizeof work->item;
    work->record.size = size;
    work->record.end_ns = bpf_ktime_get_ns();
    bpf_ringbuf_output(&ring, &work->record, size, BPF_RB_NO_WAKEUP);
}

SEC("perf_event") int read_python(void *sample)
{
    __u64 id = bpf_get_current_pid_tgid();
    struct bpf_pidns_info ids = {(__u32)id, id >> 32};
    if (constants.namespace.inode &&
        bpf_get_ns_current_pid_tgid(constants.namespace.device, constants.namespace.inode, &ids,
                                    sizeof ids))
        return KEEP_SAMPLE;
    struct known_thread *thread = lookup(&threads, (__u32)id % THREAD_SLOTS);
    struct work *work = lookup(&works, 0);
    if (!thread || !work)
        return KEEP_SAMPLE;
    struct sampled_interpreter *interpreter = lookup(&processes, ids.tgid);
    if (thread->id != id) {
        *thread = (struct known_thread){id};
        interpreter = interpreter ?: recognise_fork(ids.tgid);
    }
    struct bpf_pidns_info inner;
    if (!interpreter ||
        bpf_get_ns_current_pid_tgid(interpreter->namespace.device, interpreter->namespace.inode,
                                    &inner, sizeof inner))
        return KEEP_SAMPLE;
    work->interpreter = *interpreter;
    work->inner_tid = inner.pid;
    work->process_mark = python_mix(python_mix(0, interpreter->serial), ids.tgid);
    work->record = (struct python_record){.type = PYTHON_RECORD_READING,
                                          .tid = ids.pid,
                                          .cpu = bpf_get_smp_processor_id(),
                                          .start_ns = bpf_ktime_get_ns()};
    work->record.fingerprint = fingerprint_registers();
    send_reading(work, thread);
    return KEEP_SAMPLE;
}

char program_license[] SEC("license") = "Dual MIT/GPL";
