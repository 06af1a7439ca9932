// The one interface of all importers: another tool's file or folder in, a recording out. Each is a
// line of src/pipeline/importers.c.
#pragma once

#include "import/input.h"
#include "model/info.h"
#include "store/names.h"
#include "store/writer.h"

// Where the files that were profiled may be. Any member may be NULL.
struct import_options {
    const text_vector *symbol_directories; // a symfs is one of them

    const char *kallsyms;
};

// The clock of an input that has no times, such as folded stacks.
#define CLOCK_NONE "none"

struct import {
    struct input *input;
    const struct import_options *options;
    // Set "sources", which tells the summary what to show, and "command" if it is known.
    struct info facts;

    // These exist from import_begin() on. More streams may be added to the writer.
    struct writer *writer;
    struct catalog *catalog; // another one after each new epoch
    uint32_t stream;

    struct output *output;
    struct name_writer names;
    struct string_pool sampled_events;
};

struct importer {
    const char *format;  // a word, stored as the fact "import.format"
    const char *summary; // for help
    // Folders are shown only to those that set `folders`, and files only to the others.
    bool (*recognise)(const struct input_head *head);
    // A failure of the input (input_check) takes the place of whatever this returns. Schemas of
    // its own must last until it has called writer_flush().
    MUST_USE struct error *(*run)(struct import *import);
    bool folders;
};

// Call this once, before interning or emitting. No event can be earlier than `begin_ns`. `clock` is
// "monotonic" if that is known, another name, or CLOCK_NONE.
void import_begin(struct import *import, const char *clock, uint64_t begin_ns);
// On the import's own stream, in time order; see writer_emit().
void import_emit(struct import *import, enum event_kind kind, uint64_t time_ns, thread_id thread,
                 const void *values);
// Keeps memory flat where the input is long: call it now and then between events. When it returns
// true, every id is void, and live state is to be restated (see store/writer.h).
bool import_next_epoch(struct import *import);

thread_id import_thread(struct import *import, uint32_t pid, uint32_t tid, const char *comm);
// A frame of which only the function is known. `module` may be NULL.
frame_id import_named_frame(struct import *import, const char *function, const char *module);
// Gives a frame its functions, files and lines, innermost first. Native frames that get none are
// named when the recording is read.
void import_name_frame(struct import *import, frame_id frame, const struct location_text *names,
                       size_t count);
// A warning, which every report repeats.
void import_note(struct import *import, const char *format, ...) PRINTF_LIKE(2, 3);

// Says that the input ends before it should. `why` is a clause.
void import_cut_short(struct import *import, const char *why);

// Runs an importer into a file, which gets its name only if all goes well. `options` may be NULL.
MUST_USE struct error *import_run(const struct importer *importer, struct input *input,
                                  const struct import_options *options,
                                  const struct file_settings *file);
