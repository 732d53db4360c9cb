"""Checks the code blocks, paths and links of a page of the manual.

A block in           must
cpp, python, cmake   be an excerpt of a source file; tests/manual has the code that no example has
console              give the output shown after each `$ command`, and succeed, unless it shows an
                     error or `echo $?` follows
sh                   succeed
tir                  verify, or pass as a pass test

A page's commands run in order, in one shell and a scratch folder that stands for the checkout.
Any other block needs one of the first three comments on the line above it:

<!-- excerpt: PATH -->    the block is in that file
<!-- file: NAME -->       the block is saved under that name, and a command of the page uses it
<!-- not run: REASON -->  it cannot run in a quick test
<!-- setup: COMMAND -->   a command that readers need not see
"""

import functools
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from command import BUILD, ROOT, TENON, tenon

SOURCE_FOLDERS = ("examples", "tests", "bench", "python", "lib", "passes")
SOURCES = {"cpp": ("*.cc", "*.h"), "python": ("*.py",), "cmake": ("CMakeLists.txt", "*.cmake")}
PIECE = re.compile(
    r"^<!-- setup: (?P<setup>.*?) -->$"
    r"|(?:^ *<!-- (?P<mark>excerpt|not run|file): (?P<argument>\S[^\n]*?) -->\n+)?"
    r"^(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<text>.*?)^ *(?P=fence)$",
    re.M | re.S,
)
# `./dev test` has built everything and is what runs this, so neither is done again.
DEV = """#!/bin/sh
case $1 in
  run) shift; exec tenon "$@" ;;
  exec) shift; exec "$@" ;;
  build) ;;
  *) [ "$*" = test ] || { echo "a page cannot run ./dev $*"; exit 1; } ;;
esac
"""


@dataclass
class Block:
    line: int
    language: str
    text: str
    mark: str | None = None
    argument: str = ""


@dataclass
class Command:
    line: int
    text: str
    shown: str | None = None  # None if the page does not show the output


def blocks_of(page):
    text = page.read_text()
    for piece in PIECE.finditer(text):
        line = text.count("\n", 0, piece.start()) + 1
        if piece["setup"]:
            yield Block(line, "sh", piece["setup"])
        else:
            body = re.sub(f"(?m)^{piece['indent']}", "", piece["text"])
            yield Block(line, piece["language"], body, piece["mark"], piece["argument"])


@functools.cache
def squeezed(path):
    return "".join(path.read_text().split())


def is_excerpt(text, path):
    """White space is ignored, and a line `// ...` or `# ...` stands for any lines."""
    source, position = squeezed(path), 0
    for part in re.split(r"(?m)^ *(?://|#) \.\.\..*$", text):
        part = "".join(part.split())
        position = source.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True


def sources(language):
    for folder in SOURCE_FOLDERS:
        for pattern in SOURCES[language]:
            yield from (ROOT / folder).rglob(pattern)


def fault_of(block, page, scratch):
    """What is wrong with a block, apart from what running its commands shows."""
    if block.mark == "not run":
        return None
    if block.mark == "excerpt":
        path = ROOT / block.argument
        return None if path.is_file() and is_excerpt(block.text, path) else f"not in {path.name}"
    if block.mark == "file":
        # The first mention is the command that writes it.
        mentions = sum(block.argument in command.text for command in commands_of(page))
        return None if mentions > 1 else f"no command uses {block.argument}"
    if block.language in SOURCES:
        found = any(is_excerpt(block.text, path) for path in sources(block.language))
        return None if found else "no source file has this code"
    if block.language == "tir":
        (scratch / "block.tir").write_text(block.text)
        run = tenon(
            "test" if "\n===" in block.text else "verify", scratch / "block.tir", status=None
        )
        return None if run.returncode == 0 else run.stdout + run.stderr
    return None if block.language in ("sh", "console") else "nothing checks this block"


def check_blocks(page, scratch):
    faults = ((block.line, fault_of(block, page, scratch)) for block in blocks_of(page))
    return [f"{page.name}:{line}: {fault}" for line, fault in faults if fault]


def commands_of(page):
    commands = []
    for block in blocks_of(page):
        if block.mark == "file":
            text = f"cat > {block.argument} <<'END_OF_BLOCK'\n{block.text}END_OF_BLOCK"
            commands.append(Command(block.line, text))
        elif block.mark is None and block.language == "sh":
            commands.append(Command(block.line, f"trap 'exit' ERR\n{block.text}\ntrap - ERR"))
        elif block.mark is None and block.language == "console":
            before, *parts = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", block.text)
            if before or not parts:
                commands.append(Command(block.line, "echo 'a block must start with $'; false"))
            pairs = zip(parts[::2], parts[1::2], strict=True)
            commands += [Command(block.line, text, shown) for text, shown in pairs]
    return commands


def matches(shown, output):
    """`...` stands for any text, and on a line of its own also for none."""
    shown, output = (re.sub(r"(?m) +$", "", text).strip() + "\n" for text in (shown, output))
    pattern = ".*".join(map(re.escape, re.split(r"(?m)^ *\.\.\.\n|\.\.\.", shown)))
    return re.fullmatch(pattern, output, re.S) is not None


def run_commands(commands, scratch):
    """Runs them in one shell, in a stand-in for the checkout. Yields each status and output."""
    folder, logs = scratch / "checkout", scratch / "logs"
    (folder / "build").mkdir(parents=True)
    logs.mkdir()
    (folder / "build" / "release").symlink_to(BUILD)
    for name in ("bench", "examples", "tests"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "dev").write_text(DEV)
    (folder / "dev").chmod(0o755)
    script = "set -o pipefail; last_status=0\n" + "".join(
        f"(exit $last_status); {{ {command.text}\n}} > {logs}/{i} 2>&1\n"
        f"last_status=$?; echo $last_status > {logs}/{i}.status\n"
        for i, command in enumerate(commands)
    )
    path = os.pathsep.join(
        [str(TENON.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "stdin": subprocess.DEVNULL}
    shell = subprocess.run(["bash", "-c", script], timeout=300, **options)
    for i in range(len(commands)):
        output, status = logs / str(i), logs / f"{i}.status"
        if not status.exists():
            yield shell.returncode or 1, output.read_text() if output.exists() else ""
            return
        yield int(status.read_text()), output.read_text()


def check_commands(page, scratch):
    commands, faults = commands_of(page), []
    for i, (status, output) in enumerate(run_commands(commands, scratch)):
        command = commands[i]
        shows_status = i + 1 < len(commands) and commands[i + 1].text == "echo $?"
        may_fail = shows_status or "error:" in (command.shown or "")
        differs = command.shown is not None and not matches(command.shown, output)
        if differs or (status != 0 and not may_fail):
            faults.append(f"{page.name}:{command.line}: {command.text}\nexit {status}:\n{output}")
    return faults


def prose_of(page):
    return PIECE.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)$", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def check_links(page):
    """Covers the paths in backquotes too, unless a capital marks one as a placeholder."""
    faults = []
    for link in links_of(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            faults.append(f"{page.name}: the link {link} leads nowhere")
    folders = "|".join([*SOURCE_FOLDERS, "tools", "docs", "include", "cmake", r"\.ci"])
    # lib/tenon is a folder of the installed package.
    paths = rf"`((?!lib/tenon)(?:{folders})/[a-z0-9_./-]*|tenon/[a-z0-9_/]*(?:\.h|/))`"
    for path in re.findall(paths, prose_of(page)):
        if not (ROOT / path).exists() and not (ROOT / "include" / path).exists():
            faults.append(f"{page.name}: there is no {path}")
    return faults
