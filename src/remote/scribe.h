// The host's end of a remote recording: writes the chunks that arrive, and names their frames, on a
// thread of its own. Nothing that the other machine sends chooses a path to write to.
#pragma once

#include "remote/link.h"
#include "store/recording_file.h"

struct scribe_settings {
    struct file_settings file;
    const text_vector *symbol_directories; // may be NULL
    void (*warn)(const char *note);
    void (*inform)(const char *progress);
    // Called on the scribe's thread, once the recording is whole. May be NULL.
    void (*finished)(void *context);
    void *context;
};

struct scribe;

// Starts a file that has no name yet. Both arguments must outlive the scribe, and `link` is not
// used until a message is taken.
MUST_USE struct error *scribe_create(const struct scribe_settings *settings, struct link *link,
                                     struct scribe **result);
// Call it once no more messages will be taken. A recording that the worker did not finish is left
// cut short, with `note`, which may be NULL. Says whether there is a file.
bool scribe_close(struct scribe *scribe, const char *note);
void scribe_destroy(struct scribe *scribe);
DEFINE_SCOPED(scribe)

// For a message from the worker, or a file's data. It may take its bytes, and waits only for the
// disk. False if it is malformed.
bool scribe_take(struct scribe *scribe, struct message *message);
// Call it now and then: it tells the worker if the file cannot be written.
void scribe_check(struct scribe *scribe);
// If the recording has ended and only names are awaited, gives up pulling and downloading.
void scribe_give_up(struct scribe *scribe);
// Whether every message that was taken has been dealt with.
bool scribe_is_idle(const struct scribe *scribe);
