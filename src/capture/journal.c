#include "capture/source.h"

enum {
    MAX_NOTES = 50
};

void journal_note(struct journal *journal, const char *format, ...)
{
    size_t known = journal->notes.count;
    if (known == MAX_NOTES)
        return;
    string_list_add_once(&journal->notes, FORMAT_ARGUMENTS(format));
    if (journal->notes.count == known)
        return;
    info_set(&journal->facts, INFO_NOTE, journal->notes.items[known]);
    journal->warn(journal->notes.items[known]);
}

void journal_flush(struct journal *journal, struct output *output)
{
    output_append_info(output, &journal->facts);
    info_cleanup(&journal->facts);
}

void journal_cleanup(struct journal *journal)
{
    info_cleanup(&journal->facts);
    string_list_cleanup(&journal->notes);
}
