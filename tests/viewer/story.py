"""A night's work on a small shop, by scripted agents: what the viewer's tests and screenshots show.

python -m tests.viewer.story FOLDER PACE    makes it, with PACE seconds for each beat
"""

import json
import shlex
import sys
from itertools import count

import trio

import sandreel
from tests.support.repos import make_repo, write
from tests.support.scenario import DONE, wait_until

FILES = {
    "shop/cart.py": "def total(items, coupon=None):\n"
    "    amount = sum(item.price * item.count for item in items)\n"
    "    if coupon:\n        amount *= 1 - coupon.rate\n    return round(amount, 2)\n",
    "shop/money.py": '"""Amounts of money."""\n\nCURRENCY = "EUR"\n',
    "test.sh": "sleep $1; echo '48 passed'\n",
}
CART = (
    "from shop.money import to_cents\n\n\ndef total(items, coupon=None):\n"
    "    cents = sum(to_cents(item.price) * item.count for item in items)\n"
    "    if coupon:\n        cents -= round(cents * coupon.rate)\n    return cents\n"
)
SUMMARY = (
    "Totals are now **exact to the cent**, and all 48 tests pass.\n\n"
    "- `total()` returns whole cents.\n- A coupon is rounded once, on the whole cart."
)
QUESTION = (
    "Sessions are in memory today, so a restart logs everyone out. I see two ways:\n\n"
    "1. **SQLite**, which needs no server, but only one process can write.\n"
    "2. **Postgres**, which `orders` uses already.\n\nWhich should it be?"
)
TASKS = {
    "Export invoices as CSV": "11-invoices",
    "Fix cart rounding": "12-rounding",
    "Upgrade payments": "13-payments",
    "Default to English": "14-english",
    "Default to German": "15-german",
    "Store the sessions": "16-sessions",
    "Expire old sessions": "17-expiry",
}
PULL_REQUEST = "https://git.example.com/shop/pulls/41"
MODEL = "claude-sonnet-4-5"
PROMPT = "# Task\n\n{{TASK}}\n\n# Recent commits\n\n!`sleep {{WAIT}}; git log --oneline -3`\n"


class Script:
    """A shell script that prints what Claude Code would."""

    def __init__(self, pace):
        self._pace, self._lines, self._ids = pace, [], count()
        self._turn = 0

    def sh(self, line):
        self._lines.append(line)
        return self

    def wait(self, beats):
        return self.sh(f"sleep {beats * self._pace:.3f}") if self._pace else self

    def _print(self, **event):
        return self.sh(f"printf '%s\\n' {shlex.quote(json.dumps(event))}")

    def _block(self, **block):
        usage = {"input_tokens": 9000, "cache_read_input_tokens": 90_000, "output_tokens": 2800}
        message = {"id": f"m{self._turn}", "model": MODEL, "content": [block], "usage": usage}
        return self._print(type="assistant", message=message)

    def say(self, text):
        return self.wait(1)._block(type="text", text=text)

    def think(self, text):
        return self.wait(1)._block(type="thinking", thinking=text)

    def tool(self, name, argument, result=None, beats=1, failed=False, **more):
        call, key = f"t{next(self._ids)}", "command" if name == "Bash" else "file_path"
        self.wait(0.6)._block(type="tool_use", id=call, name=name, input={key: argument} | more)
        self._turn += 1
        if result is None:
            return self
        block = {"type": "tool_result", "tool_use_id": call, "content": result, "is_error": failed}
        return self.wait(beats)._print(type="user", message={"content": [block]})

    def commit(self, path, content, message):
        edit = {"old_string": FILES.get(path, ""), "new_string": content}
        self.tool("Edit", path, f"The file {path} has been updated.", **edit)
        self.sh(f"printf %s {shlex.quote(content)} > {path}; git add -A")
        self.sh(f"git commit -qm {shlex.quote(message)}")
        return self.tool("Bash", f"git commit -am '{message}'", "1 file changed", 0.5)

    def end(self, cost, **fields):
        self._turn += 1
        fields = {"is_error": False, "result": ""} | fields
        return self._print(type="result", subtype="success", total_cost_usd=cost, **fields)

    def turn(self, number):
        """What follows is for the agent's start of that number."""
        opening = 'echo >> .git/starts; case $(wc -l < .git/starts | tr -d " ") in'
        return self.sh(f"{opening if number == 1 else ';;'} {number})")

    def agent(self):
        return sandreel.command("\n".join(self._lines), format="claude-code")


def _rounding(pace):
    script = Script(pace).turn(1)
    script.say("I'll start with how totals are computed, and try to reproduce the report.")
    script.tool("Read", "shop/cart.py", FILES["shop/cart.py"])
    failure = (
        "\x1b[31mFAILED\x1b[0m test_cart.py::\x1b[1mtest_coupon\x1b[0m - assert 17.98 == 17.99\n"
        "\x1b[31m1 failed\x1b[0m, \x1b[32m47 passed\x1b[0m"
    )
    script.tool("Bash", "pytest tests/test_cart.py -q", failure, 4, failed=True)
    script.think("19.99 * 0.9 is 17.991, and the two roundings disagree. Integers avoid that.")
    script.say("Prices are floats, so a coupon can lose a cent. I'll add a helper for whole cents.")
    helper = FILES["shop/money.py"] + "\n\ndef to_cents(price):\n    return round(price * 100)\n"
    script.commit("shop/money.py", helper, "Add to_cents").end(0.41)
    script.turn(2).say("Next, the cart itself.").tool("Read", "shop/cart.py", CART).wait(2)
    script.sh("echo 'API Error: 529 Overloaded' >&2")
    script.end(0.07, is_error=True, api_error_status=529, result="API Error: 529 Overloaded")
    script.turn(3).say("`to_cents` has landed, so the cart can work in cents throughout.")
    script.commit("shop/cart.py", CART, "Add up the cart in whole cents")
    script.tool("Bash", "pytest -q", "48 passed", 5)
    script.say(f"{SUMMARY}\n\n{DONE}").end(0.58)
    return script.sh("sleep 600;; esac")


def _hanging(pace):
    script = Script(pace).say("I'll upgrade the payment client, then try it against the server.")
    script.tool("Bash", "pip install -U payments", "Successfully installed payments-4.2", 3)
    script.sh("echo 'payments>=4.2' > requirements.txt").end(0.19)
    return script.tool("Bash", "python manage.py runserver").sh("sleep 600")


def _locale(script, name, cost):
    script.say(f"I'll make {name} the default.").tool("Grep", "shop/", "No matches found", 3)
    script.commit("shop/locale.py", f'DEFAULT = "{name}"\n', f"Default to {name}")
    return script.say(DONE).end(cost)


async def tell(folder, pace=0.0, sandbox=None):
    """Returns the repository, the fleet's log, and each run's result by its name.

    `sandbox` is for the longest run. The others share files with this process, and have none.
    """
    repo = make_repo(folder, FILES)
    write(repo, {".sandreel/config.toml": 'sandbox = "none"\n', ".sandreel/prompt.md": PROMPT})
    async with sandreel.fleet("nightly backlog", max_parallel=3, cwd=repo) as f:

        async def task(name, script, **more):
            id, prompt = TASKS[name], {"prompt_file": repo / ".sandreel/prompt.md"}
            args = {"TASK": name, "WAIT": pace}
            book.report(id, "running")
            try:
                async with book.working_on(id):
                    results[name] = await f.run(
                        name=name, agent=script.agent(), prompt_args=args, **prompt | more
                    )
                book.report(id, "done")
            except sandreel.RunError as error:
                results[name], failure = error.result, error.result.error
                state = "needs_you" if failure.question else "failed"
                book.report(id, state, failure.question or failure.message)

        book = f._tasks
        for name, id in TASKS.items():
            book.report(id, "waiting", title=name)
        book.report("17-expiry", "waiting", "It depends on 16-sessions.")
        book.report("11-invoices", "in_review", pull_request=PULL_REQUEST)

        async def rounding():
            retry = sandreel.Supervision(backoff=4 * pace + 0.05)
            more = {"grace": 6 * pace + 0.3, "idle_timeout": 10 * pace + 60 * (not pace)}
            more |= {"sandbox": sandbox} if sandbox else {}
            check = f"sh test.sh {2 * pace}"
            script = _rounding(pace)
            await task(
                "Fix cart rounding",
                script,
                max_iterations=3,
                supervision=retry,
                check=check,
                **more,
            )

        async def english():
            await trio.to_thread.run_sync(wait_until, began.exists)
            await task("Default to English", _locale(Script(pace), "en", 0.22))
            landed.touch()

        async def german():
            script = Script(pace).sh(f"touch {began}; until [ -e {landed} ]; do sleep 0.1; done")
            await task("Default to German", _locale(script, "de", 0.26))

        began, landed = repo.parent / "began", repo.parent / "landed"
        results = {}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(rounding)
            nursery.start_soon(
                lambda: task("Upgrade payments", _hanging(pace), tool_timeout=14 * pace + 2)
            )
            nursery.start_soon(english)
            nursery.start_soon(german)
            nursery.start_soon(task, "Store the sessions", Script(pace).say(QUESTION).end(0.12))
    return repo, f.log, results


if __name__ == "__main__":
    trio.run(tell, sys.argv[1], float(sys.argv[2]), sandreel.bubblewrap())
