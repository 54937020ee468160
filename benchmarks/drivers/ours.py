"""One case, through Sandreel's library. Prints how many runs failed."""

import json
import sys

import trio

import sandreel

case = json.loads(sys.argv[1])
failures = []


async def one(number: int) -> None:
    try:
        result = await sandreel.run(
            agent=sandreel.command("claude", format="claude-code"),
            sandbox=sandreel.docker(case["image"]) if case["image"] else sandreel.no_sandbox(),
            prompt=case["prompt"],
            strategy=sandreel.Branch(f"agent/{number}"),
            max_iterations=case["iterations"],
            max_stalled=0,
        )
        assert len(result.iterations) == case["iterations"]
    except sandreel.RunError as error:
        failures.append(error)


async def main() -> None:
    async with trio.open_nursery() as nursery:
        for number in range(case["runs"]):
            nursery.start_soon(one, number)


trio.run(main)
print(len(failures))
