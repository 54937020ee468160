"""What may not land, decided from what git has found in the changes."""

from collections.abc import Sequence
from shlex import quote

from msgspec.structs import replace

from sandreel.events.landing import ChangesInspected
from sandreel.events.paths import naming, protected
from sandreel.events.spec import RunSpec
from sandreel.events.values import Failure


def leak(spec: RunSpec, found: ChangesInspected) -> Failure | None:
    """Why the work may be on no branch at all, if it may not."""
    if spec.rules.allow_secrets or not found.secrets:
        return None
    first = found.secrets[0]
    where = f" in {first.submodule}" if first.submodule else ""
    message = (
        f"The commits{where} hold the value of {', '.join(first.names)}. Take it out of their "
        f"history with `git rebase -i {first.since[:10]}`, or list it in `plain_env` if it is no "
        "secret."
    )
    return Failure("secret", message, data={"names": list(first.names)})


def refusal(spec: RunSpec, found: ChangesInspected) -> Failure | None:
    """Why the work is to be held, if it is."""
    if paths := _not_allowed(spec, found.own_folder):
        what = "The work changes .sandreel/, whose scripts run on the host"
        return _protected(what, paths, _how_to_allow(paths))
    if found.policy:
        return _protected("The work changes paths that the policy protects", found.policy, ".")
    if found.copied:
        what = "The agent committed what was only copied in"
        return _protected(what, found.copied, "; take that out first.")
    if (paths := _not_allowed(spec, found.autorun)) and not _is_out_of_use(spec, found):
        what = "The work changes files that run automatically"
        return _protected(what, paths, _how_to_allow(paths))
    limit = spec.rules.limits.landed_file
    if large := {path: size for path, size in found.sizes if size > limit}:
        sizes = [f"{path}, {size / 2**20:.1f} MiB" for path, size in large.items()]
        message = (
            f"The commits hold a file too large for a forge{naming(sizes)}. Take it out of their "
            "history, or put it in Git LFS. If your forge allows it, raise `limits.landed_file`."
        )
        return Failure("too_large", message, data={"paths": list(large), "limit": limit})
    return None


def refusal_to_push(spec: RunSpec, found: ChangesInspected) -> Failure | None:
    """CI runs what is pushed before anyone has read it, and with the project's secrets."""
    if paths := _not_allowed(spec, found.ci):
        assert spec.git.pull_request
        push = f"git push {quote(spec.git.pull_request.remote)} {quote(spec.git.branch or '')}"
        rest = f"{_how_to_allow(paths)} If they are sound, run `{push}`."
        return _protected("The work changes CI workflows, which a push would run", paths, rest)
    return refusal(spec, replace(found, checked_out=False))


def unsafe_base(spec: RunSpec) -> Failure | None:
    """Why the run may not begin, if its host hooks would run what an agent wrote."""
    if paths := _not_allowed(spec, spec.changed_host_scripts):
        branch = spec.git.base_branch or spec.git.branch
        what = f"On {branch}, an agent has changed scripts that host hooks would now run"
        return _protected(what, paths, _how_to_allow(paths))
    return None


def warning(spec: RunSpec, found: ChangesInspected) -> str | None:
    """For work that has no refusal."""
    if paths := _not_allowed(spec, found.autorun):
        return (
            f"The work changes files that run automatically{naming(paths)}. Read them before you "
            f"check out or push {spec.git.branch}."
        )
    return None


def _is_out_of_use(spec: RunSpec, found: ChangesInspected) -> bool:
    """Nothing runs from a branch that is only there to be reviewed."""
    return spec.git.for_review and not found.checked_out


def _not_allowed(spec: RunSpec, paths: Sequence[str]) -> list[str]:
    allowed = spec.rules.allow_protected
    if isinstance(allowed, bool):
        return [] if allowed else list(paths)
    let_through = set(protected(paths, allowed))
    return [path for path in paths if path not in let_through]


def _how_to_allow(paths: Sequence[str]) -> str:
    return (
        f". Read them first. A task that is to change them needs `{_flag(paths[0])}`, "
        "or `allow_protected` in a script or config.toml."
    )


def _flag(path: str) -> str:
    return f"--allow-protected={quote(path)}"


def _protected(what: str, paths: Sequence[str], rest: str) -> Failure:
    return Failure("protected_path", f"{what}{naming(paths)}{rest}", data={"paths": [*paths[:100]]})
