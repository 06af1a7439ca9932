// Carries a command's standard streams over a link. Each has a thread and a window of its own, so a
// reader that stalls holds up only its writer, as it would on one machine.
#pragma once

#include "remote/link.h"

enum {
    STREAM_COUNT = 3
};

struct streams;

struct streams *streams_create(struct link *link);
// Waits until what has arrived is written. The link must be broken by then.
void streams_destroy(struct streams *streams);
DEFINE_SCOPED(streams)

// Each takes `fd`. One sends what it reads from it, and the other writes to it what arrives.
MUST_USE struct error *streams_send_from(struct streams *streams, unsigned number, int fd);
MUST_USE struct error *streams_deliver_to(struct streams *streams, unsigned number, int fd);

// For a message about a stream. It never waits. False if the message is malformed.
bool streams_take(struct streams *streams, const struct message *message);
// Sends what can be read now, and then no more: a daemon may keep a pipe open for good.
void streams_finish_sending(struct streams *streams);
