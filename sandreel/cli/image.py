"""`sandreel build-image`."""

import tempfile
from pathlib import Path

import trio
from msgspec.structs import replace

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.backends.catalog import Docker, Podman
from sandreel.actors.sandbox.backends.docker import images
from sandreel.api.settings.config import CONFIG, Config, read_config
from sandreel.api.settings.request import find_repository
from sandreel.cli.flags import Text, Texts, pairs
from sandreel.cli.terminal import out, print_json, say
from sandreel.scaffold.dockerfile import dockerfile as default_dockerfile
from sandreel.scaffold.git_hooks import detect_git_hooks
from sandreel.scaffold.toolchains import detect

DOCKERFILE = Path(".sandreel/Dockerfile")
ENGINES = ("docker", "podman")


def build_image(
    *,
    image: Text = None,
    dockerfile: Path | None = None,
    build_arg: Texts = None,
    sandbox: Text = None,
    json: bool = False,
) -> int:
    """Build the image that this repository's containers run.

    Parameters
    ----------
    image
        Its name, if not the one that runs use.
    dockerfile
        By default .sandreel/Dockerfile or, with none, one made for the configured agent.
    build_arg
        KEY=VALUE for an ARG, such as BASE_IMAGE. May be repeated.
    sandbox
        docker or podman.
    json
        Print the result as JSON.
    """
    if sandbox not in (None, *ENGINES):
        raise UsageError("Only containers have an image; give --sandbox docker or podman.")
    if dockerfile and not dockerfile.is_file():
        raise UsageError(f"There is no file {dockerfile}; give the path of a Dockerfile.")
    arguments = pairs("--build-arg", build_arg)
    repository = trio.run(find_repository, {})
    root, config = repository.root, read_config(repository.root)
    name = sandbox or (config.sandbox if config.sandbox in ENGINES else "docker")
    engine = config.under(Config(sandbox=name)).make_sandbox()
    assert isinstance(engine, Docker | Podman)
    for_cluster = config.sandbox == "kubernetes"
    usual = (for_cluster and config.image) or engine.image_for(root)
    images.check_name(image or usual)
    engine = replace(engine, image=image or usual)

    own = dockerfile.absolute() if dockerfile else root / DOCKERFILE
    with tempfile.TemporaryDirectory(prefix="sandreel-image-") as folder:
        file = own if own.exists() else Path(folder, "Dockerfile")
        if file != own:
            fallbacks = (each.partition(":")[0].replace("_", "-") for each in config.fallback or ())
            agents = [config.make_agent().traits.name, *fallbacks]
            tools = trio.run(detect, repository), trio.run(detect_git_hooks, repository)
            file.write_text(default_dockerfile(agents, "folder", *tools))
        source = own if file == own else "the default Dockerfile, which `sandreel init` would write"
        say(f"Building {engine.image} with {name}, from {source}.")
        built = trio.run(engine.build_image, root, file, arguments, say)

    if json:
        print_json({"image": built, "sandbox": name, "dockerfile": own if file == own else None})
        return 0
    out(f"Built {built}.")
    settings = [f'sandbox = "{name}"'] if name != config.sandbox_name else []
    if for_cluster:
        out(f"Your cluster gets it from a registry: run `{name} push {built}`.")
        settings = []
    settings += [f'image = "{built}"'] if built != usual else []
    if settings:
        out(f"For runs to use it, set {' and '.join(settings)} in {CONFIG}.")
    return 0
