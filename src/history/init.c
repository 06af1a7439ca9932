#include "history/init.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "history/config.h"

static const char introduction[] = "# What `sonde bench`, `check` and `bisect` build and measure. "
                                   "Commands run in a shell, in this\n"
                                   "# folder of whichever commit is being measured; $SONDE_ROOT is "
                                   "this folder in your own tree.\n\n"
                                   "# Steps that build a fresh checkout.\n";

static const char settings[] = "\n# Each of these can also be set for one benchmark.\n"
                               "threshold: 2%   # smaller changes never fail a check\n"
                               "max_time: 30s   # for a benchmark, with all its workloads\n"
                               "pin: false      # true steadies a command that has one thread\n\n"
                               "benchmarks:\n";

static const char examples[] =
    "\n"
    "  # Every command runs on every workload. With four or more sizes, a change of complexity\n"
    "  # class is found too. `sonde bench` keeps a recording for each source.\n"
    "  # sort:\n"
    "  #   command: ./sort {workload}\n"
    "  #   workloads:\n"
    "  #     - {type: integer, min_range: 1000, max_range: 64000, factor: 2}\n"
    "  #     - {id: text, type: textfile, min_lines: 1000, max_lines: 5000, step: 1000}\n"
    "  #     - --reverse data/words.txt\n"
    "  #   sources: [cpu, heap]\n"
    "\n"
    "  # A server is started for each run, and stopped after its load.\n"
    "  # api:\n"
    "  #   setup: ./make-test-database\n"
    "  #   server: ./server --port 8080\n"
    "  #   ready: curl -sf localhost:8080/health\n"
    "  #   load: ./client --port 8080 --requests 2000\n"
    "  #   teardown: rm test.db\n"
    "  #   metrics:\n"
    "  #     throughput: {pattern: '([0-9.]+) requests/s', better: higher, threshold: 5%}\n"
    "  #     p99: {view: txn, table: routes, where: {route: 'request*'}, column: p99_ns}\n"
    "  #     heap: {view: heap, table: totals, column: peak_bytes}\n";

// So that YAML reads it back unchanged.
static void append_value(struct buffer *out, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789./_ -=";
    if (*text && !text[strspn(text, plain)] && !strchr("- =", *text) &&
        !text_ends_with(text, " ") && !text_equals(text, "null")) {
        buffer_append_text(out, text);
        return;
    }
    vector_push(out, '"');
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            buffer_format(out, "\\x%02x", *text);
        else
            buffer_format(out, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
    }
    vector_push(out, '"');
}

static void append_line(struct buffer *out, const char *lead, const char *value)
{
    buffer_append_text(out, lead);
    append_value(out, value);
    vector_push(out, '\n');
}

void init_write_template(struct buffer *out, const char *command)
{
    static const struct {
        const char *file;
        const char *steps;
    } builds[] = {
        {"CMakeLists.txt",
         "  - cmake -S . -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo\n  - cmake --build build\n"},
        {"meson.build", "  - test -d build || meson setup build --buildtype=debugoptimized\n  - "
                        "meson compile -C build\n"},
        {"Cargo.toml", "  - cargo build --release\n"},
        {"Makefile", "  - make\n"},
        {"go.mod", "  - go build\n"},
        {".", "  # - make\n"},
    };
    size_t found = 0;
    while (found + 1 < COUNT_OF(builds) && access(builds[found].file, F_OK) < 0)
        found++;
    buffer_format(out, "%sbuild:\n%s%s  main:\n", introduction, builds[found].steps, settings);
    if (command)
        append_line(out, "    command: ", command);
    else
        buffer_append_text(out, "    command: ./program input   # put yours here\n");
    buffer_append_text(out, examples);
}

static void append_generator(struct buffer *out, const struct node *generator, string_list *notes)
{
    const char *lead = "      - ";
    VECTOR_EACH(key, &generator->children) {
        if (key->kind != NODE_TEXT || !config_is_generator_key(key->key)) {
            string_list_add_once(notes,
                                 string_format("line %zu: `%s` was left out", key->line, key->key));
            continue;
        }
        buffer_format(out, "%s%s", lead, key->key);
        append_line(out, ": ", key->text);
        lead = "        ";
    }
}

// A workload is the id of a generator, or else words for the command.
static struct error *append_workloads(struct buffer *out, const struct node *root,
                                      string_list *notes)
{
    struct node_span workloads = node_items(node_member(root, "workloads"));
    struct node_span generators =
        node_items(node_member(node_member(root, "generators"), "workload"));
    VECTOR_EACH(workload, &workloads) {
        if (workload->kind != NODE_TEXT)
            return node_error(workload, "a workload must be text");
        const struct node *named = NULL;
        VECTOR_EACH(generator, &generators) {
            const struct node *id = node_member(generator, "id");
            named = id && id->text == workload->text ? generator : named;
        }
        buffer_append_text(out, workload == workloads.items ? "    workloads:\n" : "");
        if (named)
            append_generator(out, named, notes);
        else
            append_line(out, "      - ", workload->text);
    }
    return NULL;
}

static void append_sources(struct buffer *out, const struct node *root, string_list *notes)
{
    struct node_span collectors = node_items(node_member(root, "collectors"));
    SCOPED(string_list) string_list sources = {0};
    VECTOR_EACH(collector, &collectors) {
        const struct node *named = node_member(collector, "name") ?: collector;
        const char *name = named->text ?: "";
        if (text_list_contains("memory,kperf,trace,complexity", name))
            string_list_add_once(&sources,
                                 string_copy(text_equals(name, "memory") ? "heap" : "cpu"));
        if (text_list_contains("trace,complexity", name))
            string_list_add_once(
                notes, string_format("line %zu: the %s collector became the cpu source; to time "
                                     "functions, add a source such as \"calls parse*\"",
                                     named->line, name));
        else if (!text_list_contains("memory,kperf,time", name))
            string_list_add_once(notes, string_format("line %zu: the collector '%s' was left out",
                                                      named->line, name));
    }
    VECTOR_EACH(source, &sources)
        append_line(out, source == sources.items ? "    sources:\n      - " : "      - ", *source);
}

static struct error *append_benchmarks(struct buffer *out, const struct node *root,
                                       string_list *notes)
{
    struct node_span commands = node_items(node_member(root, "cmds"));
    struct node_span arguments = node_items(node_member(root, "args"));
    if (!commands.count)
        return error_new(
            "it has no `cmds`; name a command instead, as in `sonde init './program input'`");
    SCOPED(string_pool) struct string_pool names = {0};
    VECTOR_EACH(command, &commands) {
        if (command->kind != NODE_TEXT || out->count > MAX_DOCUMENT_BYTES)
            return node_error(command, "a command must be text, and all of them fit in 1 MiB");
        SCOPED(memory) char *program = string_copy_part(command->text, strcspn(command->text, " "));
        uint32_t known = string_pool_count(&names);
        const char *base = *path_base(program) ? path_base(program) : "main";
        SCOPED(memory)
        char *name = string_format(string_pool_intern(&names, base) < known ? "%s-%zu" : "%s", base,
                                   (size_t)(command - commands.items) + 1);
        buffer_append_text(out, "  ");
        append_value(out, name);
        buffer_append_text(out, arguments.count > 1 ? ":\n    command:\n" : ":\n");
        for (size_t i = 0; i < max_u64(arguments.count, 1) && out->count <= MAX_DOCUMENT_BYTES;
             i++) {
            const char *words = arguments.count ? arguments.items[i].text ?: "" : "";
            SCOPED(memory)
            char *line = string_format("%s%s%s", command->text, *words ? " " : "", words);
            append_line(out, arguments.count > 1 ? "      - " : "    command: ", line);
        }
        TRY(append_workloads(out, root, notes));
        append_sources(out, root, notes);
    }
    return NULL;
}

struct error *init_convert_perun(struct buffer *out, const void *bytes, size_t size,
                                 string_list *notes)
{
    SCOPED(string_pool) struct string_pool strings = {0};
    SCOPED(node) struct node root = {0};
    TRY(document_parse(bytes, size, &strings, &root));
    buffer_format(out, "%sbuild:\n", introduction);
    struct node_span steps = node_items(node_member(node_member(&root, "execute"), "pre_run"));
    VECTOR_EACH(step, &steps) {
        if (step->kind != NODE_TEXT)
            return node_error(step, "a step must be text");
        append_line(out, "  - ", step->text);
    }
    buffer_append_text(out, settings);
    TRY(append_benchmarks(out, &root, notes));
    buffer_append_text(out, examples);
    VECTOR_EACH(key, &root.children) {
        if (!text_list_contains("cmds,args,workloads,collectors,execute,generators,vcs", key->key))
            string_list_add_once(notes,
                                 string_format("line %zu: `%s` was left out", key->line, key->key));
    }
    SCOPED(config) struct config config = {0};
    SCOPED(error) struct error *error = config_parse(&config, out->items, out->count);
    if (error)
        string_list_add_once(
            notes, string_format("mend the new " CONFIG_FILE " before use: %s", error->message));
    return NULL;
}
