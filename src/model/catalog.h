// The things that events refer to by id: strings, modules, threads, frames and stacks, and the
// names of frames. Ids are dense, equal things have equal ids, and 0 always means "none".
// One thread at a time. Pointers to records last until the next intern of that kind.
#pragma once

#include "base/pool.h"

typedef uint32_t string_id;
typedef uint32_t module_id;
typedef uint32_t thread_id;
typedef uint32_t frame_id;
typedef uint32_t stack_id;

struct module {
    string_id path;     // as the target saw it, or a name in brackets such as "[vdso]"
    string_id identity; // a hex build id, or "xxh3:" and a hash of the contents; 0 if unknown
};

// A thread under one name. Renaming it, or an exec, gives another id with the same generation.
struct thread {
    uint32_t pid;
    uint32_t tid;
    uint32_t generation; // tells apart threads that had the same tid
    string_id comm;
};

// These numbers are stored in recordings.
enum frame_kind {
    FRAME_NATIVE = 0,    // `offset` is in the module's file
    FRAME_KERNEL = 1,    // `offset` is an address
    FRAME_JIT = 2,       // `offset` is an address; `generation` tells apart code that reused it
    FRAME_NAMED = 3,     // only `name` is known, as in imported text
    FRAME_SYNTHETIC = 4, // `name` is a marker of ours, such as "[cut]"
    // Of these, `name` is the function and `offset` the line in `file`. If other functions of that
    // file may have the name, `generation` is the line where this one starts.
    FRAME_PYTHON = 5,
    FRAME_JAVA = 6,
    FRAME_JAVASCRIPT = 7,
};

// Such a frame holds its own names, and has them as its one location.
static inline bool frame_kind_is_source(uint32_t kind)
{
    return kind >= FRAME_PYTHON && kind <= FRAME_JAVASCRIPT;
}

// These bits are stored in recordings.
enum frame_flag {
    FRAME_OF_INTERPRETER = 1, // a runtime's own, in a stack that has the frames of its language
};

// The root of a stack whose outer frames are not known.
#define FRAME_NAME_CUT "[cut]"
// Stands for the frames of one of sonde's agents.
#define FRAME_NAME_SONDE "[sonde]"
// Code that a runtime generated for its own use.
#define FRAME_NAME_STUB "[stub]"
// An address in no known mapping.
#define FRAME_NAME_UNKNOWN "[unknown]"

// A caller's offset is its return address minus one, so that it lies inside the call.
struct frame {
    uint64_t offset;
    uint32_t kind;
    module_id module;
    uint32_t generation;
    string_id name;
    string_id file;
    uint32_t flags;
};

// Stacks form a prefix tree, and a stack's id is that of its leaf. A parent's id is the lower one.
struct stack_node {
    stack_id parent;
    frame_id frame;
};

// These bits are stored in recordings.
enum location_flag {
    LOCATION_UNNAMED = 1, // `symbol` is a stand-in such as "libfoo.so+0x1a20"
    LOCATION_OF_GO = 2,   // the function was compiled from Go
};

// One function at a frame's address. Inlining gives a frame several, innermost first.
struct location {
    string_id symbol; // as linked: still mangled
    string_id unit;   // the file that defines it, which tells apart functions of one name
    string_id file;
    uint32_t line;
    uint32_t flags;
};

// The same with text in place of ids, for passing between catalogs and threads.
struct location_text {
    const char *symbol;
    const char *unit;
    const char *file;
    uint32_t line;
    uint32_t flags;
};

enum {
    MAX_FRAME_LOCATIONS = 256
};

struct locations {
    const struct location *items;
    size_t count;
};

struct location_range {
    uint32_t first;
    uint32_t count;
};

struct catalog {
    struct string_pool strings;
    struct pool modules;
    struct pool threads;
    struct pool frames;
    struct pool stacks;
    VECTOR(struct location) locations;
    VECTOR(struct location_range) names; // by frame
};

struct catalog *catalog_create(void);
void catalog_destroy(struct catalog *catalog);
DEFINE_SCOPED(catalog)

string_id catalog_intern_string(struct catalog *catalog, const char *text);
module_id catalog_intern_module(struct catalog *catalog, const char *path, const char *identity);
thread_id catalog_intern_thread(struct catalog *catalog, struct thread thread);
frame_id catalog_intern_frame(struct catalog *catalog, struct frame frame);
frame_id catalog_intern_marker(struct catalog *catalog, const char *name);
// The stack in which `parent` calls `frame`.
stack_id catalog_intern_stack(struct catalog *catalog, stack_id parent, frame_id frame);

// Replaces the frame's names.
void catalog_name_frame(struct catalog *catalog, frame_id frame, const struct location_text *names,
                        size_t count);
// Empty for a frame that has not been named.
struct locations catalog_locations(const struct catalog *catalog, frame_id frame);

static inline const char *catalog_string(const struct catalog *catalog, string_id id)
{
    return string_pool_get(&catalog->strings, id);
}

static inline const struct module *catalog_module(const struct catalog *catalog, module_id id)
{
    return pool_get(&catalog->modules, id);
}

static inline const struct thread *catalog_thread(const struct catalog *catalog, thread_id id)
{
    return pool_get(&catalog->threads, id);
}

static inline const struct frame *catalog_frame(const struct catalog *catalog, frame_id id)
{
    return pool_get(&catalog->frames, id);
}

static inline const struct stack_node *catalog_stack(const struct catalog *catalog, stack_id id)
{
    return pool_get(&catalog->stacks, id);
}

// The file name of a module, without its folder; "" for no module.
const char *catalog_module_name(const struct catalog *catalog, module_id id);
