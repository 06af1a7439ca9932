#include "history/session.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"

struct error *session_open(struct session *session, void (*inform)(const char *progress))
{
    *session = (struct session){.quality = UNKNOWN_QUALITY,
                                .random = clock_now_ns() ^ (uint64_t)getpid() << 32,
                                .inform = inform};
    SCOPED(memory) char *program = proc_own_program();
    if (!*program)
        return error_new("cannot find sonde's own file; is /proc mounted?");
    session->program = string_pool_keep(&session->strings, program);
    return launcher_create(&session->launcher);
}

void session_cleanup(struct session *session)
{
    launcher_cleanup(&session->launcher);
    string_list_cleanup(&session->quality.notes);
    string_pool_cleanup(&session->strings);
}

const char *session_format(struct session *session, const char *format, ...)
{
    SCOPED(memory) char *text = FORMAT_ARGUMENTS(format);
    return string_pool_keep(&session->strings, text);
}

const char *session_quote(struct session *session, const char *word)
{
    SCOPED(buffer) struct buffer quoted = {0};
    text_append_shell_word(&quoted, word);
    return string_pool_keep(&session->strings, buffer_text(&quoted));
}

const char *session_file(struct session *session, const char *name)
{
    return session_format(session, "%s/%04u-%s", launcher_scratch(session->launcher),
                          ++session->files, name);
}

void session_say(const struct session *session, const char *format, ...)
{
    SCOPED(memory) char *text = FORMAT_ARGUMENTS(format);
    session->inform(text);
}

struct error *session_excuse(struct session *session, struct error *error, const char *format, ...)
{
    if (!error || launcher_interrupt(session->launcher))
        return error;
    SCOPED(memory) char *text = FORMAT_ARGUMENTS(format);
    quality_note(&session->quality, "%s: %s", text, error->message);
    error_destroy(error);
    return NULL;
}

struct error *session_run(struct session *session, struct launch launch, struct run_cost *cost)
{
    const char *variables[] = {
        session->root ? session_format(session, "SONDE_ROOT=%s", session->root) : NULL, NULL};
    launch.variables = variables;
    return launcher_run(session->launcher, &launch, cost);
}

void session_open_report(struct session *session, struct table_sink *sink, const char *view,
                         const char *subject)
{
    table_sink_open(sink,
                    &(struct report_head){view, &session->quality, subject, .notes_only = true});
}
