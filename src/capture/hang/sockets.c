// Socket addresses, from the tables in /proc/PID/net (proc(5)).
#include <arpa/inet.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/hang/wait.h"

enum {
    MAX_WORDS = 10,
    INET_INODE = 9,
    UNIX_INODE = 6
};

static size_t split_words(char *line, const char **words)
{
    size_t count = 0;
    char *rest = NULL;
    for (char *word; count < MAX_WORDS && (word = strtok_r(count ? NULL : line, " ", &rest));)
        words[count++] = word;
    return count;
}

// "0100007F:1F90": the address in 32-bit words as they lie in memory, then the port.
static void append_address(struct buffer *out, const char *text)
{
    size_t digits = strcspn(text, ":");
    uint32_t words[4] = {0};
    for (size_t i = 0; i < min_u64(digits / 8, COUNT_OF(words)); i++) {
        SCOPED(memory) char *word = string_copy_part(text + 8 * i, 8);
        words[i] = (uint32_t)strtoul(word, NULL, 16);
    }
    char name[INET6_ADDRSTRLEN] = "";
    inet_ntop(digits > 8 ? AF_INET6 : AF_INET, words, name, sizeof name);
    buffer_format(out, digits > 8 ? "[%s]:%lu" : "%s:%lu", name,
                  text[digits] ? strtoul(text + digits + 1, NULL, 16) : 0);
}

char *socket_describe(pid_t tid, uint64_t inode)
{
    static const char *const tables[] = {"tcp", "tcp6", "udp", "udp6", "unix"};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        bool is_unix = text_equals(tables[i], "unix");
        size_t place = is_unix ? UNIX_INODE : INET_INODE;
        SCOPED(memory) char *table = file_text("/proc/%d/net/%s", tid, tables[i]);
        char *rest = table;
        for (char *line; (line = text_next_line(&rest));) {
            const char *words[MAX_WORDS];
            size_t count = split_words(line, words);
            if (count <= place || strtoull(words[place], NULL, 10) != inode)
                continue;
            if (is_unix)
                return string_format("Unix socket %s",
                                     words[count > place + 1 ? place + 1 : place]);
            struct buffer text = {0};
            buffer_append_text(&text, tables[i][0] == 't' ? "TCP socket " : "UDP socket ");
            append_address(&text, words[1]);
            if (!text_ends_with(words[2], ":0000")) {
                buffer_append_text(&text, " to ");
                append_address(&text, words[2]);
            }
            return buffer_text(&text);
        }
    }
    return NULL;
}
