// Turns events into chunks. Sources intern what their events refer to in the writer's catalog, and
// the writer stores each definition before its first use. One thread at a time.
//
// A new epoch starts an empty catalog: every id from before it is void, and each source restates
// its live state, so that the epoch can be read without the ones before it.
#pragma once

#include "model/event.h"
#include "store/output.h"

struct writer;

// `output` must outlive the writer. The first epoch starts at `begin_ns`.
struct writer *writer_create(struct output *output, uint64_t begin_ns);
// Drops whatever was not flushed.
void writer_destroy(struct writer *writer);
DEFINE_SCOPED(writer)

struct catalog *writer_catalog(const struct writer *writer);
uint32_t writer_epoch(const struct writer *writer);
// A generous guess at how many bytes of the file this epoch takes, names included.
uint64_t writer_epoch_bytes(const struct writer *writer);

// A stream is a sequence of events in time order. Where times tie, readers take the stream that
// was added first.
uint32_t writer_add_stream(struct writer *writer);
// Copies `values`, one for each field. A time before the stream's last is raised to it.
// `schema` must outlive the writer.
void writer_emit(struct writer *writer, uint32_t stream, const struct schema *schema,
                 uint64_t time_ns, thread_id thread, const void *values);
// Promises that the stream has nothing more before `time_ns`.
void writer_advance(struct writer *writer, uint32_t stream, uint64_t time_ns);

// Hands everything so far to the output.
void writer_flush(struct writer *writer);
// Flushes, and starts the next epoch where the earliest stream has got to.
void writer_start_epoch(struct writer *writer);
