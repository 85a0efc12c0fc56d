"""The command lines in the documentation run and print the documented output."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PATTERN = re.compile(r"^\$ nearkin (.*)\n((?:[^$`\n].*\n)*)", re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "$ nearkin" in page.read_text()],
    ids=lambda page: page.name,
)
def test_documented_commands_print_the_documented_output(nearkin, page):
    shutil.copytree(ROOT / "examples", "examples")
    for command, expected_output in EXAMPLE_PATTERN.findall(page.read_text()):
        captured = nearkin(command)
        for line in expected_output.splitlines():
            assert line.removesuffix("…") in captured.out + captured.err
