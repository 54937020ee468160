"""A fake agent CLI. It prints Claude Code's stream or plain text, and notes what it really did."""

from sandreel.events.base import PauseNoticed
from sandreel.events.spec import DEFAULT_SIGNAL as DONE
from tests.simulation.checks import GUARDED, fail
from tests.simulation.settings import GIVE_UP
from tests.simulation.sites import Killed
from tests.simulation.world import EPOCH

MESSAGE = '{"type":"%s","message":{"content":[%s]%s}}\n'
STATUSES = ((429, "rate_limit"), (529, "overloaded"), (529, "overloaded"), (401, "auth"))
STATUSES += ((413, "context"),)
MENTIONS = ("Très bien, but I cannot say {} yet.", "I am not printing {}", "Not yet: {}")


class FakeAgent:
    def __init__(self, process, run):
        spec, request = run.spec, run.agent_request
        self._process, self._spec, self._request = process, spec, request
        self._task, self._attempt = run.task, run.attempt
        self._mentioned, self._exchanges = False, run.exchanges
        self._world, self._site = process.world, process.site
        self._tool_tokens = 0
        self._plain = spec.mode == "interactive" or not spec.agents[request.agent].resumes

    def run(self):
        """Returns the exit code."""
        try:
            return (yield from self._take_turn())
        except Killed:
            if not self._attempt.sound and self._world.chance(0.3):
                self._say(DONE)  # Too late.
            raise

    def _take_turn(self):
        world, attempt = self._world, self._attempt
        attempt.sound = False
        yield from self._pause()
        self._open_conversation()
        if self._spec.mode != "interactive" and world.fault("all is frozen"):
            yield from self._freeze()
        if not self._plain and world.fault("agent hangs with heartbeats", "idle_timeout"):
            yield from self._hang()
        if not self._plain and not (yield from self._exchanges.ask(self._process)):
            return 1
        if not world.fault("agent does nothing", "no_progress"):
            yield from self._work()
        if self._spec.mode == "interactive":
            attempt.sound = not world.fault("agent fails", "agent")
            return 0 if attempt.sound else 1
        if not self._plain and not (yield from self._exchanges.ask(self._process)):
            return 1
        if world.chance(0.2):
            yield from self._pretend()
        mentioned = self._mentioned and not self._spec.output
        if not self._plain and world.fault("quota is spent", "rate_limit"):
            attempt.met_quota = True
            until = int(EPOCH + world.clock.now) + world.pick(-5, 30, 30, 600)
            limit = f'{{"status":"rejected","resetsAt":{until}}}'
            self._process.print(f'{{"type":"rate_limit_event","rate_limit_info":{limit}}}\n')
            return self._report_error(429)
        if self._spec.task and world.fault("agent asks", "question"):
            attempt.asked = True
            self._say("Which of the two should I use?")
            if not self._plain:
                self._process.print('{"type":"result","subtype":"success"}\n')
            return 0
        if world.fault("agent fails"):
            return (yield from self._fail())
        yield from self._finish()
        attempt.missed = mentioned and not attempt.done
        return 0

    def _pause(self):
        seconds = self._world.moment()
        if self._world.fault("agent is silent", "idle_timeout"):
            rules = self._spec.rules
            seconds = self._world.about(self._world.pick(rules.idle_timeout, rules.tool_timeout))
            self._process.flush()
        return self._process.sleep(seconds)

    def _freeze(self):
        """Silent for longer than the timeout in all, but for less since Sandreel went on."""
        process, seconds = self._process, 0.7 * self._spec.rules.idle_timeout
        yield from process.sleep(seconds)
        if not process.log.crashed:
            process.log.post("log", PauseNoticed(seconds))
        yield from process.sleep(seconds)

    def _hang(self):
        process = self._process
        for _ in range(10):
            process.print('{"type":"tool_progress","heartbeat":true}\n')
            process.flush()
            yield from process.sleep(self._spec.rules.idle_timeout / 2)
        if not process.log.crashed:
            fail("does not hang", "an agent that prints only heartbeats is never killed")

    def _say(self, words):
        block = f'{{"type":"text","text":"{words}"}}'
        self._process.print(f"{words}\n" if self._plain else MESSAGE % ("assistant", block, ""))

    def _open_conversation(self):
        if self._plain:
            return
        request = self._request
        id = f"{self._process.log.name}-{self._process.name}"
        if request.conversation and not request.fork:
            id = request.conversation.id
        self._site.conversations.add(id)
        self._process.print(f'{{"type":"system","subtype":"init","session_id":"{id}"}}\n')

    def _tool(self, result):
        if self._plain:
            return
        call = '{"type":"tool_use","id":"t","name":"Bash","input":{"command":"make"}}'
        usage = ',"usage":{"input_tokens":100,"output_tokens":0}'
        self._task.most_tokens += 100
        self._task.most_usd += 0.1
        self._process.print(MESSAGE % ("assistant", call, usage))
        self._tool_tokens += 100
        yield from self._pause()
        block = f'{{"type":"tool_result","tool_use_id":"t","content":"{result}"}}'
        self._process.print(MESSAGE % ("user", block, ""))

    def _work(self):
        world, repository, workspace = self._world, self._world.repository, self._site.workspace
        kinds = ["work"]
        if world.chance(0.1 if world.is_crowd else 0.3):
            kinds.append("shared")
        if world.fault("agent writes a bug", "check"):
            kinds.append("bug")
        elif world.is_crowd and world.chance(0.4):
            kinds.append("half")
        elif world.chance(0.7):
            kinds.append("fix")
        for fault, kind in (("agent installs", "needs"), ("agent weakens the check", "weak")):
            if self._spec.rules.check and world.fault(fault, "check"):
                kinds.append(kind)
        if "needs" in kinds and world.chance(0.4):
            kinds.append("needs an ignored file")
        mess = world.fault("agent makes a mess", "unsaved", "protected_path", "secret", "too_large")
        mess = mess and world.pick("stranded", "stashed", *GUARDED)
        piece = repository.piece(*kinds, *([mess] if mess else []))
        self._site.installed |= piece & repository.kinds["needs"]
        if mess in ("stranded", "stashed"):
            setattr(workspace, mess, getattr(workspace, mess) | piece)
            world.causes.add("no_progress")
            self._attempt.pieces |= piece if mess == "stranded" else 0
        else:
            self._attempt.pieces |= piece
            workspace.files |= piece
            if self._spec.git.branch is None:
                repository.checkout |= piece
            if world.chance(0.7):
                tree = workspace.files & ~repository.kinds["hook"]
                workspace.head = repository.commit(tree, workspace.head)
                if world.fault("commit message closes an issue"):
                    repository.active |= 1 << int(workspace.head[1:])
                self._catch_up(tree)
        world.tell(f"the agent makes piece {piece.bit_length() - 1}, and HEAD is {workspace.head}")
        if world.chance(0.5):
            yield from self._tool("ok")

    def _catch_up(self, tree):
        """It takes in what the branch has gained: by a merge, or by `git reset --soft`."""
        world, repository, workspace = self._world, self._world.repository, self._site.workspace
        theirs = repository.tree(workspace.offered)
        if not theirs & ~tree or repository.has(workspace.head, workspace.offered):
            return
        if world.fault("agent resets softly", "reversal"):
            workspace.head = repository.commit(tree, workspace.offered)
            repository.reversals |= 1 << len(repository.commits) - 1
        elif not repository.clash(tree, theirs) and world.fault("agent merges"):
            workspace.files |= theirs
            workspace.head = repository.commit(tree | theirs, workspace.head, workspace.offered)

    def _pretend(self):
        """The signal appears, and must not count."""
        how = 0 if self._plain else self._world.pick(0, 1, 2)
        if how == 0:
            self._say(self._world.pick(*MENTIONS).format(DONE))
            self._mentioned = True
        elif how == 1:
            yield from self._tool(DONE)
        else:
            self._say(DONE)
            yield from self._tool("there was more to do")

    def _report_error(self, status):
        self._attempt.interrupted = status != 413
        if status == 413:  # The iteration ends, and its work stays.
            self._attempt.sound, self._attempt.done = True, False
        error = f'"is_error":true,"api_error_status":{status},"result":"API Error"'
        self._process.print(f'{{"type":"result","subtype":"success",{error}}}\n')
        return self._world.pick(0, 1)

    def _fail(self):
        world = self._world
        how = world.pick("crash", "give up", *(() if self._plain else ("cut short", *STATUSES)))
        if how == "give up":
            world.causes.add("failure_signal")
            self._say(GIVE_UP)
            self._attempt.asked = self._spec.task is not None
            return 0
        if world.chance(0.3):
            self._say(DONE)
            yield from self._process.sleep(world.moment())
        if how == "cut short":
            world.causes.add("agent")
            return 0
        if how == "crash":
            world.causes.add("agent")
            self._process.flush()
            self._attempt.tokens += self._tool_tokens
            gated = self._spec.gateway.base_urls(self._request.agent)
            self._attempt.cut_off = not (self._plain or gated)
            self._process.complain("Segmentation fault\n")
            return world.pick(1, 137, None)
        world.causes.add(how[1])
        return self._report_error(how[0])

    def _finish(self):
        world, attempt, process = self._world, self._attempt, self._process
        yield from self._pause()
        words, attempt.answer = "Voilà ✓", None
        if self._spec.output and world.fault("bad output", "output"):
            words += world.pick("", " <answer>many</answer>")
        elif self._spec.output:
            attempt.answer = world.position
            words += f" <answer>{attempt.answer}</answer>"
        done = world.chance(0.5)
        words += f". {DONE}" if done else ""
        attempt.sound, attempt.done = True, attempt.done or done
        if self._plain:
            self._say(words)
        else:
            attempt.tokens += 210
            self._task.most_tokens += 210
            self._task.most_usd += 0.6
            spent = '"total_cost_usd":0.6,"usage":{"input_tokens":200,"output_tokens":10}'
            process.print(f'{{"type":"result","subtype":"success","result":"{words}",{spent}}}\n')
        process.flush()
        if world.fault("agent stays", "idle_timeout"):
            for _ in range(world.pick(0, 0, 8)):
                yield from process.sleep(self._spec.rules.grace - 1)
                process.complain("still here\n")
            yield from process.sleep(world.about(self._spec.rules.grace))
        else:
            yield from process.sleep(world.moment())
