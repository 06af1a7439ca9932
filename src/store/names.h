// Name chunks, in both directions: the functions, files and lines of an epoch's frames. They have
// strings of their own so that another thread can write them, at its own pace.
#pragma once

#include "store/definitions.h"
#include "store/output.h"

// All zeros is ready for use. One thread at a time.
struct name_writer {
    uint32_t epoch;
    struct string_pool strings;
    size_t strings_written;
    u64_vector rows;
};

// Epochs must not go back. A frame may be named again after a flush; the later names hold.
void name_writer_add(struct name_writer *writer, struct output *output, uint32_t epoch,
                     frame_id frame, const struct location_text *names, size_t count);
void name_writer_flush(struct name_writer *writer, struct output *output);
void name_writer_cleanup(struct name_writer *writer);

MUST_USE struct error *names_decode(struct cursor in, struct epoch_ids *ids,
                                    struct catalog *catalog);
