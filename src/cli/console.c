#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"

static const struct {
    const char *name;
    struct table_sink *(*create)(struct render_settings settings);
} formats[] = {{"text", text_sink_create}, {"json", json_sink_create}, {"csv", csv_sink_create}};

void console_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    SCOPED(memory) char *message = string_format_list(format, arguments);
    va_end(arguments);
    SCOPED(buffer) struct buffer line = {0};
    text_append_clean(&line, message, TEXT_PRINTABLE);
    fprintf(stderr, "sonde: %s\n", buffer_text(&line));
}

void console_warn(const char *note)
{
    console_say("note: %s", note);
}

void console_say_quality(const struct quality *quality)
{
    SCOPED(memory) char *line = quality_line(quality);
    console_say("%s", line);
    VECTOR_EACH(note, &quality->notes)
        console_warn(*note);
}

void format_choices(text_vector *choices)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        vector_push(choices, formats[i].name);
}

struct table_sink *console_sink(const char *format, uint64_t limit, uint64_t default_limit)
{
    struct render_settings settings = {
        .out = stdout, .limit = limit, .default_limit = default_limit};
    if (isatty(STDOUT_FILENO)) {
        const char *no_colour = getenv("NO_COLOR");
        settings.colour =
            !(no_colour && *no_colour) && !text_equals(getenv("TERM") ?: "dumb", "dumb");
        struct winsize window;
        if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0)
            settings.width = window.ws_col;
    }
    size_t chosen = COUNT_OF(formats) - 1;
    while (chosen && !(format && text_equals(format, formats[chosen].name)))
        chosen--;
    return formats[chosen].create(settings);
}
