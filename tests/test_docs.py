"""The manual's commands and programs run, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT, cli


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_the_commands_and_python_in_the_docs_run(capsys, tmp_path, monkeypatch, page):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    for language, block in re.findall(r"(?s)```(\w*)\n(.*?)```", text):
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("dark2onnx "):
                assert cli(capsys, *shlex.split(line, comments=True)[1:])[0] == 0, line
        if language == "python" and block.startswith("import dark2onnx"):
            exec(block, {})
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", name).lower().replace(" ", "-") for name in headings], anchor


def test_the_development_page_places_every_top_folder():
    page = (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
    for marker in (ROOT / "dark2onnx").glob("*/__init__.py"):
        assert f"| `{marker.parent.name}/` |" in page
