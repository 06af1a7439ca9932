"""Round-trips, sorts and searches nested documents. The argument is how many times."""
import json
import re
import sys


def document(depth: int) -> object:
    if depth == 0:
        return [f"leaf {number}" for number in range(6)]
    return {f"key{number}": document(depth - 1) for number in range(4)}


def main() -> None:
    words = 0
    for _ in range(int(sys.argv[1])):
        text = json.dumps(json.loads(json.dumps(document(5))), indent=1)
        words += len(sorted(re.findall(r"\w+ \d", text)))
    print(words)


main()
