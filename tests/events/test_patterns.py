import gc
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import sandreel.actors
import sandreel.api
from sandreel.events.patterns import lazy_pattern


def test_a_lazy_pattern_keeps_its_flags():
    assert lazy_pattern("a+", re.IGNORECASE).sub("-", "bAab") == "b-b"


def test_every_lazy_pattern_compiles():
    for package in (sandreel.actors, sandreel.api):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            source = module.module_finder.find_spec(module.name).loader.get_source(module.name)
            if "lazy_pattern(" in source:
                import_module(module.name)
    gc.unfreeze()  # Or those that were made before the tests began are not listed.
    kind = type(lazy_pattern(""))
    patterns = [one for one in gc.get_objects() if type(one) is kind]
    gc.freeze()
    assert len(patterns) > 50
    assert all(one.groups >= 0 for one in patterns)


def test_no_group_has_a_possessive_quantifier():
    """Before Python 3.11.5 they match wrongly, and Debian 12 has 3.11.2. Write `(?>(?:…)*)`."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{(?:[\d,]+|\{\S*?\})\})\+")
    assert all(map(possessive.search, ["(?:ab)*+", "(a|b){1,3}+", "(?:a){{{f(x.y())},{N}}}+"]))
    root = Path(sandreel.__file__).parent.parent
    found = [
        f"{file}: {line}"
        for folder in ("actors", "events", "replay", "sandreel")
        for file in (root / folder).rglob("*.py")
        for line in file.read_text().splitlines()
        if possessive.search(line)
    ]
    assert not found
