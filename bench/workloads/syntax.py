"""Parses modules of the standard library and prints them again. That recurses over trees, so it
allocates from very many different stacks."""
import ast
import pathlib
import sys

library = pathlib.Path(ast.__file__).parent
for path in sorted(library.glob("*.py"))[: int(sys.argv[1])]:
    ast.unparse(ast.parse(path.read_bytes()))
