#include "base/text.h"

#include <fnmatch.h>

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && text_equals(text + length - suffix_length, suffix);
}

bool text_list_contains(const char *list, const char *word)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(word) && text_starts_with(list, word))
            return true;
    }
    return false;
}

char *text_next_line(char **rest)
{
    char *line = *rest;
    if (!line || !*line)
        return NULL;
    line = text_skip_mark(line);
    char *end = strchrnul(line, '\n');
    *rest = *end ? end + 1 : end;
    if (end > line && end[-1] == '\r')
        end--;
    *end = 0;
    return line;
}

char *text_skip_mark(char *text)
{
    return text_starts_with(text, "\xef\xbb\xbf") ? text + 3 : text;
}

char *text_field(const char *lines, const char *key)
{
    for (const char *line = lines; line && *line;) {
        const char *end = strchrnul(line, '\n');
        if (text_starts_with(line, key)) {
            const char *at = line + strlen(key);
            at += strspn(at, " \t");
            if (*at == ':') {
                at += 1 + strspn(at + 1, " \t");
                return string_copy_part(at, (size_t)(end - at));
            }
        }
        line = *end ? end + 1 : end;
    }
    return NULL;
}

// The length of the well-formed UTF-8 sequence at `at` (RFC 3629), or 0.
static size_t decode_utf8(const uint8_t *at, uint32_t *code)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*at < 0x80) {
        *code = *at;
        return 1;
    }
    if (*at < 0xc2 || *at > 0xf4)
        return 0;
    size_t length = *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    *code = *at & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3fU);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < lowest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_printable(uint32_t code)
{
    return code >= 0x20 && (code < 0x7f || code > 0x9f) && code != 0xfffe && code != 0xffff;
}

static bool is_tab_or_line_end(const uint8_t *at)
{
    return *at == '\t' || *at == '\n' || (*at == '\r' && at[1] == '\n');
}

void text_append_clean(struct buffer *out, const char *text, enum text_cleaning cleaning)
{
    const uint8_t *clean_from = (const uint8_t *)text;
    const uint8_t *at = clean_from;
    while (*at) {
        uint32_t code = 0;
        size_t length = decode_utf8(at, &code);
        if (length && (cleaning == TEXT_VALID_UTF8 || is_printable(code) ||
                       (cleaning == TEXT_PRINTABLE_LINES && is_tab_or_line_end(at)))) {
            at += length;
            continue;
        }
        buffer_append(out, clean_from, (size_t)(at - clean_from));
        buffer_append_text(out, "\xef\xbf\xbd");
        at += length ? length : 1;
        clean_from = at;
    }
    buffer_append(out, clean_from, (size_t)(at - clean_from));
}

static bool starts_character(char byte)
{
    return ((uint8_t)byte & 0xc0) != 0x80;
}

void text_append_character(struct buffer *out, uint32_t character)
{
    static const uint8_t first_bytes[] = {0, 0xc0, 0xe0, 0xf0};
    if (!character || character > 0x10ffff || (character >= 0xd800 && character <= 0xdfff))
        character = 0xfffd;
    unsigned more = (unsigned)((character >= 0x80) + (character >= 0x800) + (character >= 0x10000));
    vector_push(out, (uint8_t)(first_bytes[more] | character >> 6 * more));
    while (more--)
        vector_push(out, (uint8_t)(0x80 | (character >> 6 * more & 0x3f)));
}

size_t text_width(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += starts_character(*text);
    return width;
}

size_t text_prefix_bytes(const char *text, size_t width)
{
    size_t size = 0;
    for (; text[size]; size++) {
        if (starts_character(text[size]) && width-- == 0)
            break;
    }
    return size;
}

void text_append_shell_word(struct buffer *out, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+=.,/:@%";
    if (*word && !word[strspn(word, plain)]) {
        buffer_append_text(out, word);
        return;
    }
    vector_push(out, '\'');
    for (; *word; word++) {
        if (*word == '\'')
            buffer_append_text(out, "'\\''");
        else
            vector_push(out, (uint8_t)*word);
    }
    vector_push(out, '\'');
}

void text_append_command(struct buffer *out, char *const *command)
{
    for (; *command; command++) {
        text_append_shell_word(out, *command);
        buffer_append_text(out, command[1] ? " " : "");
    }
}

char *text_hex(const void *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    char *hex = NEW_ARRAY(char, 2 * size + 1);
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = ((const uint8_t *)bytes)[i];
        hex[2 * i] = digits[byte >> 4];
        hex[2 * i + 1] = digits[byte & 15];
    }
    return hex;
}

bool text_matches(const char *pattern, const char *text)
{
    return text_equals(pattern, text) || fnmatch(pattern, text, 0) == 0;
}
