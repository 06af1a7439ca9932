#include "runtimes/python/line_table.h"

enum {
    NO_LINE_CHANGE = -128, // in 3.10
    // The forms of an entry from 3.11. Those before these are on the same line.
    FORM_ONE_LINE = 10, // and the next two: that many lines on
    FORM_NO_COLUMNS = 13,
    FORM_LONG = 14,
    STARTS_ENTRY = 0x80,
    CONTINUES_NUMBER = 0x40,
};

// In 3.9 a pair tells where a line starts, and in 3.10 how long it is.
static uint32_t line_in_pairs(uint32_t minor, struct cursor table, uint32_t line, int64_t offset)
{
    for (int64_t at = 0; cursor_left(&table) >= 2 && at <= offset;) {
        at += cursor_u8(&table);
        int8_t change = (int8_t)cursor_u8(&table);
        if (minor == 9 ? at <= offset : change != NO_LINE_CHANGE)
            line = (uint32_t)((int64_t)line + change);
    }
    return line;
}

// Six bits to a byte, with the sign in the lowest.
static uint32_t read_change(struct cursor *table)
{
    uint32_t number = 0;
    uint8_t byte = CONTINUES_NUMBER;
    for (unsigned shift = 0; byte & CONTINUES_NUMBER && shift < 32; shift += 6) {
        byte = cursor_u8(table);
        number |= (uint32_t)(byte % CONTINUES_NUMBER) << shift;
    }
    return number & 1 ? -(number >> 1) : number >> 1;
}

static uint32_t line_in_entries(struct cursor table, uint32_t line, int64_t offset)
{
    for (int64_t at = 0; cursor_left(&table) && at <= offset;) {
        uint8_t first = cursor_u8(&table);
        if (!(first & STARTS_ENTRY))
            continue;
        uint32_t form = first >> 3 & 0xf;
        at += (int64_t)((first & 7) + 1) * 2;
        if (form == FORM_NO_COLUMNS || form == FORM_LONG)
            line += read_change(&table);
        else if (form >= FORM_ONE_LINE && form < FORM_NO_COLUMNS)
            line += form - FORM_ONE_LINE;
    }
    return line;
}

uint32_t python_line_at(uint32_t minor, struct cursor table, uint32_t first_line, int64_t offset)
{
    uint32_t line = minor <= 10 ? line_in_pairs(minor, table, first_line, offset)
                                : line_in_entries(table, first_line, offset);
    // The first instruction of a module is on line 0.
    return line && line <= INT32_MAX ? line : first_line;
}
