// Takes frames that would only be in the way out of the stacks of events, as they are read.
//
// - An interpreter's own frames, which the recorder has flagged. Their time then belongs to the
//   function that the interpreter was running.
// - Those of the static probe library, as symbols/agent_frames.h does for the shared ones. It is
//   part of the program's own file, so only names tell it apart, and those are known only now.
//   FRAME_NAME_SONDE stands for it.
#pragma once

#include "model/event.h"

// Set the first three; the rest starts as zeros.
struct hidden_frames {
    struct catalog *catalog;
    bool hides_interpreters;
    bool hides_probes;

    frame_id next_frame; // those before it have been looked at
    bool has_interpreters;
    // By stack; 0 until it is needed.
    u32_vector without_interpreters;
    u32_vector without_probes;
};

// Changes the events in place. Call it after late_names_update().
void hidden_frames_apply(struct hidden_frames *frames, struct event_batch events);
void hidden_frames_cleanup(struct hidden_frames *frames);
