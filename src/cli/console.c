#include "cli/console.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/text.h"

static const struct {
    const char *name;
    struct table_sink *(*create)(struct render_settings settings);
} formats[] = {{"text", text_sink_create}, {"json", json_sink_create}, {"csv", csv_sink_create}};

void console_say(const char *format, ...)
{
    SCOPED(memory) char *message = FORMAT_ARGUMENTS(format);
    SCOPED(buffer) struct buffer line = {0};
    text_append_clean(&line, message, TEXT_PRINTABLE);
    fprintf(stderr, "sonde: %s\n", buffer_text(&line));
}

void console_die_by(int number)
{
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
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

char *console_expand_path(const char *pattern, pid_t pid)
{
    if (!pattern)
        return NULL;
    char now[32];
    strftime(now, sizeof now, "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    struct buffer path = {0};
    for (const char *at = pattern; *at; at++) {
        bool is_code = at[0] == '%' && at[1] && strchr("pt%", at[1]);
        at += is_code;
        if (is_code && *at == 'p')
            buffer_format(&path, "%d", pid);
        else if (is_code && *at == 't')
            buffer_append_text(&path, now);
        else
            vector_push(&path, (uint8_t)*at);
    }
    return buffer_text(&path);
}

static char *diverted_path;

static void note_diversion(const char *path, const char *other_path)
{
    free(diverted_path);
    diverted_path = string_copy(other_path);
    console_say("note: another sonde is writing %s, so this recording is %s", path, other_path);
}

const char *console_saved_path(const char *path)
{
    return diverted_path ?: path;
}

void console_prepare_file(struct file_settings *file)
{
    file->since_unix_ns = clock_read_ns(CLOCK_REALTIME);
    file->diverted = note_diversion;
    SCOPED(account) struct account caller = {0};
    file->has_owner = account_of_sudo_caller(&caller);
    file->uid = caller.uid;
    file->gid = caller.gid;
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
