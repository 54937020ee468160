from tests.replay.recorded import recorded as recorded
