// Names new frames and appends the names to the recording, on a thread of its own: loading debug
// information, or downloading it, must not hold up capture. Call it from one thread.
#pragma once

#include "elf/binary.h"
#include "model/catalog.h"
#include "store/output.h"

struct namer;

// `output` and `debug_directories` must outlive the namer.
MUST_USE struct error *namer_create(struct output *output, const text_vector *debug_directories,
                                    struct namer **result);
void namer_destroy(struct namer *namer);
DEFINE_SCOPED(namer)

void namer_add_native(struct namer *namer, frame_id frame, struct binary *binary,
                      uint64_t file_offset);
// The same with no line and nothing inlined, for a frame that few will look at.
void namer_add_symbol(struct namer *namer, frame_id frame, struct binary *binary,
                      uint64_t file_offset);
void namer_add_kernel(struct namer *namer, frame_id frame, uint64_t address);
// Copies the strings, of which `unit` is not used.
void namer_add_named(struct namer *namer, frame_id frame, struct location_text name);
// Starts on the frames added so far. Their definitions must have been flushed.
void namer_submit(struct namer *namer, uint32_t epoch);

// Calls output_save() once the names of all that was submitted have been appended.
void namer_then_save(struct namer *namer, struct save_point point);

// Says that nothing more will be submitted.
void namer_close(struct namer *namer);
// After closing, waits up to `timeout_ns` for the work to end, and says whether it has.
bool namer_wait(struct namer *namer, uint64_t timeout_ns);
// Gives up downloads, now and from now on.
void namer_cancel_downloads(struct namer *namer);
// Warnings for the user, once the work has ended.
const string_list *namer_notes(const struct namer *namer);
