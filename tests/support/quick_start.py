"""Spares the real CLIs work that they repeat at each start in a fresh HOME, and that no test reads.

OpenCode loads a catalogue of thousands of models, Copilot unpacks 235 MB, Gemini starts Node twice,
and the JavaScript engines compile the same code and then optimise it just before they exit. The
long jobs run with none of this.
"""

import fcntl
import json
import subprocess
import tempfile
from pathlib import Path

# Node keeps compiled code in a folder whose name ends with the user's id, and each sandbox has
# another user. So all but the owner get links to the owner's folders.
PRELOAD = """
require("v8").setFlagsFromString("--no-turbofan --liftoff-only --no-wasm-tier-up");
const fs = require("fs"), shared = `${__dirname}/compiled`, user = process.getuid();
let cache = shared;
if (process.env.SANDREEL_SCRATCH && fs.statSync(shared).uid !== user) {
  cache = fs.mkdtempSync(`${process.env.SANDREEL_SCRATCH}/compiled-`);
  for (const name of fs.readdirSync(shared))
    fs.symlinkSync(`${shared}/${name}`, `${cache}/${name.replace(/[0-9]+$/, user)}`);
}
require("module").enableCompileCache(process.env.NODE_COMPILE_CACHE = cache);
"""
_ABLE = {"attachment": True, "reasoning": True, "tool_call": True, "temperature": False}
_ABLE |= {"release_date": "2026-01-01", "limit": {"context": 1_000_000, "output": 64_000}}


def _provider(name, key, model, **cost):
    models = {model: {"id": model, "name": model, "cost": cost, **_ABLE}}
    about = {"id": name, "name": name, "env": [key], "npm": f"@ai-sdk/{name}"}
    return {name: {**about, "models": models}}


CATALOGUE = {
    **_provider(
        "anthropic", "ANTHROPIC_API_KEY", "claude-opus-4-8", input=5, output=25, cache_read=0.5
    ),
    **_provider("google", "GEMINI_API_KEY", "gemini-2.5-pro", input=1.25, output=10),
}


def _folder(installation):
    """Beside the packages, which is what bubblewrap shows of an installation."""
    return installation / "lib/node_modules/.cache"


def _variables(name, folder):
    node = {"NODE_OPTIONS": f"--require={json.dumps(str(folder / 'preload.cjs'))}"}
    bun = {"BUN_JSC_useDFGJIT": "0", "BUN_JSC_useWarmUpMarkedBlocks": "0"}
    return {
        "opencode": {"OPENCODE_MODELS_PATH": str(folder / "models.json"), **bun},
        "copilot": {**node, "COPILOT_PKG_CACHE_HOME": str(folder)},
        "gemini": {**node, "GEMINI_CLI_NO_RELAUNCH": "1"},
        "pi": node,
    }.get(name, {})


def variables(name, installation):
    """There are none until `prepare` has run."""
    folder = _folder(installation)
    return _variables(name, folder) if (folder / "ready").exists() else {}


def prepare(installation):
    """Once for an installation. It starts CLIs, so call it only where there is no way out."""
    folder = _folder(installation)
    ready, wanted = folder / "ready", Path(__file__).read_text()
    with open(installation / "installed") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if ready.exists() and ready.read_text() == wanted:
            return
        (folder / "compiled").mkdir(parents=True, exist_ok=True)
        (folder / "preload.cjs").write_text(PRELOAD)
        (folder / "models.json").write_text(json.dumps(CATALOGUE))
        with tempfile.TemporaryDirectory() as home:
            env = {"HOME": home, "PATH": f"{installation}/bin"}
            options = {"cwd": home, "input": b"", "capture_output": True, "timeout": 100}
            for name in ("copilot", "gemini", "pi"):  # Each loads its code, and finds no key.
                subprocess.run([name, "-p", "Hello"], env=env | _variables(name, folder), **options)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        ready.write_text(wanted)
