// Names for what descriptors are open on. They are those of /proc, but that a socket has its
// addresses where it has any.
#pragma once

#include "base/buffer.h"
#include "capture/kernel/records.h"
#include "state/descriptors.h"

// Appends the name. `unix_name` is for a Unix socket, and may be NULL.
void file_record_name(const struct file_record *record, size_t size, const char *unix_name,
                      struct buffer *out);
// Appends a struct sockaddr as text; nothing for one of another family.
void socket_address_name(const void *address, size_t size, struct buffer *out);

// Reads a process's descriptors from /proc. Looking up sockets is slow, so it stops at that time.
void descriptors_read(uint32_t pid, uint64_t deadline_ns, struct descriptor_table *table);
