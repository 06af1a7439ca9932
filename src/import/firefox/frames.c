// The frames of a Firefox profile. samply and Firefox leave native code as addresses, for the
// Profiler to name later; sonde names those from the files here that have the right build id.
#include <ctype.h>
#include <math.h>

#include "base/file.h"
#include "base/text.h"
#include "import/firefox/profile.h"
#include "symbols/module_files.h"

enum {
    FRAME_HAS_ADDRESS = 2,
    FRAME_HAS_LINE = 16,
    FUNCTION_HAS_RESOURCE = 4,
    FUNCTION_HAS_SOURCE = 8,
};

static uint32_t whole(double cell)
{
    return (uint32_t)fmin(fmax(cell, 0), UINT32_MAX);
}

static const char *string_at(const struct firefox_profile *profile, struct firefox_scope *scope,
                             double row)
{
    return string_pool_get(&profile->strings, whole(firefox_cell(scope, STRINGS, row)));
}

// A cell, or -1 if the table has flags and they say that it is null.
static double flagged_cell(struct firefox_scope *scope, enum firefox_column column, double row,
                           enum firefox_column flags, uint32_t flag)
{
    double set = firefox_cell(scope, flags, row);
    return set < 0 || (whole(set) & flag) ? firefox_cell(scope, column, row) : -1;
}

static struct firefox_scope *scope_with_libraries(struct firefox_scope *scope)
{
    while (scope->outer && !scope->libraries.count)
        scope = scope->outer;
    return scope;
}

static frame_id named_frame(struct import *import, const char *function, const char *module,
                            const char *file, uint32_t line)
{
    return import_source_line(import,
                              text_starts_with(module, "[kernel") ? FRAME_KERNEL : FRAME_NAMED,
                              function, module, file, line);
}

// A script may have many functions of one name, which the line that they start on tells apart.
static frame_id script_frame(struct import *import, enum frame_kind kind, const char *function,
                             const char *url, uint32_t first_line, uint32_t line)
{
    return import_script_line(import, kind, function, url, url, first_line, line);
}

static void seek_library(struct import *import, struct firefox_library *library)
{
    library->was_sought = true;
    SCOPED(memory) char *build_id = string_copy(library->build_id);
    for (char *at = build_id; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (build_id[strspn(build_id, "0123456789abcdef")])
        *build_id = 0;
    struct debug_search search = {.directories = import->options->symbol_directories};
    library->binary = module_file_find(library->path, build_id, &search);
    VECTOR_EACH(note, &search.notes)
        import_note(import, "%s", *note);
    string_list_cleanup(&search.notes);
}

// `address` counts from the library's first segment. Only the file can turn it into an offset.
static frame_id native_frame(struct import *import, struct firefox_library *library,
                             uint64_t address)
{
    if (!library->was_sought)
        seek_library(import, library);
    const struct binary *binary = library->binary;
    address += binary && binary->segments.count ? binary->segments.items->address : 0;
    const struct segment *segment = binary ? binary_segment_at(binary, address) : NULL;
    if (!segment)
        return named_frame(import, NULL, library->path, NULL, 0);
    return catalog_intern_frame(
        import->catalog,
        (struct frame){address - segment->address + segment->file_offset, FRAME_NATIVE,
                       catalog_intern_module(import->catalog, library->path, binary->identity)});
}

static frame_id processed_frame(struct firefox_profile *profile, struct firefox_scope *scope,
                                double row)
{
    double function = firefox_cell(scope, FRAME_FUNCTION, row);
    double resource =
        flagged_cell(scope, FUNCTION_RESOURCE, function, FUNCTION_FLAGS, FUNCTION_HAS_RESOURCE);
    const char *name = string_at(profile, scope, firefox_cell(scope, FUNCTION_NAME, function));

    double address = flagged_cell(scope, FRAME_ADDRESS, row, FRAME_FLAGS, FRAME_HAS_ADDRESS);
    double library = fmax(firefox_cell(scope, FRAME_LIBRARY, row),
                          firefox_cell(scope, RESOURCE_LIBRARY, resource));
    struct firefox_scope *owner = scope_with_libraries(scope);
    if (text_starts_with(name, "0x") && address >= 0 && library >= 0 &&
        library < (double)owner->libraries.count)
        return native_frame(profile->import, &owner->libraries.items[(size_t)library],
                            whole(address));
    if (text_starts_with(name, "0x"))
        return import_address(profile->import, NULL, strtoull(name, NULL, 16));

    double source =
        flagged_cell(scope, FUNCTION_SOURCE, function, FUNCTION_FLAGS, FUNCTION_HAS_SOURCE);
    const char *file = string_at(profile, scope,
                                 fmax(firefox_cell(scope, FUNCTION_FILE, function),
                                      firefox_cell(scope, SOURCE_FILE, source)));
    uint32_t line = whole(flagged_cell(scope, FRAME_LINE, row, FRAME_FLAGS, FRAME_HAS_LINE));
    uint32_t first_line = whole(firefox_cell(scope, FUNCTION_LINE, function));
    if (first_line && *file)
        return script_frame(profile->import, FRAME_JIT, name, file, first_line, line);
    return named_frame(profile->import, name,
                       string_at(profile, scope, firefox_cell(scope, RESOURCE_NAME, resource)),
                       file, line);
}

static frame_id gecko_address_frame(struct import *import, struct firefox_scope *scope,
                                    uint64_t address)
{
    struct firefox_scope *owner = scope_with_libraries(scope);
    size_t rank = vector_rank(&owner->libraries, address);
    struct firefox_library *library = rank ? &owner->libraries.items[rank - 1] : NULL;
    return library && address < library->end
               ? native_frame(import, library, address - library->start + library->file_offset)
               : import_address(import, NULL, address);
}

// Cuts ":12" off the end of `text`, and returns the number; or -1.
static double cut_number(char *text)
{
    char *colon = strrchr(text, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return -1;
    *colon = 0;
    return strtod(colon + 1, NULL);
}

// A script's function is "NAME (URL:LINE:COLUMN)[SOURCE]", and its top level "URL:LINE:COLUMN". The
// column and the source may be missing. Returns 0 for any other text, which it spoils.
static frame_id parse_script_frame(struct import *import, char *text, double line)
{
    char *bracket = strrchr(text, '[');
    if (bracket && text_equals(bracket + 1 + strspn(bracket + 1, "0123456789"), "]"))
        *bracket = 0;
    char *url = text_ends_with(text, ")") ? strstr(text, " (") : NULL;
    if (url) {
        text[strlen(text) - 1] = 0;
        *url = 0;
        url += 2;
    }
    double last = cut_number(url ?: text);
    if (last < 0)
        return 0;
    double before = cut_number(url ?: text);
    SCOPED(memory) char *top_level = url ? NULL : string_format("(root scope) %s", text);
    return script_frame(import, FRAME_JAVASCRIPT, top_level ?: text, url ?: text,
                        whole(before < 0 ? last : before), whole(line));
}

static frame_id gecko_frame(struct firefox_profile *profile, struct firefox_scope *scope,
                            double row, bool is_caller)
{
    struct import *import = profile->import;
    const char *location = string_at(profile, scope, firefox_cell(scope, FRAME_LOCATION, row));
    if (text_starts_with(location, "0x"))
        return gecko_address_frame(import, scope, strtoull(location, NULL, 16) - is_caller);
    SCOPED(memory) char *text = string_copy(location);
    // "NAME (in MODULE)", perhaps with an offset or a line after it.
    char *module = strstr(text, " (in ");
    if (module && strchr(module, ')')) {
        *strchr(module, ')') = 0;
        *module = 0;
        return named_frame(import, text, module + strlen(" (in "), NULL, 0);
    }
    return parse_script_frame(import, text, firefox_cell(scope, FRAME_LINE, row))
               ?: named_frame(import, location, "", NULL, 0);
}

frame_id firefox_frame(struct firefox_profile *profile, struct firefox_scope *scope, double row,
                       bool is_caller)
{
    // The processed format has moved its callers' addresses into their calls already.
    return profile->processed_version ? processed_frame(profile, scope, row)
                                      : gecko_frame(profile, scope, row, is_caller);
}
