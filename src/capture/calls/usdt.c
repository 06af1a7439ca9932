#include "capture/calls/usdt.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"

static bool take(const char **at, char wanted)
{
    bool found = **at == wanted;
    *at += found;
    *at += found ? strspn(*at, " ") : 0;
    return found;
}

static bool take_number(const char **at, int64_t *number)
{
    if (!isdigit((unsigned char)(*at)[**at == '-']))
        return false;
    char *end;
    *number = (int64_t)strtoull(*at, &end, 0);
    *at = end;
    return true;
}

static bool take_register(const char **at, int *number, uint8_t *shift)
{
    take(at, '%');
    char name[8] = {0};
    for (size_t i = 0; i + 1 < sizeof name && isalnum((unsigned char)**at); i++)
        name[i] = *(*at)++;
    *number = uprobe_register_named(name, shift);
    return *number != UPROBE_NO_REGISTER;
}

// x86 has "$5", "%eax" and "-8(%rbp,%rax,4)"; Arm has "5", "x0" and "[sp, 12]".
static bool parse_operand(const char *at, struct usdt_argument *argument,
                          struct uprobe_fetch *fetch)
{
    uint8_t unused;
    take(&at, '$');
    bool has_number = take_number(&at, &fetch->offset);
    if (take(&at, '[')) {
        fetch->load_bytes = argument->bytes;
        return take_register(&at, &fetch->base, &unused) &&
               (!take(&at, ',') || take_number(&at, &fetch->offset)) && take(&at, ']');
    }
    if (!take(&at, '('))
        return (has_number || take_register(&at, &fetch->base, &argument->shift)) && !*at;
    int64_t scale = 1;
    fetch->load_bytes = argument->bytes;
    if ((*at != ',' && !take_register(&at, &fetch->base, &unused)) ||
        (take(&at, ',') && (!take_register(&at, &fetch->index, &unused) ||
                            (take(&at, ',') && !take_number(&at, &scale)))))
        return false;
    fetch->scale = (int32_t)(scale & 15);
    return take(&at, ')');
}

static void parse_argument(const char *text, struct usdt_argument *argument,
                           struct uprobe_fetch *fetch)
{
    const struct uprobe_fetch nothing = {UPROBE_NO_REGISTER, UPROBE_NO_REGISTER};
    *fetch = nothing;
    *argument = (struct usdt_argument){.bytes = 8};
    if (strchr(text, '@')) {
        int64_t bytes = 0;
        argument->is_signed = take(&text, '-');
        take_number(&text, &bytes);
        argument->is_real = take(&text, 'f');
        if (!take(&text, '@') || (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8))
            return;
        argument->bytes = (uint8_t)bytes;
    }
    argument->known = parse_operand(text, argument, fetch);
    if (!argument->known)
        *fetch = nothing;
    // A note has no types, so whatever could be a pointer is tried as a string.
    fetch->text =
        argument->known && argument->bytes == 8 && !argument->is_signed && !argument->is_real;
}

bool usdt_parse(struct cursor note, struct usdt_probe *probe)
{
    probe->address = cursor_u64(&note);
    probe->base = cursor_u64(&note);
    probe->semaphore = cursor_u64(&note);
    probe->provider = cursor_string(&note);
    probe->name = cursor_string(&note);
    probe->argument_count = 0;
    for (const char *at = cursor_string(&note);
         *(at += strspn(at, " ")) && probe->argument_count < MAX_UPROBE_FETCHES;) {
        size_t length = strcspn(at, " ");
        while (at[length] && at[length - 1] == ',')
            length += 1 + strcspn(at + length + 1, " ");
        SCOPED(memory) char *text = string_copy_part(at, length);
        size_t index = probe->argument_count++;
        parse_argument(text, &probe->arguments[index], &probe->fetches[index]);
        at += length;
    }
    return !note.overrun;
}

// The first bytes of some other object may be printable by chance, but seldom several.
static bool is_text(const char *text)
{
    SCOPED(buffer) struct buffer clean = {0};
    text_append_clean(&clean, text, TEXT_PRINTABLE);
    return strlen(text) > 1 && text_equals(buffer_text(&clean), text);
}

static void format_value(struct usdt_argument argument, uint64_t value, struct buffer *out)
{
    unsigned unused_bits = 64 - 8U * argument.bytes;
    value = value >> argument.shift << unused_bits;
    union {
        uint64_t bits;
        double wide;
        float narrow;
    } real = {value >> unused_bits};
    if (argument.is_real)
        buffer_format(out, "%g", argument.bytes == 8 ? real.wide : (double)real.narrow);
    else if (argument.is_signed)
        buffer_format(out, "%" PRId64, (int64_t)value >> unused_bits);
    else
        buffer_format(out, real.bits >> 40 ? "0x%" PRIx64 : "%" PRIu64, real.bits);
}

void usdt_format(const struct usdt_probe *probe, const struct uprobe_hit *hit, struct buffer *out)
{
    for (size_t i = 0; i < probe->argument_count; i++) {
        buffer_append_text(out, i ? " " : "");
        if (!probe->arguments[i].known)
            buffer_append_text(out, "?");
        else if (hit->texts[i] && is_text(hit->texts[i]))
            buffer_format(out, "\"%s\"", hit->texts[i]);
        else
            format_value(probe->arguments[i], hit->fetched[i], out);
    }
}

enum usdt_side usdt_side_of(const char *name, size_t *stem_length)
{
    const char *last = strrchr(name, '_');
    const char *word = last ? last + 1 : name;
    *stem_length = (size_t)(word - name);
    while (*stem_length && name[*stem_length - 1] == '_')
        --*stem_length;
    return text_list_contains("start,begin,entry,enter", word)                  ? USDT_BEGIN
           : text_list_contains("done,end,return,exit,leave,finish,stop", word) ? USDT_END
                                                                                : USDT_ALONE;
}
