// Turns the decoder's messages into a recording.
#pragma once

#include "import/import.h"

struct ctf_receiver;

struct ctf_receiver *ctf_receiver_create(struct import *import);
// Flushes the import's writer, which refers to the receiver's schemas.
void ctf_receiver_destroy(struct ctf_receiver *receiver);
DEFINE_SCOPED(ctf_receiver)

// Takes the messages of one block.
MUST_USE struct error *ctf_receive(struct ctf_receiver *receiver, struct cursor block);
// After the last block. It is an error if the decoder ended early and gave no event.
MUST_USE struct error *ctf_receiver_finish(struct ctf_receiver *receiver);
