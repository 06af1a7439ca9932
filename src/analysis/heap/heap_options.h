#pragma once

#include "base/vector.h"

struct heap_options {
    const char *weight; // NULL lets each table choose
    text_vector suppression_files;
};

void heap_weight_choices(text_vector *choices);
