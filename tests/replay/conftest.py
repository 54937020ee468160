from tests.replay.recorded import checkout as checkout
from tests.replay.recorded import recorded as recorded
from tests.replay.recorded import sample as sample
