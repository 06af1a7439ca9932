// Finds an instruction's line in a code object's table: Objects/lnotab_notes.txt of CPython for 3.9
// and 3.10, and InternalDocs/code_objects.md for later versions.
#pragma once

#include "base/cursor.h"

// An instruction that has no line of its own gets that of the one before it.
uint32_t python_line_at(uint32_t minor, struct cursor table, uint32_t first_line, int64_t offset);
