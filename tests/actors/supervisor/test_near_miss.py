from tests.support.scenario import DONE, events, run


def prompts(result):
    return [event["text"] for event in events(result.log, "PromptExpanded")]


async def test_a_near_miss_is_a_warning_and_only_the_next_iteration_is_told(repo):
    script = """case $(start) in
        1) say "Two stories remain, so I am not printing $DONE";;
        2) say "One remains.";;
        3) say "I will print $DONE soon."; say "All tests pass. $DONE.";;
    esac"""
    result = await run(repo, script, max_iterations=6)
    assert (len(result.iterations), result.completion_signal) == (3, DONE)
    # The mention that comes before the signal, in iteration 3, is no near miss.
    assert list(result.warnings) == [
        f"The signal {DONE} did not count in iteration 1: it is part of a sentence."
    ]
    first, second, third = prompts(result)
    assert first == third == "Go."
    assert second.startswith(f"Go.\n\nIn the last iteration the signal {DONE} did not count")
