import re
import runpy
from pathlib import Path

from sandreel.api.settings.config import Config
from sandreel.api.settings.options import RunOptions
from sandreel.cli import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_event_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run `make docs`"


def test_every_command_setting_and_option_is_documented():
    cli, python = (ROOT / "docs/cli.md").read_text(), (ROOT / "docs/python.md").read_text()
    assert [name for name in (*COMMANDS, *Config.__struct_fields__) if f"`{name}" not in cli] == []
    assert [name for name in RunOptions.__annotations__ if f"`{name}`" not in python] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
            assert not anchor or anchor in anchors, f"{page.name}: {file}#{anchor}"
