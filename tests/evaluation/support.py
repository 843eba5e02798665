import numpy as np

from lava_esr import Recording


def as_others_keep_it(recording):
    """The same events in tonic's order of fields, with polarity as ±1, and the latest first."""
    events = np.empty(len(recording), [(name, np.int64) for name in "xytp"])
    for name in "xytp":
        events[name] = recording[name]
    events["p"] = 2 * events["p"] - 1
    return Recording(events[np.argsort(-events["t"], kind="stable")], recording.size)
