// Handing a segment to a recorder that expects it.
//
// An abstract socket can be reached after a change of user, root folder or /tmp, and tells the
// recorder the process's id outside any PID namespace. Anyone can take its name once the recorder
// is gone, so each side shows the other a secret.
#pragma once

#include "model/wire.h"

enum meeting_end {
    MEETING_ACCEPTED,
    MEETING_NOBODY, // the segment has not left this process
    MEETING_FAILED, // someone unknown may have the segment, so it must not be used
};

enum {
    INVITATION_DIGITS = 48
};

// Writes the digits, without a NUL, and returns their end.
char *meeting_spell(char *out, const struct wire_invitation *invitation);
// From the environment as it first was. Its name is 0 if there is none.
struct wire_invitation meeting_invitation(void);
enum meeting_end meeting_hold(const struct wire_invitation *invitation, int segment_fd);
