#include "history/generator.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "history/session.h"

#define MAX_EXACT_SIZE BIT(53)

static const char characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

static bool has_range(const struct generator *generator)
{
    return generator->type >= GENERATOR_INTEGER && generator->type <= GENERATOR_TEXT_FILE;
}

// Stops one past the limit.
static void list_sizes(const struct generator *generator, u64_vector *sizes)
{
    double exact = (double)generator->least;
    for (uint64_t size = generator->least;
         size <= generator->greatest && sizes->count <= MAX_GENERATED_WORKLOADS;) {
        vector_push(sizes, size);
        exact = fmin(fmax(exact * generator->factor, (double)size + 1), 2 * (double)MAX_EXACT_SIZE);
        size = generator->factor > 0 ? (uint64_t)round(exact)
                                     : size + min_u64(generator->step, BIT(54));
    }
}

struct error *generator_check(const struct generator *generator)
{
    if (!has_range(generator))
        return NULL;
    if (generator->least > generator->greatest ||
        generator->least_columns > generator->greatest_columns)
        return error_new("its minimum is above its maximum");
    if (!generator->step)
        return error_new("its step must be at least 1");
    if (generator->greatest > MAX_EXACT_SIZE)
        return error_new("its maximum is above 2^53");
    if (generator->type == GENERATOR_STRING && generator->greatest > MAX_STRING_LENGTH)
        return error_new("a string has at most %d characters; use a textfile", MAX_STRING_LENGTH);
    SCOPED(vector) u64_vector sizes = {0};
    list_sizes(generator, &sizes);
    if (sizes.count > MAX_GENERATED_WORKLOADS)
        return error_new("it makes more than %d workloads; use a larger step, or a factor",
                         MAX_GENERATED_WORKLOADS);
    double lines = 0;
    VECTOR_EACH(size, &sizes)
        lines += (double)*size;
    if (generator->type == GENERATOR_TEXT_FILE &&
        lines * ((double)generator->greatest_columns + 1) > MAX_TEXT_FILE_BYTES)
        return error_new("its files could take more than 1 GiB; use an external generator");
    return NULL;
}

static char random_character(uint64_t *random)
{
    return characters[random_below(random, sizeof characters - 1)];
}

// Lines of words.
static struct error *write_text_file(const struct generator *generator, uint64_t lines,
                                     const char *path)
{
    uint64_t random = generator->seed;
    FILE *out = fopen(path, "wxe");
    if (!out)
        return error_from_errno("%s", path);
    for (uint64_t line = 0; line < lines; line++) {
        uint64_t length = generator->greatest_columns;
        if (generator->random_columns)
            length -= random_below(&random, length - generator->least_columns + 1);
        bool in_word = false;
        for (uint64_t column = 1; column <= length; column++) {
            in_word = !in_word || column == length || random_below(&random, 6);
            putc_unlocked(in_word ? random_character(&random) : ' ', out);
        }
        putc_unlocked('\n', out);
    }
    struct error *error = stream_flush(out);
    fclose(out);
    return error ? error_wrap(error, "%s", path) : NULL;
}

static struct error *make_sized(const struct generator *generator, struct session *session,
                                uint64_t size, struct workload *workload)
{
    const char *label = session_format(session, "%" PRIu64, size);
    *workload = (struct workload){label, label, (double)size};
    if (generator->type == GENERATOR_STRING) {
        uint64_t random = generator->seed;
        SCOPED(memory) char *text = NEW_ARRAY(char, size + 1);
        for (uint64_t i = 0; i < size; i++)
            text[i] = random_character(&random);
        workload->words = session_quote(session, text);
    } else if (generator->type == GENERATOR_TEXT_FILE) {
        const char *path = session_file(session, "workload.txt");
        TRY(write_text_file(generator, size, path));
        workload->words = session_quote(session, path);
    }
    return NULL;
}

// NaN unless all of it is a number.
static double number_in(const char *text)
{
    char *end;
    double value = strtod(text, &end);
    return end != text && !*end && isfinite(value) ? value : NAN;
}

// Matches a name against a format such as "grid_{rows}_{columns}.txt". The size is the field called
// `size`, or else the first that is a number.
static bool match_format(const char *format, const char *name, double *size)
{
    const char *end = *format == '{' ? strchr(format, '}') : NULL;
    if (!end)
        return *format == *name && (!*format || match_format(format + 1, name + 1, size));
    size_t length = *name ? 1 + strcspn(name + 1, (char[]){end[1], 0}) : 0;
    if (!length || !match_format(end + 1, name + length, size))
        return false;
    SCOPED(memory) char *field = string_copy_part(name, length);
    if (!isnan(number_in(field)) && !strstr(end, "{size}"))
        *size = number_in(field);
    return true;
}

static int compare_workloads(const void *left, const void *right)
{
    const struct workload *a = left;
    const struct workload *b = right;
    return COMPARE(a->size, b->size) ?: strcmp(a->label, b->label);
}

static struct error *run_external(const struct generator *generator, struct session *session,
                                  workload_vector *workloads)
{
    const char *command = session_format(session, "export SONDE_SEED=%" PRIu64 "; %s",
                                         generator->seed, generator->command);
    TRY(session_run(session, (struct launch){command, session->root, .shown = generator->command},
                    NULL));
    const char *folder = *generator->folder == '/'
                             ? generator->folder
                             : session_format(session, "%s/%s", session->root, generator->folder);
    SCOPED(directory) DIR *directory = opendir(folder);
    if (!directory)
        return error_from_errno("output_dir %s", folder);
    SCOPED(vector) workload_vector found = {0};
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const char *path = session_format(session, "%s/%s", folder, entry->d_name);
        struct stat status;
        if (*entry->d_name == '.' || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
            continue;
        struct workload workload = {session_quote(session, path), path_base(path),
                                    (double)status.st_size};
        if (!generator->file_format ||
            match_format(generator->file_format, entry->d_name, &workload.size))
            vector_push(&found, workload);
    }
    if (!found.count || found.count > MAX_GENERATED_WORKLOADS)
        return error_new("%s has %zu files like %s, and must have from 1 to %d", folder,
                         found.count, generator->file_format ?: "*", MAX_GENERATED_WORKLOADS);
    vector_sort(&found, compare_workloads);
    VECTOR_EACH(workload, &found)
        vector_push(workloads, *workload);
    return NULL;
}

struct error *generator_run(const struct generator *generator, struct session *session,
                            workload_vector *workloads)
{
    const char *value = generator->value;
    if (generator->type == GENERATOR_EXTERNAL)
        return run_external(generator, session, workloads);
    if (!has_range(generator)) {
        const char *words =
            generator->type == GENERATOR_LITERAL ? value : session_quote(session, value);
        vector_push(workloads, (struct workload){words, value, number_in(value)});
        return NULL;
    }
    SCOPED(vector) u64_vector sizes = {0};
    list_sizes(generator, &sizes);
    VECTOR_EACH(size, &sizes) {
        struct workload workload;
        TRY(make_sized(generator, session, *size, &workload));
        vector_push(workloads, workload);
    }
    return NULL;
}
