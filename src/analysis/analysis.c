#include "analysis/analysis.h"

void quality_note(struct quality *quality, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    string_list_add_once(&quality->notes, string_format_list(format, arguments));
    va_end(arguments);
}
