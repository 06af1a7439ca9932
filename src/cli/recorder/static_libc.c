// In a static program, glibc's own versions of these load libraries from the machine that it runs
// on, which are of another glibc or of none. So users come from /etc alone, and nothing is loaded.
#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "base/text.h"

// By name, or with none, by number.
static struct passwd *find_user(const char *name, uid_t uid)
{
    FILE *file = fopen("/etc/passwd", "re");
    struct passwd *entry = NULL;
    while (file && (entry = fgetpwent(file)) &&
           !(name ? text_equals(entry->pw_name, name) : entry->pw_uid == uid))
        continue;
    if (file)
        fclose(file);
    return entry;
}

struct passwd *getpwnam(const char *name)
{
    return find_user(name, 0);
}

struct passwd *getpwuid(uid_t uid)
{
    return find_user(NULL, uid);
}

int initgroups(const char *user, gid_t group)
{
    SCOPED(vector) VECTOR(gid_t) groups = {0};
    vector_push(&groups, group);
    FILE *file = fopen("/etc/group", "re");
    for (const struct group *entry; file && (entry = fgetgrent(file));) {
        for (char **member = entry->gr_mem; *member; member++) {
            if (text_equals(*member, user) && entry->gr_gid != group)
                vector_push(&groups, entry->gr_gid);
        }
    }
    if (file)
        fclose(file);
    return setgroups(groups.count, groups.items);
}

// The linker sends calls of dlopen() here.
void *refuse_library(const char *file, int mode) __asm__("__wrap_dlopen");

void *refuse_library(const char *file, int mode)
{
    return NULL;
}
