"""Give prompt.md to an agent. Run this with `sandreel start`; config.toml has the settings."""

import trio

from sandreel import fleet


async def main() -> None:
    async with fleet("blank") as f:
        await f.run(prompt_file=".sandreel/prompt.md", max_iterations=5)


if __name__ == "__main__":
    trio.run(main)
