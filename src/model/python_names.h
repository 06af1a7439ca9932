// Names that the recorder gives to frames of Python programs, and that views know.
#pragma once

// CPython's own work, outside any Python function: its start, say.
#define FRAME_NAME_INTERPRETER "[interpreter]"
