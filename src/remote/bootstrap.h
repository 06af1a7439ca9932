// Talks a shell into taking sonde-recorder and the heap agent into a temporary folder, and running
// it. Nothing that the user wrote passes through that shell. Limit: the shell may print 64 KiB of
// its own before each answer.
#pragma once

#include "remote/link.h"

// What the recorder is run with, before the folder that it is to remove.
#define RECORDER_SERVE_FLAG "--serve"

// `link` leads to the shell's input and from its output. Afterwards it carries messages.
MUST_USE struct error *bootstrap_recorder(struct link *link);
