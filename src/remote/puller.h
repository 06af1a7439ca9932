// Gets the files that a recorder offers: from this machine if they are here, or else over the link
// and into the cache. One thread pulls, and others may feed, hurry or cancel it.
// Limit: a file of 4 GiB.
#pragma once

#include <stdatomic.h>

#include "base/queue.h"
#include "remote/link.h"
#include "symbols/debug_file.h"

struct puller {
    struct link *link;
    struct queue *arrived; // of messages; whoever receives closes it when the link ends
    struct debug_search search;
    void (*inform)(const char *progress);
    atomic_bool hurried; // until then it pulls slowly, to leave the target undisturbed
    atomic_bool cancelled;
    uint64_t pulled_bytes;
};

struct offer {
    uint64_t number;
    uint64_t size;
    uint64_t code_offset;
    const char *identity;
    const char *path;
};

// Its texts point into the message.
bool offer_decode(const struct message *message, struct offer *offer);

// The binary, checked against the offer. If it is not to be had, NULL and a note.
struct binary *puller_get_binary(struct puller *puller, const struct offer *offer);
// Says whether the kernel's symbols are now in the cache, under the offer's identity.
bool puller_get_kernel(struct puller *puller, const struct offer *offer);
