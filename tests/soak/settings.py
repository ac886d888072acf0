from scalegate.contract.times import parse_duration
from tests.support.backend import setting

SEED = int(setting("SEED", "1"))
SOAK = parse_duration(setting("SOAK", "6m"))  # of each of the two parts
