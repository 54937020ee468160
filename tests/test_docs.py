import re
import runpy
from pathlib import Path

from sandreel.api.settings.config import Config
from sandreel.api.settings.options import RunOptions
from sandreel.cli import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_generated_references_are_current():
    for path, page in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert path.read_text() == page(), "run `make docs`"


def test_every_command_setting_and_option_is_documented():
    cli, python, options = (
        (ROOT / f"docs/{n}.md").read_text() for n in ("cli", "python", "options")
    )
    assert [name for name in COMMANDS if f"`{name}" not in cli] == []
    assert [name for name in Config.__struct_fields__ if f"| `{name}" not in options] == []
    assert [
        name for name in RunOptions.__annotations__ if f"`{name}`" not in python + options
    ] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
            assert not anchor or anchor in anchors, f"{page.name}: {file}#{anchor}"
