// What the importers of sampled profiles share.
#pragma once

#include "import/import.h"

enum {
    MAX_IMPORTED_DEPTH = 1 << 16,
    MAX_IMPORTED_EVENTS = 4096,
};
// Of one sample or line, so that sums cannot overflow unnoticed.
#define MAX_IMPORTED_WEIGHT 1e18

// import_begin() for a profile of totals, which has no times and may have no threads.
void import_begin_totals(struct import *import);

// Lists a sampled event, if it is new, and gives its name for samples. The first one listed is what
// reports show. Commas become spaces, since lists of events are separated by them.
MUST_USE struct error *import_sampled_event(struct import *import, const char *name, uint64_t *id);

// A frame of which only the function is known, of kind FRAME_NAMED, FRAME_KERNEL or FRAME_JIT.
// NULL, "" and "[unknown]" are no name, and "[cut]" is our marker.
frame_id import_function(struct import *import, enum frame_kind kind, const char *function,
                         const char *module);
// The same, with a place in the source. `file` may be NULL.
frame_id import_source_line(struct import *import, enum frame_kind kind, const char *function,
                            const char *module, const char *file, uint32_t line);
// The same where `file` is known to define the function, as in a script, and so tells it from
// others of its name. In compiled code, a line may be from any file. `first_line` is where the
// function starts, which tells apart those of one file; 0 if that is not known. `kind` may
// also be a language's, such as FRAME_JAVASCRIPT, where the format says so.
frame_id import_script_line(struct import *import, enum frame_kind kind, const char *function,
                            const char *module, const char *file, uint32_t first_line,
                            uint32_t line);

// A frame of which only the address is known. `code` is NULL if it is in no mapping.
frame_id import_address(struct import *import, const struct mapping_event *code, uint64_t address);

// Sets the sample's stack and ending from frames, outermost first.
MUST_USE struct error *import_stack(struct import *import, const u32_vector *frames,
                                    struct sample_event *sample);
void frames_reverse(u32_vector *frames);

// For "nanoseconds" up to "seconds"; 0 for any other unit.
uint64_t time_unit_ns(const char *unit);
// Cuts spaces and tabs off both ends, in place.
char *text_trim(char *text);
// Whether one of the first lines of `head` passes the test, which may change the line.
bool input_head_has_line(const struct input_head *head, size_t lines, bool (*test)(char *line));
