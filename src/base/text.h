// Small string helpers, and the cleaning of text that came from a target or a file.
#pragma once

#include "base/buffer.h"

static inline bool text_equals(const char *left, const char *right)
{
    return strcmp(left, right) == 0;
}

static inline bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool text_starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && !text_starts_with(text, *prefixes))
        prefixes++;
    return *prefixes;
}

#define STARTS_WITH(text, ...) text_starts_with_any(text, (const char *const[]){__VA_ARGS__, NULL})

bool text_ends_with(const char *text, const char *suffix);
// Whether `word` is one of the comma-separated words of `list`.
bool text_list_contains(const char *list, const char *word);

// Cuts the next line off `*rest` in place, without its LF or CRLF, or the byte order mark that
// starts a file and so may start any line of files that were joined. NULL at the end.
char *text_next_line(char **rest);
// What follows a UTF-8 byte order mark, if there is one. Readers of text need not call this: they
// get their text from text_next_line() or from import/input.h.
char *text_skip_mark(char *text);
// In "Key: value" lines, a copy of the first value for `key`, or NULL.
char *text_field(const char *lines, const char *key);

enum text_cleaning {
    TEXT_VALID_UTF8,      // invalid bytes become U+FFFD
    TEXT_PRINTABLE,       // so do control characters, which could drive a terminal or break a line
    TEXT_PRINTABLE_LINES, // the same, but tabs and line ends (LF or CRLF) stay
};
void text_append_clean(struct buffer *out, const char *text, enum text_cleaning cleaning);
// Appends a code point as UTF-8. One that is no character, or is NUL, becomes U+FFFD.
void text_append_character(struct buffer *out, uint32_t character);
// The number of characters in valid UTF-8.
size_t text_width(const char *text);
// The length in bytes of the first `width` characters of valid UTF-8.
size_t text_prefix_bytes(const char *text, size_t width);

// Appends `word` so that a POSIX shell reads it back unchanged.
void text_append_shell_word(struct buffer *out, const char *word);
// The same for the words of a command, which end with NULL.
void text_append_command(struct buffer *out, char *const *command);
// Lower-case hex. The caller frees it.
char *text_hex(const void *bytes, size_t size);
// Whether `text` equals `pattern` or matches it as a shell glob. Names such as `operator[]` and
// `[cut]` are not globs for themselves, hence the first test.
bool text_matches(const char *pattern, const char *text);
