"""The code blocks of each page run as written, in order, and the pages agree with the package."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import recorder
from recorder.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# A command that names one of these needs a file that only the reader has.
READERS_OWN = re.compile(r"runs/(damaged|hopper|robot)|~/|D4RL/")


def blocks(page, language):
    found = list(re.finditer(rf"^```{language}\n(.*?)^```$", PAGES[page], re.DOTALL | re.MULTILINE))
    assert len(found) == PAGES[page].count(f"```{language}\n"), "a block is indented or not closed"
    return found


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block[1].splitlines())
    return [line for line in lines if line.startswith("recorder ") and not READERS_OWN.search(line)]


def pages_with(content):
    return pytest.mark.parametrize("page", list(filter(content, PAGES)), ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pages_with(lambda page: blocks(page, "python"))
def test_the_python_blocks_run(page):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        # Blank lines in front make a traceback point at the page's own line.
        source = "\n" * PAGES[page].count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), namespace)


@pages_with(commands)
def test_the_commands_run(page):
    shutil.copytree(ROOT / "sample_data", "sample_data")
    shutil.copytree("sample_data/cartpole", "runs/cartpole")
    for line in commands(page):
        result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
        assert result.exit_code == 0, f"{line}\n{result.output}"


@pages_with(lambda page: "](" in PAGES[page])
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_is_in_the_reference_and_every_page_in_the_readme():
    public = [name for name in dir(recorder.Dataset) if not name.startswith("_")]
    for name in (*recorder.__all__, *public):
        assert re.search(rf"`(ds\.)?{name}\b", PAGES[ROOT / "docs/reference.md"]), name
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in PAGES[ROOT / "README.md"]
