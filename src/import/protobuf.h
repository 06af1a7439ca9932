// Unpacking a protocol buffer within a bound on memory: two bytes can stand for a whole struct.
#pragma once

#include "base/cursor.h"

enum {
    MAX_PROTOBUF_BYTES = 256 << 20,
    // The unpacked message may take this many times the size of the packed one, plus 16 MiB.
    MAX_PROTOBUF_GROWTH = 32,
};

struct ProtobufCMessageDescriptor;

MUST_USE struct error *protobuf_unpack(const struct ProtobufCMessageDescriptor *type,
                                       struct cursor in, void *message_address);
// SCOPED(protobuf) frees a pointer to any message.
void protobuf_cleanup(void *message_address);
