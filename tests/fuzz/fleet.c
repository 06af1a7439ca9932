// A store's URL, a time, and whatever a server answers.
#include <sys/mman.h>

#include "base/file.h"
#include "clickhouse/address.h"
#include "fleet/answer.h"
#include "fleet/fetch.h"
#include "fuzz.h"

static void read_words(const char *text)
{
    SCOPED(memory) char *url = string_format("http://%s", text);
    SCOPED(store_address) struct store_address address = {0};
    if (!error_discard(store_address_parse(url, &address))) {
        assert(address.servers.count && !strpbrk(address.database, "`'\\ {}"));
        assert(!address.cluster || !strpbrk(address.cluster, "`'\\ {}"));
    }
    error_destroy(selection_parse_time(text, &(uint64_t){0}));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(memory) char *text = string_copy_part((const char *)data, size);
    read_words(text);

    SCOPED(answer) struct answer answer = {"title"};
    struct cursor in = cursor_over(data, size);
    struct buffer *parts[] = {&answer.frames, &answer.stacks, &answer.sums};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        size_t length = cursor_u8(&in);
        struct cursor part = cursor_slice(&in, min_u64(length, cursor_left(&in)));
        buffer_append(parts[i], part.at, cursor_left(&part));
    }
    SCOPED(map) struct map hashes = {0};
    answer_list_stacks(&answer, &hashes);
    answer_list_frames(&answer, &hashes);
    SCOPED(fd) int fd = memfd_create("answer", MFD_CLOEXEC);
    SCOPED(recording) struct recording *recording = NULL;
    if (!error_discard(answer_write(&answer, fd))) {
        require(recording_open(fd_move(&fd), &recording));
        assert(!recording_health(recording)->cut_short);
    }
    return 0;
}
