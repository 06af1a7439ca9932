#include "capture/probes/probe_notes.h"

enum {
    NOTE_OF_PROBE = 1
};

static struct cursor padded_slice(struct cursor *in, uint32_t size)
{
    struct cursor slice = cursor_slice(in, size);
    cursor_bytes(in, -size % 4);
    return slice;
}

struct error *probe_notes_parse(struct cursor section, probe_note_list *notes)
{
    while (cursor_left(&section)) {
        uint32_t owner_bytes = cursor_u32(&section);
        uint32_t bytes = cursor_u32(&section);
        uint32_t type = cursor_u32(&section);
        struct cursor owner = padded_slice(&section, owner_bytes);
        struct cursor in = padded_slice(&section, bytes);
        TRY(cursor_check(&section, "a note"));
        if (type != NOTE_OF_PROBE || strcmp(cursor_string(&owner), "sonde") != 0)
            continue;
        struct probe_note note = {.address = cursor_u64(&in)};
        note.line = cursor_u32(&in);
        note.role = cursor_u8(&in);
        note.has_data = cursor_u8(&in);
        note.is_nop = cursor_u8(&in);
        cursor_u8(&in);
        note.name = cursor_string(&in);
        note.file = cursor_string(&in);
        TRY(cursor_check(&in, "a probe's note"));
        if (note.address)
            vector_push(notes, note);
    }
    return NULL;
}
