"""Round-trips nested JSON. With PYTHONMALLOC=malloc, it makes about 7.8 million allocations."""
import json
import sys
from typing import Any


def tree(depth: int) -> Any:
    if not depth:
        return [1.5, "leaf", 1000]
    return {f"key{i}": tree(depth - 1) for i in range(4)}


document = tree(6)
for _ in range(int(sys.argv[1])):
    document = json.loads(json.dumps(document))
