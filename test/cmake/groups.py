"""groups.py FILE...: prints a line for each group of sources that can probably be one file.

Most of a compiler's time goes into templates that all of them instantiate. The grouping is a
guess, so whoever uses it falls back on single files.
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

# What a line at namespace scope declares, roughly.
DECLARED = re.compile(
    r"^(?:(?:class|struct|enum class|enum|concept|using|#define) (?!namespace)(?:\w+::)*(\w+)"
    r"|(?![A-Z_]+\(|static_assert|namespace|template|using|#|//|\s|})"
    r".*?(?<![:\w])(\w+)(?: =|[({;]))",
    re.M,
)
SCOPES = re.compile(r"^(?:using )?namespace (?!std::)[\w:]+(?= {|;)", re.M)
# It may be repeated, word for word.
ALIAS = re.compile(r"^using (?:\w+::)*(\w+)(.*;)$", re.M)
# clang-tidy looks for unused ones only in the last file of a group.
NAMESPACE_ALIAS = re.compile(r"^namespace \w+ =", re.M)
# Such a macro changes what is included after it.
SETTING = re.compile(r"^#define .*\n#include", re.M)


class Source:
    def __init__(self, path: Path, by_scope: bool) -> None:
        text = path.read_text()
        self.path = path
        self.names = {a or b for a, b in DECLARED.findall(text)} - {"main"}
        self.aliases = set(ALIAS.findall(text))
        self.is_last = bool(NAMESPACE_ALIAS.search(text))
        self.types_used = set(re.findall(r"\b[A-Z]\w+", text))
        self.kind = path if SETTING.search(text) else by_scope and set(SCOPES.findall(text))

    def can_follow(self, earlier: "Source") -> bool:
        """An earlier file's name may clash with one of this file's, or hide a header's."""
        repeated = {name for name, _ in self.aliases & earlier.aliases}
        clashes = (earlier.names - repeated) & (self.names | self.types_used)
        return self.kind == earlier.kind and not clashes and not earlier.is_last


def groups_of(paths: Iterable[Path], most: int = 16, by_scope: bool = True) -> list[list[Path]]:
    """Under `by_scope`, files go together only if they open and use the same namespaces."""
    groups: list[list[Source]] = []
    for source in sorted((Source(path, by_scope) for path in paths), key=lambda s: s.is_last):
        for group in groups:
            if len(group) < most and all(map(source.can_follow, group)):
                group.append(source)
                break
        else:
            groups.append([source])
    return [[source.path for source in group] for group in groups]


if __name__ == "__main__":
    for group in groups_of(map(Path, sys.argv[1:])):
        print(*group, sep="|")
