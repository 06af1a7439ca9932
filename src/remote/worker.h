// The worker's end of a remote recording: a forwarder that sends everything to the server.
#pragma once

#include "base/map.h"
#include "remote/link.h"
#include "store/forwarder.h"

struct worker {
    struct forwarder forwarder; // first, so that it leads back to the rest
    struct link link;
    int files_fd;       // each offer's descriptor goes out on this, just before it
    struct map offered; // by number
    bool is_in_haste;   // it does not wait for the host to finish the recording
};

void worker_init(struct worker *worker, int link_fd, int files_fd);
void worker_cleanup(struct worker *worker);

// Takes the descriptor that belongs to the next offer, or gives -1.
int worker_receive_file(int files_fd);
