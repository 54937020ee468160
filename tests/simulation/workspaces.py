"""What the Sandbox's shell does with a workspace and its sandbox, done to the fake ones."""

from sandreel.events import workspace as events
from sandreel.events.life import StepFailed
from sandreel.events.spec import chain_of
from sandreel.events.tally import Tally
from sandreel.events.values import Failure
from tests.simulation import checks
from tests.simulation.commands import GONE
from tests.simulation.sites import Lost

BROKEN = StepFailed(Failure("workspace", "git or the disk failed."))


def breaks(world):
    return world.fault("git fails", "workspace") or world.fault("disk fails", "workspace")


def tally_of(log):
    tally = Tally(log.lines[0].event.spec)
    for record in log.lines[1:]:
        tally.see(record)
    return tally


def remove(site):
    checks.discards(site, "removed")
    site.close()
    site.on_disk, site.workspace, site.check = False, None, None


def rescue(world, run_id):
    site, repository, ref = world.sites[run_id], world.repository, None
    whole = f"refs/sandreel/{run_id}/rescued"
    if whole in repository.refs:
        ref = whole
    elif site.kept:
        return events.WorkRescued(run_id, None, "It is in an archive.")
    elif tally_of(next(log for log in world.logs if log.name == run_id)).workspace_matters:
        if breaks(world):
            return events.WorkRescued(run_id, None, "git failed.")
        ref = f"{whole}-in-part" if site.workspace.stranded else whole
        work = repository.save(site.workspace, ref)
        if work.stranded:
            return events.WorkRescued(run_id, ref, work.stranded)
        ref = ref if work.commits or work.dirty or work.extra else None
    remove(site)
    return events.WorkRescued(run_id, ref, None)


def do(run, request):
    """Any step may fail before it has had its effect, and those in the sandbox also after it."""
    world, site = run.world, run.site
    yield world.moment()
    match request:
        case events.RescueRequested():
            return rescue(world, request.run_id)
        case events.WorkspaceRequested():
            return _create(run)
        case events.SandboxRequested():
            return _open(run)
        case events.TeardownRequested():
            return _tear_down(run, request.keep_workspace)
    try:
        site.need()
        if breaks(world):
            return BROKEN
        fact = _do_inside(run, request)
        site.need()
    except Lost:
        return StepFailed(Failure("sandbox", GONE))
    site.maybe_die()
    return BROKEN if breaks(world) else fact


def _create(run):
    repository, baseline = run.world.repository, 0
    if breaks(run.world):
        return BROKEN
    for ref, snapshot in repository.refs.items():
        owner, label = ref.split("/", 3)[2:]
        if chain_of(owner) == chain_of(run.spec.run_id) and (label == "start" or "start-" in label):
            baseline |= repository.tree(snapshot) & repository.kinds["hook"]
    run.site.create(baseline)
    return events.WorkspaceCreated("/work")


def _open(run):
    world, site = run.world, run.site
    if site.remote:
        checks.discards(site, "replaced")
    if site.remote and run.abort:
        return StepFailed(run.abort)
    site.close()
    if run.refused_for_good:
        checks.fail("no false start", "a sandbox was asked for again after a final fault")
    if world.fault("sandbox does not start", "sandbox"):
        run.refused_for_good = world.chance(0.15)
        return StepFailed(Failure("sandbox", "It did not start.", final=run.refused_for_good))
    site.open()
    if site.remote and breaks(world):  # The sandbox runs, and the workspace did not get into it.
        return BROKEN
    run.has_started = True
    return events.SandboxStarted("fake")


def _tear_down(run, keep):
    site = run.site
    site.maybe_die()
    if not run.spec.borrowed:
        if keep and site.remote and not site.alive:
            remove(site)
            return StepFailed(Failure("sandbox", "What could not be saved went with the sandbox."))
        keep = keep and site.workspace is not None
        if keep:
            site.kept = site.pieces if site.remote else 0
            site.close()
        elif not site.remote and breaks(run.world):
            site.close()
            return BROKEN
        else:
            remove(site)
    return events.SandboxClosed("/work" if keep else None)


def _do_inside(run, request):
    site, repository, workspace = run.site, run.world.repository, run.site.workspace
    match request:
        case events.RefreshRequested():
            merges = run.spec.git.strategy == "merge"
            workspace.offered = repository.branches["main"] if merges else None
            workspace.former += (workspace.offered,)
            return events.WorkspaceRefreshed(workspace.offered)
        case events.SaveRequested(label, leftovers, baseline):
            ref = f"refs/sandreel/{site.spec.run_id}/{label}"
            hooked, head = run.world.git_hooks and run.spec.git.branch, workspace.head
            how = leftovers and ("hold" if request.hold else "hooks" if hooked else "head")
            if request.take_up:
                workspace.held.clear()
            work = repository.save(workspace, ref, how, baseline)
            if work.leftovers or work.head != head:
                checks.commits_leftovers(run, work.leftovers or work.head, hooks_due=hooked)
            return events.WorkSaved(work)
        case events.RestoreRequested(checkpoint, onto):
            checks.discards(site, "reset")
            if onto:
                checkpoint = repository.carry(checkpoint, onto)
            workspace.head = checkpoint.head
            if run.spec.git.branch:
                workspace.files = repository.tree(checkpoint.snapshot or checkpoint.head)
            return events.WorkspaceRestored(checkpoint)
        case events.ConversationLoadRequested(kept):
            site.conversations.add((kept.state if kept else run.spec.continues.conversation).id)
            return events.ConversationCopied()
        case events.ConversationKeepRequested(conversation):
            if conversation.id not in site.conversations:
                return StepFailed(Failure("workspace", "There is no such conversation."))
            run.conversation_kept = conversation.id
            return events.ConversationCopied()
        case events.CollectRequested():
            return events.FilesCollected(("report",), ())
    raise NotImplementedError(request)
