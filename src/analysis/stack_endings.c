#include "analysis/stack_endings.h"

#include "base/text.h"

// Smaller shares are not worth a note.
#define NOTEWORTHY_RATIO 0.01
// Even reading at the very moment of a sample may miss this many.
#define USUAL_UNREAD_RATIO 0.1

static double share_of(const struct stack_endings *endings, uint64_t count)
{
    return endings->total ? (double)count / (double)endings->total : NAN;
}

double stack_endings_ratio(const struct stack_endings *endings, enum stack_ending ending)
{
    return share_of(endings, endings->of[ending]);
}

void stack_endings_assess(const struct stack_endings *endings, const struct info *info,
                          struct quality *quality)
{
    quality->samples = endings->total;
    if (stack_endings_ratio(endings, STACK_UNCHECKED) >= NOTEWORTHY_RATIO)
        return;
    quality->whole_stack_ratio =
        share_of(endings, endings->of[STACK_WHOLE] + endings->of[STACK_READ_LATE]);
    quality->joined_stack_ratio = stack_endings_ratio(endings, STACK_JOINED);
    quality->late_stack_ratio = stack_endings_ratio(endings, STACK_READ_LATE);
    quality->unread_stack_ratio = stack_endings_ratio(endings, STACK_UNREAD);
    const char *remedy = info_get(info, "cpu.late_remedy");
    SCOPED(memory)
    char *advice =
        remedy ? string_format("To have them read at the very moment, %s.", remedy) : NULL;
    bool is_late = quality->late_stack_ratio >= NOTEWORTHY_RATIO;
    if (is_late)
        quality_note(quality,
                     "%s of stacks were read late: they have the interpreter's frames as they were "
                     "just after the sample, so brief functions and lines are less certain. %s",
                     percent_text(quality->late_stack_ratio).text,
                     advice
                         ?: "That happens in the first moments with a process, and where BPF "
                            "cannot be used.");
    if (quality->unread_stack_ratio < NOTEWORTHY_RATIO || !endings->total)
        return;
    bool has_remedy = advice && (is_late || quality->unread_stack_ratio > USUAL_UNREAD_RATIO);
    quality_note(
        quality,
        "%s of stacks have only native frames, because the interpreter's could not be read "
        "for that moment, so its functions' totals are too low. %s",
        percent_text(quality->unread_stack_ratio).text,
        has_remedy ? advice : "That happens while it starts, ends or changes its frames.");
}
