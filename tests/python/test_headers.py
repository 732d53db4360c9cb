"""What the public headers may include and must say. `.ci/headers` compiles each of them alone."""

import re

import pytest

from command import ROOT

HEADERS = sorted((ROOT / "include").rglob("*.h"))


def name_of(path):
    return path.relative_to(ROOT).as_posix().removeprefix("include/")


def includes(*folders):
    """Each file's name, with that of each file that it includes."""
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    pairs = [
        (name_of(file), included)
        for file in files
        if file.suffix in (".h", ".cc")
        for included in re.findall(r'(?m)^\s*#\s*include\s*["<](.*)[">]', file.read_text())
    ]
    assert pairs
    return pairs


def undocumented(text):
    """The first line of each paragraph of public declarations that has no `///` above it.

    A struct's own comment may describe its first fields.
    """
    text = re.sub(r"namespace \S*detail \{\n(.*\n\}|(?s:.*?)\}  // namespace.*)\n", "", text)
    text = re.sub(r"(?ms)^( *) (private|protected):$.*?^(?=\1\};)", "", text)
    text = re.sub(r"(?s)(\n(?:\[\[\S*\]\] )?inline [^;]*?\{)\n.*?\n\}", r"\1}", text)
    needs_none = re.compile(
        r"#|//(?!/)|namespace |\}|public:|(class|struct) \w+;|enum class \w+ : \w+;"
        r"|.*= (delete|default);|(virtual )?~|(\[\[.*\]\] )?inline (.* )?(\w+::)+[\w+]+\("
        r"|using (iterator_category|value_type|difference_type)"
    )
    faults, is_covered = [], False
    for line in text.splitlines():
        code = line.strip()
        if code.startswith("///"):
            is_covered = True
        elif not code or code == "public:":
            is_covered = False
        elif not is_covered and not needs_none.match(code) and not line.startswith("    "):
            if "///<" not in code:
                faults.append(code)
            is_covered = True
        elif re.match(r"class .*\{$", code):
            is_covered = False
    return faults


def test_public_headers_include_only_the_standard_library_abseil_and_each_other():
    allowed = re.compile(r"[a-z_]+|(absl|tenon)/.*")
    others = {pair for pair in includes("include") if not allowed.fullmatch(pair[1])}
    assert others <= {("tenon/testing/benchmark.h", "benchmark/benchmark.h")}


@pytest.mark.parametrize("header", HEADERS, ids=name_of)
def test_public_declarations_have_doc_comments(header):
    assert undocumented(header.read_text()) == []


def test_a_missing_doc_comment_is_found():
    text = "/// A.\nclass A {\n public:\n  int f();\n\n private:\n  int x_;\n};\n\nvoid G();\n"
    assert undocumented(text) == ["int f();", "void G();"]
