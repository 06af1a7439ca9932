// The probes that a file declares: sonde/probe.h leaves a note for each in ".note.sonde".
#pragma once

#include "base/cursor.h"
#include "base/vector.h"

struct probe_note {
    uint64_t address;
    const char *name; // in the section's contents, like the file
    const char *file;
    uint32_t line;
    uint8_t role;
    bool has_data;
    bool is_nop;
};

typedef VECTOR(struct probe_note) probe_note_list;

// Appends those of the section, but not those whose code the linker has dropped.
MUST_USE struct error *probe_notes_parse(struct cursor section, probe_note_list *notes);
