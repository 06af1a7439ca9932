// What the host and sonde-recorder say to each other. They come from one build, so nothing here is
// kept compatible. Numbers are varints, and texts end with NUL.
//
//     host ── link ── server ── link ── worker ── the command
//
// The worker runs `record`, `snapshot` or `timeout`. The server outlives it, carries the standard
// streams, serves files, and cleans up.
#pragma once

#include "base/clock.h"

// The recorder's first output, after which messages begin.
#define RECORDER_GREETING "sonde-recorder " SONDE_VERSION " is ready"
// Each side sends something every second, and takes this much silence for a dropped link.
#define LINK_PATIENCE_NS SECONDS(30)

enum message_type {
    // In both directions.
    MESSAGE_PING = 1,
    MESSAGE_STREAM_DATA, // stream, then bytes; none at its end
    MESSAGE_STREAM_ACK,  // stream, then 1, or 0 if nothing more can be written

    // From the host.
    MESSAGE_RUN,     // 1 if both outputs go to one place, then the words of the command line
    MESSAGE_SIGNAL,  // number, then 1 if it came from the terminal
    MESSAGE_READ,    // file, offset, size
    MESSAGE_RELEASE, // file
    MESSAGE_REPLY,   // to the worker: an error or "", a size, a path

    // From the worker.
    MESSAGE_CHUNK, // type, flags, epoch, stream, begin, end, schemas, then the packed contents
    MESSAGE_OFFER, // file, size, offset of its code, identity, path; see OFFERED_KERNEL
    MESSAGE_PUBLISH,
    MESSAGE_COPY,   // has a reply
    MESSAGE_FINISH, // has a reply

    // From the server.
    MESSAGE_FILE_DATA, // packed bytes; fewer than were asked for at the end of the file
    MESSAGE_EXIT,      // the worker's wait status
};

// The path under which kallsyms is offered. Its size is given as 0.
#define OFFERED_KERNEL "[kernel]"
#define MAX_READ_BYTES MIB(1)
