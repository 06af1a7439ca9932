// Takes the place of the file, and of naming, where the recording is kept on another machine.
// Calls come from the output's thread and the namer's.
#pragma once

#include "store/chunk.h"

struct binary;

// A chunk of this type is never stored. It asks for frames to be named, and travels with the others
// so that it comes after their definitions. Each request is the varints frame, flags, binary (as
// `offer` numbered it, or 0) and offset, then a name and a source file, which are empty if there is
// a binary, and the varint line.
enum {
    CHUNK_NAME_REQUESTS = 0x100
};

struct forwarder {
    MUST_USE struct error *(*append)(struct forwarder *forwarder, const struct chunk *chunk,
                                     const struct buffer *raw);
    MUST_USE struct error *(*publish)(struct forwarder *forwarder);
    // The other machine chooses the copy's name, and it replaces `*path`.
    MUST_USE struct error *(*copy)(struct forwarder *forwarder, char **path);
    MUST_USE struct error *(*finish)(struct forwarder *forwarder, uint64_t *file_bytes);
    // Lets the other machine pull the binary, and returns its number.
    uint64_t (*offer)(struct forwarder *forwarder, const struct binary *binary);
    // The same for the kernel's symbols.
    void (*offer_kernel)(struct forwarder *forwarder);
};
