#include "cli/remote.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "capture/agents/agent_socket.h"
#include "cli/console.h"
#include "remote/agent_fit.h"
#include "remote/client.h"
#include "store/recording.h"

struct forwarder *remote_forwarder;
static string_list given_words;

void remote_keep_words(char *const *words)
{
    while (*words)
        vector_push(&given_words, string_copy(*words++));
    vector_push(&given_words, NULL);
}

static void inform(const char *progress)
{
    console_say("%s", progress);
}

static void stay_quiet(const char *text)
{
}

struct error *remote_record(const char *on, struct record_request *request, bool has_command,
                            bool quiet, int *status)
{
    console_prepare_file(&request->recorder.file);
    const struct remote_request client = {on,
                                          given_words.items,
                                          has_command,
                                          {request->recorder.file,
                                           &request->recorder.debug_directories, console_warn,
                                           quiet ? stay_quiet : inform}};
    int wait_status = 0;
    TRY(remote_client_run(&client, &wait_status));
    // The closing line came from the target, which knows only the name that was asked for.
    const char *asked = request->recorder.file.path;
    if (console_saved_path(asked) != asked)
        console_say("this recording is %s, not %s", console_saved_path(asked), asked);
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGINT)
        return error_new("the recorder on the target was killed by SIG%s",
                         sigabbrev_np(WTERMSIG(wait_status)) ?: "RT");
    *status = WIFSIGNALED(wait_status) ? EXIT_BY_CTRL_C : WEXITSTATUS(wait_status);
    return NULL;
}

struct error *remote_prepare_target(struct record_request *request)
{
    struct recorder_settings *settings = &request->recorder;
    settings->file.forwarder = remote_forwarder;
    const char *program = request->command ? request->command[0] : NULL;
    if (!remote_forwarder || !program)
        return NULL;
    SCOPED(memory) char *agent = agent_library_path("heap");
    if (settings->capture.heap.mode)
        TRY_IN(agent_check_fit(agent, program, request->account),
               "--heap cannot be used on this target");
    // The agents are built alike, so the answer for one is the answer for all.
    SCOPED(error)
    struct error *misfit = agent_check_fit(agent, program, request->account);
    if (misfit)
        snprintf(settings->capture.agent_misfit, sizeof settings->capture.agent_misfit, "%s",
                 misfit->message);
    return NULL;
}

struct pending_diagnosis {
    const struct remote_diagnosis *request;
    int fd;
};

static void show(void *context)
{
    const struct pending_diagnosis *pending = context;
    SCOPED(recording) struct recording *recording = NULL;
    error_destroy(recording_open(fcntl(pending->fd, F_DUPFD_CLOEXEC, 0), &recording));
    uint64_t pid = recording ? info_number(recording_info(recording), INFO_SUBJECT_PID, 0) : 0;
    pending->request->show(pending->request->arguments, (pid_t)pid,
                           fcntl(pending->fd, F_DUPFD_CLOEXEC, 0));
}

struct error *remote_diagnose(const struct remote_diagnosis *request, int *wait_status)
{
    SCOPED(fd) int fd = memfd_create("sonde-diagnosis", MFD_CLOEXEC);
    if (fd < 0)
        return error_from_errno("memfd_create");
    // The view repeats every note.
    const struct remote_request client = {request->on,
                                          given_words.items,
                                          request->has_command,
                                          {{"the recording", .fd = fd},
                                           request->symbol_directories,
                                           stay_quiet,
                                           inform,
                                           show,
                                           &(struct pending_diagnosis){request, fd}},
                                          request->signals};
    return remote_client_run(&client, wait_status);
}
