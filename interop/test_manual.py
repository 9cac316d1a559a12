"""The manual: its examples run and print what it says, and its links lead somewhere.

A page's fenced blocks run in order, in a new folder that holds a copy of data/. The fence's language says how:

    sh       by bash; a `cd` holds for the blocks after it
    sql      by `hindsql sql --db shop`; a postgres:// URL is pointed at the test's own server
    python   by this interpreter
    yaml     is written to the file that its first line, a comment, names
    rust     must be an excerpt of the file that its first line, a comment, names
    output   is all that the block before it prints; if it starts with "error:", that block must fail
    text     is not an example

A block that cannot run follows a line `<!-- not run: REASON -->`.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import SECRET

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r"^(?P<excuse> *<!-- not run: .+ -->\n)? *```(?P<language>.*)\n(?P<code>(?:.*\n)*?) *```$", re.MULTILINE
)
POSTGRES_URL = re.compile(r"postgres://[^'\s]+")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@dataclass
class Example:
    place: str
    language: str
    code: str
    output: str | None = None


def examples(page):
    text, last, found = page.read_text(), None, []
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start()) + 1
        block = Example(f"{page.name}:{line}", fence["language"], textwrap.dedent(fence["code"]))
        if fence["excuse"] or block.language == "text":
            last = None
        elif block.language == "output":
            assert last and last.language in ("sh", "sql", "python"), f"{block.place}: nothing runs before this output"
            last.output, last = block.code, None
        else:
            found.append(last := block)
    return found


class Reader:
    """Someone who follows a page, in one terminal."""

    def __init__(self, home):
        self.folder, self.last_folder = home / "checkout", home / "last-folder"
        shutil.copytree(ROOT / "data", self.folder / "data", ignore=shutil.ignore_patterns("*.hindsql", "target"))
        (home / "hindsql").symlink_to(Path(os.environ["HINDSQL"]).resolve())
        self.environment = os.environ | {
            "PATH": f"{home}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": str(home),
            "HINDSQL_PASSWORD_CRM": SECRET,
        }

    def follow(self, example):
        first, _, rest = example.code.partition("\n")
        match example.language:
            case "sh":
                self.run(example, "bash", "-euo", "pipefail", "-c", f"{example.code}pwd > '{self.last_folder}'")
                if self.last_folder.exists():
                    self.folder = Path(self.last_folder.read_text().strip())
            case "sql":
                self.run(example, "hindsql", "sql", "--db", "shop", f"--command={example.code}")
            case "python":
                self.run(example, sys.executable, "-c", example.code)
            case "yaml":
                assert re.fullmatch(r"# \S+\.yml", first), f"{example.place}: the first line must name the file"
                (self.folder / first.removeprefix("# ")).write_text(rest)
            case "rust":
                source = (ROOT / first.removeprefix("// From ")).read_text()
                assert "".join(rest.split()) in "".join(source.split()), f"{example.place}: not in that file"
            case other:
                pytest.fail(f"{example.place}: a block in {other!r} cannot be run")

    def run(self, example, *command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=self.folder, env=self.environment, **pipes, text=True, check=False)
        must_fail = (example.output or "").startswith("error:")
        assert (done.returncode != 0) == must_fail, f"{example.place} exited with {done.returncode}:\n{done.stdout}"
        if example.output is not None:
            assert done.stdout == example.output, f"{example.place} prints something else"


@pytest.fixture(scope="module")
def crm(postgres):
    """The URL of a database that has the table which the manual attaches."""
    postgres.run("CREATE DATABASE crm")
    url = f"{postgres.url.rpartition('/')[0]}/crm"
    table = "CREATE TABLE customers AS SELECT 1 AS id, 'Ada' AS name, timestamp '2026-01-10' AS updated_at"
    subprocess.run(["psql", url, "-Xqc", table], env=os.environ | {"PGPASSWORD": SECRET}, check=True)
    return url


@each_page
def test_examples(page, tmp_path, request):
    reader = Reader(tmp_path)
    for example in examples(page):
        example.code = POSTGRES_URL.sub(lambda _: request.getfixturevalue("crm"), example.code)
        reader.follow(example)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_links(page):
    assert "```" not in prose(page), "a fence is not closed"
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", re.sub(r"`[^`]+`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{link} leads to no file"
        assert not anchor or anchors(target).count(anchor) == 1, f"{link} must lead to exactly one heading"
