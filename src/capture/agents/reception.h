// Where agents that start during a recording come to be accepted. See agent/meeting.h.
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/vector.h"
#include "model/wire.h"

struct reception {
    struct wire_invitation invitation;
    int listener;
    int poller;         // not owned; made readable when there is something to take
    u64_vector callers; // connections that have said nothing yet
};

// An agent that has given the password, and waits.
struct arrival {
    pid_t pid;
    int segment_fd;
    int connection;
};

typedef VECTOR(struct arrival) arrival_vector;

// `reception` needs cleaning up even after a failure.
MUST_USE struct error *reception_open(struct reception *reception, int poller);
void reception_cleanup(struct reception *reception);

// Appends what a launched command needs to come here. With `preloaded_kind`, that includes the
// agent's library, which is found relative to this program.
MUST_USE struct error *reception_invite(const struct reception *reception, const char *variable,
                                        const char *preloaded_kind, string_list *environment);
// Appends. The caller owns the descriptors.
void reception_take(struct reception *reception, arrival_vector *arrivals);
// False if the agent has stopped waiting.
bool reception_accept(const struct reception *reception, const struct arrival *arrival);

// The path of lib/sonde/libsonde-KIND.so. The caller frees it.
char *agent_library_path(const char *kind);
