// Static probes, from the notes that <sys/sdt.h> leaves in a binary (SystemTap's "UserSpace Probe
// Implementation"). Limits: MAX_UPROBE_FETCHES arguments; one that is in a vector register, or at a
// symbol, is unknown.
#pragma once

#include "base/cursor.h"
#include "capture/uprobes/uprobes.h"

struct usdt_argument {
    bool known;
    bool is_signed;
    bool is_real;
    uint8_t bytes;
    uint8_t shift; // in bits, as for %ah
};

struct usdt_probe {
    uint64_t address; // as linked
    uint64_t base;    // where .stapsdt.base was then
    uint64_t semaphore;
    const char *provider; // these point into the note
    const char *name;
    size_t argument_count;
    struct usdt_argument arguments[MAX_UPROBE_FETCHES];
    struct uprobe_fetch fetches[MAX_UPROBE_FETCHES];
};

// Reads the body of one note.
bool usdt_parse(struct cursor note, struct usdt_probe *probe);
// Appends the arguments of a hit, with spaces between them.
void usdt_format(const struct usdt_probe *probe, const struct uprobe_hit *hit, struct buffer *out);

enum usdt_side {
    USDT_ALONE,
    USDT_BEGIN,
    USDT_END
};

// By the end of its name, as in "gc__start" and "gc__done". Sets the length of the rest.
enum usdt_side usdt_side_of(const char *name, size_t *stem_length);
