"""The manual's code runs, its links lead somewhere, and the command explains what it leaves out."""

import re

import pytest

import manual
from command import ROOT, subcommand_flags, tenon

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def require_none(faults):
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


@each_page
def test_each_block_is_checked(page, tmp_path):
    require_none(manual.check_blocks(page, tmp_path))


def with_needs(page):
    commands = "\n".join(command.text for command in manual.commands_of(page))
    marks = [pytest.mark.needs_opset(int(n)) for n in re.findall(r"--opset (\d+)", commands)]
    if re.search("--check|--explore|tenon diff", commands):
        marks.append(pytest.mark.needs_runtime)
    return pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", [with_needs(page) for page in PAGES])
def test_commands_give_what_is_shown(page, tmp_path):
    require_none(manual.check_commands(page, tmp_path))


@each_page
def test_links_and_paths_exist(page):
    require_none(manual.check_links(page))


def test_the_readme_links_every_page():
    linked = {link.partition("#")[0] for link in manual.links_of(PAGES[0])}
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} - linked == set()


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 20_000


def test_the_help_explains_every_flag():
    for name, flags in subcommand_flags().items():
        # An explanation starts in column 32, on the flag's line or the next.
        entry = r"(?m)^ +(?:-\w, *)?(--[a-z-]+)(?:.*(?<=^.{31} )|.*\n {32})\S"
        assert flags == set(re.findall(entry, tenon(name, "--help").stdout)), name


def test_the_listing_explains_every_pass_and_option():
    lines = tenon("passes").stdout.partition("\n\n")[0].splitlines()[1:]
    assert any(line.split()[0] == "dce" for line in lines)
    assert [line for line in lines if not re.match(r" +\S.*?  +\S", line)] == []


def test_a_comment_shows_what_each_rule_does():
    groups = re.findall(r"Rules in the group '(\w+)'.*\n((?:  .*\n)+)", tenon("passes").stdout)
    # What a rule of `opsets` does is its row in passes/onnx/opsets/steps.cc.
    rules = {rule for group, names in groups if group != "opsets" for rule in names.split()}
    sources = "".join(path.read_text() for path in (ROOT / "passes/onnx").rglob("*.cc"))
    below_arrows = "".join(re.findall(r"//.*->.*\n(?=((?:.*\n){1,8}))", sources))
    assert "identity" in rules
    assert rules - set(re.findall(r'"([\w-]+)"', below_arrows)) == set()


def test_the_flags_in_the_manual_exist():
    of_other_tools = {"--component"}
    flags = {flag for flags in subcommand_flags().values() for flag in flags} | of_other_tools
    # migrating.md has the flags of onnxsim and onnxslim.
    prose = "".join(manual.prose_of(page) for page in PAGES if page.name != "migrating.md")
    assert set(re.findall(r"`(--[a-z][a-z-]*)", prose)) - flags == set()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```cpp\nvoid NoSuchFunction();\n```", "no source file has this code"),
        ("```cpp\n}  // namespace tenon\n// ...\n#pragma once\n```", "no source file has"),
        ("```\nanything\n```", "nothing checks this block"),
        ("- item\n\n  ```c++\n  int x;\n  ```", "nothing checks this block"),
        ("<!-- not run:  -->\n```text\nno reason\n```", "nothing checks this block"),
        ("<!-- excerpt: dev -->\n```sh\nno such line\n```", "not in dev"),
        ("<!-- file: a.tir -->\n```tir\nunread\n```", "no command uses a.tir"),
        ("```tir\ngraph () { return %x }\n```", "%x"),
        ("```sh\ntenon no-such-subcommand\ntrue\n```", "exit 2"),
        ("```sh\n./dev lint\n```", "a page cannot run"),
        ("<!-- setup: false -->", "exit 1"),
        ("```console\n$ echo one\ntwo\n```", "exit 0:\none"),
        ("```console\n$ echo one; echo two\none\n```", "exit 0:\none"),
        ("```console\n$ false\n```", "exit 1"),
        ("```console\n$ false\n$ echo $?\n3\n```", "exit 0:\n1"),
        ("```console\nonly output\n```", "must start with $"),
        ("[text](gone.md)", "leads nowhere"),
        ("# Here\n[text](#there)", "leads nowhere"),
        ("`tenon/gone.h`", "there is no tenon/gone.h"),
    ],
)
def test_a_faulty_page_fails(text, fault, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text + "\n")
    faults = manual.check_blocks(page, tmp_path) + manual.check_commands(page, tmp_path)
    assert fault in "\n".join(faults + manual.check_links(page))
