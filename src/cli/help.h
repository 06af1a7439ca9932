// The manual in its three forms, all made from the commands' tables.
#pragma once

#include <stdio.h>

#include "cli/command.h"

#define SONDE_TAGLINE "a profiler and tracer for Linux, for unmodified programs"

void help_write_overview(FILE *out);
void help_write_command(FILE *out, const struct command *command);
void man_page_write(FILE *out);

void shell_choices(text_vector *choices);
// `shell` is one of shell_choices().
void completion_write(FILE *out, const char *shell);
