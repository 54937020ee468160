"""`sandreel doctor`: the checks that a run makes, all at once and before any money is spent."""

import ast
import os
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import trio

from sandreel.actors.agent.adapters.settings import Cli
from sandreel.actors.errors import SandreelError, UsageError
from sandreel.actors.folders import new_id
from sandreel.actors.forge.remote import open_remote
from sandreel.actors.git.host import require_git
from sandreel.actors.git.repository import Repository
from sandreel.actors.job import Job, programs_of
from sandreel.actors.sandbox.backends.builtin import NotTried
from sandreel.actors.sandbox.backends.catalog import BuiltinSandbox, choose_sandbox
from sandreel.api.launch.interrupts import on_interrupt
from sandreel.api.launch.prepare import Place, check_branch, make_job
from sandreel.api.settings.config import CONFIG, Config, read_config, refuse_nested_settings
from sandreel.api.settings.env_file import read_dotenv
from sandreel.api.settings.environment import DOTENV, declared_in_dotenv, gather
from sandreel.api.settings.request import Request, make_request
from sandreel.api.settings.strategies import Branch, PullRequest
from sandreel.cli.terminal import FAILED, out, print_json, say
from sandreel.events.keys import BadKey, key_file, own_key
from sandreel.replay.access_words import access_lines
from sandreel.replay.wording import count
from sandreel.scaffold import inspection, machine
from sandreel.scaffold.git_hooks import detect_git_hooks
from sandreel.scaffold.needed_hosts import needed_hosts, not_yet_allowed

CHECKS = (
    *("git", "repository", "identity", "config", "env", "seal"),
    *("engine", "image", "agent", "keys", "forge", "run", "hosts", "script", "tracker"),
)
TRIALS = ("hooks", "git-hooks", "check")
"""They run the project's own commands, which may take long, so they come last."""


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "problem", "skipped"]
    message: str
    """For a problem, the cause and the remedy."""


def doctor(*, json: bool = False) -> int:
    """Check git, the settings, the sandbox, the agent, its keys, the forge, main.py and the tasks.

    Then run the set-up hooks, the git hooks and the check, in a workspace that is thrown away.

    Parameters
    ----------
    json
        Print the findings as JSON.
    """
    examination, findings = _Examination(), []
    for step, names in ((examination.examine, CHECKS), (examination.try_out, TRIALS)):
        trio.run(step)
        for name in names:
            skipped = Finding(name, "skipped", "It depends on a problem above.")
            findings.append(each := examination.found.get(name, skipped))
            if not json:
                message = each.message.replace("\n", "\n" + " " * 21)
                out(f"{each.status:<9}{each.name:<12}{message}")
    problems = sum(finding.status == "problem" for finding in findings)
    if json:
        print_json({"ok": not problems, "checks": findings})
    elif problems:
        out(f"\n{count(problems, 'problem')} to put right.")
    elif any(each.status == "skipped" for each in findings):
        out("\nNo problem was found, but not everything could be tried.")
    else:
        out("\nAll is ready.")
    return FAILED if problems else 0


class _Examination:
    repository: Repository
    config: Config
    request: Request
    script: ast.Module | None = None
    sandbox: BuiltinSandbox | None = None
    job: Job | None = None

    def __init__(self) -> None:
        self.found: dict[str, Finding] = {}

    async def examine(self) -> None:
        if not (await self._try("git", _git()) and await self._try("repository", self._find())):
            return
        await self._try("identity", self._identity())
        configured = await self._try("config", self._config())
        await self._try("env", self._env())
        await self._try("seal", _seal())
        if not configured:
            return
        if await self._try("engine", self._engine()) and await self._try("image", self._image()):
            await self._try("agent", self._agent())
        await self._try("keys", self._keys())
        await self._try("forge", self._forge())
        # A run stops at the first fault, so it would only repeat one of those.
        if all(finding.status != "problem" for finding in self.found.values()):
            await self._try("run", self._run())
        if self.job:
            await self._try("hosts", _hosts(self.job))
        await self._try("script", self._script())
        if self.script:
            await self._try("tracker", inspection.check_tracker(self.repository.root, self.script))

    async def try_out(self) -> None:
        if not self.job:
            return
        # Here, since it loads an HTTP client, which no other command should wait for.
        from sandreel.scaffold.trial import open_trial

        job, git_hooks = self.job, await detect_git_hooks(self.repository)
        needed = (job.spec.hooks, git_hooks, job.spec.rules.check)
        reasons = ("there are none", "the project has none", "none is set, so work lands untested")
        for name, is_needed, reason in zip(TRIALS, needed, reasons, strict=True):
            if not is_needed:
                self.found[name] = Finding(name, "ok", reason)
        if not any(needed) or self.found["agent"].status != "ok":  # No pod could start yet.
            return
        with trio.CancelScope() as scope, on_interrupt(lambda _: scope.cancel()) as interruption:
            async with open_trial(job, say) as trial:
                await self._try("hooks", trial.set_up())
                if trial.is_set_up and git_hooks:
                    await self._try("git-hooks", trial.git_hooks(git_hooks[0]))
                if trial.is_set_up and job.spec.rules.check:
                    await self._try("check", trial.check(job.spec.rules.check))
        if interruption.happened:
            raise KeyboardInterrupt

    async def _try(self, name: str, check: Awaitable[str]) -> bool:
        try:
            self.found[name] = Finding(name, "ok", await check)
        except SandreelError as error:
            self.found[name] = Finding(name, "problem", str(error))
        except NotTried as reason:
            self.found[name] = Finding(name, "skipped", str(reason))
        return self.found[name].status != "problem"

    async def _find(self) -> str:
        self.repository = await Repository.discover(Path.cwd())
        branch = await self.repository.current_branch()
        return f"{self.repository.root}, on {branch or 'a detached HEAD'}"

    async def _identity(self) -> str:
        await self.repository.require_identity()
        return "{} <{}>".format(*await self.repository.identity())

    async def _config(self) -> str:
        repository = self.repository
        refuse_nested_settings(Path.cwd(), repository.root)
        self.config = read_config(repository.root)
        self.request = make_request(repository, {"prompt": "Any."}, config=self.config)
        return str(CONFIG) if (repository.root / CONFIG).exists() else "none, so the defaults apply"

    async def _env(self) -> str:
        root, git = self.repository.root, self.repository.run
        if (await git("ls-files", "--", str(DOTENV))).stdout:
            raise UsageError(
                f"git tracks {DOTENV}; run `git rm --cached {DOTENV}`, and if it was ever "
                "committed, replace the keys in it."
            )
        example = read_dotenv(root / f"{DOTENV}.example")
        for name in example.keys() & self._credentials():
            if example[name]:
                raise UsageError(f"{DOTENV}.example gets committed; move {name} to {DOTENV}.")
        if not os.path.lexists(root / DOTENV):
            return f"there is no {DOTENV}"
        declared = declared_in_dotenv(root)
        if not await machine.ignores_keys(self.repository):
            raise UsageError(f"git would commit {DOTENV}; add a line .env to .sandreel/.gitignore.")
        return f"{DOTENV} sets {count(len(declared), 'variable')}, and git ignores it"

    def _credentials(self) -> set[str]:
        agents = self.request.agents if self.found["config"].status == "ok" else ()
        return {name for agent in agents for name in agent.traits.credentials}

    async def _engine(self) -> str:
        root, programs = self.repository.root, programs_of(self.request.agents)
        self.sandbox = self.config.make_sandbox() or await choose_sandbox(root, programs)
        return await self.sandbox.examine_engine(root)

    async def _image(self) -> str:
        assert self.sandbox
        return await self.sandbox.examine_image(self.repository.root)

    async def _agent(self) -> str:
        assert self.sandbox
        agents, programs = self.request.agents, programs_of(self.request.agents)
        await self.sandbox.examine_programs(self.repository.root, programs)
        for agent in agents if not self.sandbox.isolated and os.geteuid() == 0 else ():
            if isinstance(agent, Cli) and agent.refusal_as_root:
                raise UsageError(agent.refusal_as_root)
        return f"the sandbox has {', '.join(programs)}" if programs else "a command of your own"

    async def _keys(self) -> str:
        request, sandbox = self.request, self.sandbox or self.request.sandbox
        environment = gather(self.repository.root, request.agents, sandbox, request.env, ())
        if sandbox is None or sandbox.isolated:
            machine.require_keys(request.agents, environment)
        names = [
            name
            for agent, own in zip(request.agents, environment.per_agent, strict=True)
            for name in agent.traits.credentials
            if {**environment.common, **own}.get(name)
        ]
        if names:
            return f"{', '.join(dict.fromkeys(names))}: set, but not tried"
        if not self._credentials():
            return "a command of your own declares none"
        if sandbox and not sandbox.isolated:
            return "none is set, so the agent's own log-in must do"
        return "none is set, which will do only if the model needs none of them"

    async def _forge(self) -> str:
        wanted = self.request.strategy
        if not isinstance(wanted, PullRequest):
            return "not needed, since `pull_request` is off"
        remote = await open_remote(self.repository, wanted.remote, wanted.base, wanted.forge)
        branch = f"sandreel/{new_id()}"
        await remote.fetch()
        await remote.try_access(branch)
        await remote.forge.find(branch, remote.base)
        address = remote.address
        return (
            f"{address.path} on {address.server} ({address.kind}): git may push to {remote.name}, "
            f"and you may open pull requests for {remote.base}"
        )

    async def _run(self) -> str:
        request = replace(self.request, sandbox=self.sandbox)
        if (branch := request.strategy.own_branch) is not None:
            await check_branch(self.repository, branch)
        place = Place(fleet_budget=self.config.fleet_budget)
        job = await make_job(request, place)
        if request.strategy.in_place:  # A trial must leave the user's own files alone.
            job = await make_job(replace(request, strategy=Branch(job.spec.run_id)), place)
        self.job = job
        return "nothing that a run checks at its start is amiss"

    async def _script(self) -> str:
        self.script = inspection.read_script(self.repository.root)
        inspection.check_script(self.repository.root, self.script, self.config)
        return f"{inspection.SCRIPT}: read, but not run"


async def _hosts(job: Job) -> str:
    gateway, told = job.spec.gateway, access_lines(job.spec)
    needed = needed_hosts(job.repository.root, job.env) if gateway.network == "listed" else {}
    if lacking := not_yet_allowed(needed, (*gateway.allow_hosts, *gateway.learned)):
        names = ", ".join(f"{host} (in {where})" for host, where in lacking.items())
        listed = ", ".join(f'"{host}"' for host in (*gateway.allow_hosts, *lacking))
        told += (f"The project names {names}.", f"To allow that, put this in {CONFIG}:")
        told.append(f"allow_hosts = [{listed}]")
    return job.secrets.mask("\n".join(told))


async def _seal() -> str:
    try:
        return f"logs are signed by {own_key().public}, from {key_file()}"
    except BadKey as error:
        raise UsageError(f"{error} Until then, logs are not sealed.") from None


async def _git() -> str:
    return await require_git(Path.cwd())
