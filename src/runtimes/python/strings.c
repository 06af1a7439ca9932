// Reads a str (Include/cpython/unicodeobject.h).
#include "base/text.h"
#include "runtimes/python/python.h"

// The bytes of a path that were no UTF-8 are kept as these surrogates (PEP 383).
enum {
    FIRST_ESCAPE = 0xdc80,
    LAST_ESCAPE = 0xdcff
};

char *python_string(const struct python_layout *layout, const struct target_memory *memory,
                    uint64_t address)
{
    uint64_t fields = address + layout->header_bytes;
    uint64_t length = min_u64(target_word(memory, fields + PYTHON_SIZE), MAX_PYTHON_CHARACTERS);
    uint64_t state = target_number(memory, fields + PYTHON_STRING_STATE, sizeof(uint32_t)) >>
                     layout->string.kind_shift;
    size_t width = state & PYTHON_STRING_KIND_MASK;
    uint64_t data = !(state & PYTHON_STRING_IS_COMPACT)
                        ? target_word(memory, address + layout->string.compact_bytes)
                    : state & PYTHON_STRING_IS_ASCII ? address + layout->string.ascii_bytes
                                                     : address + layout->string.compact_bytes;
    uint8_t characters[MAX_PYTHON_CHARACTERS * sizeof(uint32_t)];
    if ((width != 1 && width != 2 && width != 4) ||
        !target_read(memory, data, characters, length * width))
        return NULL;
    struct buffer text = {0};
    for (struct cursor in = cursor_over(characters, length * width); cursor_left(&in);) {
        uint32_t character = (uint32_t)cursor_fixed(&in, width);
        if (character >= FIRST_ESCAPE && character <= LAST_ESCAPE)
            vector_push(&text, (uint8_t)character);
        else
            text_append_character(&text, character);
    }
    return buffer_text(&text);
}
