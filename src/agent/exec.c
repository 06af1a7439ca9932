// Follows a recorded process into a program that it starts with an environment of its own making.
// The variables that bring the agent are added on the way, and the agent takes them out again, so
// the program finds the environment that it was given. Every preloaded agent has a copy of this.
//
// These functions may run in the child of a vfork(), so they use nothing but the stack.
#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "agent/meeting.h"
#include "agent/ring.h"

#define EXPORTED __attribute__((visibility("default")))
#define PRELOAD "LD_PRELOAD="
#define ASAN "ASAN_OPTIONS="
#define ASAN_OPTION "verify_asan_link_order=0"
#define ADDED_MARK '+'
// More than this might not fit on a small stack.
#define MAX_ADDED_BYTES KIB(16)

typedef int exec_function(const char *, char *const *, char *const *);
typedef __typeof__(posix_spawn) spawn_function;

static struct {
    const char *library;
    exec_function *execve;
    exec_function *execvpe;
    __typeof__(&fexecve) fexecve;
    spawn_function *posix_spawn;
    spawn_function *posix_spawnp;
} real;

static const char *value_in(const char *entry, const char *name)
{
    size_t length = strlen(name);
    bool has_sign = name[length - 1] == '=';
    return strncmp(entry, name, length) == 0 && (has_sign || entry[length] == '=')
               ? entry + length + !has_sign
               : NULL;
}

static void remove_entry(char **entry)
{
    while ((entry[0] = entry[1]))
        entry++;
}

// Some programs have their own unsetenv(), which does not work this early.
static void remove_added(void)
{
    char **ours = NULL;
    char **preload = NULL;
    for (char **entry = environ; entry && *entry; entry++) {
        const char *value = value_in(*entry, link_settings.variable);
        if (value && strchr(value, ADDED_MARK) && entry[1] && value_in(entry[1], ASAN))
            ours = entry;
        if (value_in(*entry, PRELOAD))
            preload = entry;
    }
    if (!ours || preload <= ours)
        return;
    meeting_invitation(); // which it remembers
    remove_entry(preload);
    remove_entry(ours);
    remove_entry(ours);
}

__attribute__((constructor)) static void prepare(void)
{
    if (real.execve)
        return;
    Dl_info self;
    real.library = dladdr(&real, &self) ? self.dli_fname : NULL;
    real.execvpe = dlsym(RTLD_NEXT, "execvpe");
    real.fexecve = dlsym(RTLD_NEXT, "fexecve");
    real.posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    real.posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    real.execve = dlsym(RTLD_NEXT, "execve");
    remove_added();
}

struct survey {
    size_t count;
    const char *preload; // the loader takes the last
    const char *asan;    // a sanitizer takes the first
    size_t bytes;        // needed for the new environment; 0 if it will do as it is
};

static struct survey survey_of(char *const *given)
{
    prepare();
    struct survey survey = {0};
    bool is_invited = false;
    for (; given && given[survey.count]; survey.count++) {
        const char *entry = given[survey.count];
        survey.preload = value_in(entry, PRELOAD) ?: survey.preload;
        survey.asan = survey.asan ?: value_in(entry, ASAN);
        is_invited |= value_in(entry, link_settings.variable) != NULL;
    }
    if (!link_is_on() || !real.library ||
        (is_invited && survey.preload && strstr(survey.preload, real.library)))
        return survey;
    size_t bytes = (survey.count + 4) * sizeof(char *) + strlen(link_settings.variable) +
                   INVITATION_DIGITS + sizeof "=+" PRELOAD ":" ASAN ASAN_OPTION ":" + 2 +
                   strlen(real.library) + strlen(survey.preload ?: "") + strlen(survey.asan ?: "");
    // Behind a new root or another user, the loader would complain of a library it cannot read.
    if (bytes <= MAX_ADDED_BYTES && access(real.library, R_OK) == 0)
        survey.bytes = bytes;
    return survey;
}

static char *join(char *out, const char *name, const char *ours, const char *theirs)
{
    out = stpcpy(stpcpy(out, name), ours);
    return (theirs ? stpcpy(stpcpy(out, ":"), theirs) : out) + 1;
}

static char *const *extend(char *const *given, const struct survey *survey, void *room)
{
    char **entries = room;
    char *text = entries[0] = (char *)(entries + survey->count + 4);
    text = stpcpy(stpcpy(text, link_settings.variable), "=");
    text = meeting_spell(text, &link_control->invitation);
    *text++ = ADDED_MARK;
    *text++ = '\0';
    entries[1] = text;
    text = join(text, ASAN, ASAN_OPTION, survey->asan);
    for (size_t i = 0; i < survey->count; i++)
        entries[2 + i] = given[i];
    entries[survey->count + 2] = text;
    entries[survey->count + 3] = NULL;
    join(text, PRELOAD, real.library, survey->preload);
    return entries;
}

#define FOLLOW(environment)                        \
    struct survey survey = survey_of(environment); \
    if (survey.bytes)                              \
    (environment) = extend(environment, &survey, alloca(survey.bytes))

// So that the recorder can say which programs it did not see.
static void tell(enum wire_tag tag, pid_t pid, const char *path)
{
    struct wire_record *record = link_is_on() && path ? ring_reserve(WIRE_NAME_WORDS) : NULL;
    if (!record)
        return;
    const char *slash = strrchr(path, '/');
    strncpy((char *)record->words, slash ? slash + 1 : path,
            WIRE_NAME_WORDS * sizeof(uint64_t) - 1);
    ((char *)record->words)[WIRE_NAME_WORDS * sizeof(uint64_t) - 1] = '\0';
    record->stamp = link_stamp();
    ring_commit(record, tag, WIRE_NAME_WORDS, (uint64_t)pid);
}

static int exec_by(exec_function *const *function, const char *path, char *const *words,
                   char *const *environment)
{
    FOLLOW(environment);
    tell(WIRE_EXECING, getpid(), path);
    int result = (*function)(path, words, environment);
    tell(WIRE_EXEC_FAILED, getpid(), path);
    return result;
}

static int spawn_by(spawn_function *const *function, pid_t *pid, const char *path,
                    const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
                    char *const *words, char *const *environment)
{
    FOLLOW(environment);
    int code = (*function)(pid, path, actions, attributes, words, environment);
    if (!code && pid)
        tell(WIRE_SPAWNED, *pid, path);
    return code;
}

EXPORTED int execve(const char *path, char *const words[], char *const environment[])
{
    return exec_by(&real.execve, path, words, environment);
}

EXPORTED int execvpe(const char *file, char *const words[], char *const environment[])
{
    return exec_by(&real.execvpe, file, words, environment);
}

EXPORTED int fexecve(int fd, char *const words[], char *const environment[])
{
    FOLLOW(environment);
    return real.fexecve(fd, words, environment);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const words[],
                         char *const environment[])
{
    return spawn_by(&real.posix_spawn, pid, path, actions, attributes, words, environment);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const words[],
                          char *const environment[])
{
    return spawn_by(&real.posix_spawnp, pid, file, actions, attributes, words, environment);
}

EXPORTED int execv(const char *path, char *const words[])
{
    return execve(path, words, environ);
}

EXPORTED int execvp(const char *file, char *const words[])
{
    return execvpe(file, words, environ);
}

static int exec_list(exec_function *run, const char *path, const char *first, va_list rest,
                     bool has_environment)
{
    va_list counted;
    va_copy(counted, rest);
    size_t count = 1;
    for (const char *word = first; word; word = va_arg(counted, const char *))
        count++;
    va_end(counted);
    char **words = alloca(count * sizeof *words);
    words[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        words[i] = va_arg(rest, char *);
    return run(path, words, has_environment ? va_arg(rest, char *const *) : environ);
}

#define DEFINE_EXEC_LIST(name, run, has_environment)                     \
    EXPORTED int name(const char *path, const char *first, ...)          \
    {                                                                    \
        va_list rest;                                                    \
        va_start(rest, first);                                           \
        int result = exec_list(run, path, first, rest, has_environment); \
        va_end(rest);                                                    \
        return result;                                                   \
    }

DEFINE_EXEC_LIST(execl, execve, false)
DEFINE_EXEC_LIST(execlp, execvpe, false)
DEFINE_EXEC_LIST(execle, execve, true)
