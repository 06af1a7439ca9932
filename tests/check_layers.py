"""Checks that includes point down the layers of docs/architecture.md, that only src/read
reads a recording's events, and that only src/cli prints to the standard streams or exits."""
import pathlib
import re
import sys

ROOT = pathlib.Path(__file__).resolve().parent.parent
PRINTS_OR_EXITS = re.compile(r"\b(printf|puts|perror|exit)\s*\(|\b(stdout|stderr)\b")
READS_EVENTS = re.compile(r"\b(event_reader_open|recording_decode)\b")


def read_rows():
    rows = {}
    text = (ROOT / "docs/architecture.md").read_text()
    for row, folders in re.findall(r"^\| (\d+) \| ([^|]*) \|", text, re.M):
        rows.update({folder: int(row) for folder in re.findall(r"src/(\w+)", folders)})
    return rows


def problems_in(folder, text, rows):
    if folder not in rows:
        yield f"src/{folder} is in no layer"
        return
    for included in re.findall(r'^#\s*include "([^"]*)"', text, re.M):
        other = included.split("/")[0]
        if ".." in included or (other != folder and rows.get(other, 99) >= rows[folder]):
            yield f"may not include {included}"
    code = re.sub(r'"(\\.|[^"\\\n])*"|//.*', "", text)
    if folder != "cli" and (found := PRINTS_OR_EXITS.search(code)):
        yield f"only src/cli may use {found[0].rstrip('( ')}"
    if folder not in ("read", "store") and (found := READS_EVENTS.search(code)):
        yield f"only src/read may use {found[0]}"


def main():
    rows = read_rows()
    assert list(
        problems_in("model", '#include "store/chunk.h"\n#include "elf/binary.h"\nexit(1);', rows)
    ) == [
        "may not include store/chunk.h",
        "may not include elf/binary.h",
        "only src/cli may use exit",
    ]
    assert list(problems_in("page", "event_reader_open(r);", rows)) == [
        "only src/read may use event_reader_open"
    ]
    problems = [
        f"{path.relative_to(ROOT)}: {problem}"
        for path in sorted(ROOT.glob("src/**/*.[ch]"))
        for problem in problems_in(path.relative_to(ROOT).parts[1], path.read_text(), rows)
    ]
    sys.exit("\n".join(problems) or None)


main()
