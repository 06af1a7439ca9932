#include "history/init.h"

#include <fcntl.h>

#include "base/file.h"
#include "cli/console.h"
#include "cli/history.h"
#include "history/config.h"

static struct error *run_init(void *parsed, struct operands operands, int *status)
{
    if (operands.count > 1)
        return error_new("put the command in quotes: sonde init './program input'");
    SCOPED(buffer) struct buffer text = {0};
    SCOPED(string_list) string_list notes = {0};
    bool converts = !operands.count && access(PERUN_CONFIG_FILE, F_OK) == 0;
    if (converts) {
        SCOPED(buffer) struct buffer old = {0};
        TRY(file_read(PERUN_CONFIG_FILE, MAX_DOCUMENT_BYTES, &old));
        TRY_IN(init_convert_perun(&text, old.items, old.count, &notes), PERUN_CONFIG_FILE);
    } else {
        init_write_template(&text, operands.items[0]);
    }
    SCOPED(fd) int fd = open(CONFIG_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno == EEXIST
                   ? error_new(CONFIG_FILE " is already there; edit it, or remove it first")
                   : error_from_errno(CONFIG_FILE);
    struct error *error = fd_write_all(fd, text.items, text.count);
    if (error) {
        unlink(CONFIG_FILE);
        return error_wrap(error, CONFIG_FILE);
    }
    VECTOR_EACH(note, &notes)
        console_say("note: " PERUN_CONFIG_FILE ": %s", *note);
    console_say("wrote " CONFIG_FILE "%s; %s, then try: sonde check",
                converts ? " from " PERUN_CONFIG_FILE : "",
                converts || operands.count ? "look it over" : "put your command in it");
    return NULL;
}

const struct command command_init = {
    .name = "init",
    .usage = "['COMMAND']",
    .summary = "write a sonde.yml, which says what to build and measure",
    .description =
        "Write a commented " CONFIG_FILE " in this folder, with COMMAND as its first "
        "benchmark. Without one, Perun's " PERUN_CONFIG_FILE " is converted if it is there.",
    .examples = (const char *const[]){"sonde init './build/parser big.json'", NULL},
    .groups = (const struct flag_group[]){{0}},
    .arguments_size = 1,
    .run = run_init,
};
