#include "import/protobuf.h"

#if SONDE_HAS_PROTOBUF
#include <protobuf-c/protobuf-c.h>

static void *allocate(void *context, size_t size)
{
    size_t *left = context;
    *left = excess_u64(*left, size);
    return *left ? memory_resize(NULL, max_u64(size, 1), 1) : NULL;
}

static void release(void *context, void *block)
{
    free(block);
}

struct error *protobuf_unpack(const struct ProtobufCMessageDescriptor *type, struct cursor in,
                              void *message_address)
{
    size_t left = MIB(16) + MAX_PROTOBUF_GROWTH * min_u64(cursor_left(&in), MAX_PROTOBUF_BYTES);
    ProtobufCAllocator allocator = {allocate, release, &left};
    void *message = protobuf_c_message_unpack(type, &allocator, cursor_left(&in), in.at);
    *(void **)message_address = message;
    if (!left)
        return error_new("it unpacks to more than the limit of %d times its size",
                         MAX_PROTOBUF_GROWTH);
    return message ? NULL : error_new("its protocol buffer is malformed or ends early");
}

void protobuf_cleanup(void *message_address)
{
    protobuf_c_message_free_unpacked(*(void **)message_address, NULL);
}
#endif
