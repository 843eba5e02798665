import pytest

from lava_esr.errors import BackendError, InputError
from lava_esr.events.array import Recording, no_events
from lava_esr.hardware import Row, compare, comparison
from tests.evaluation.support import as_others_keep_it
from tests.hardware.support import model_of, random_recording


def only_cpu_runs(workload, name, budget_s):
    if name != "cpu":
        raise BackendError(f"there is no {name} here")
    return Row(name, "measured", 1, len(workload.recording))


def test_a_back_end_that_cannot_run_is_left_out_unless_it_was_named(monkeypatch):
    monkeypatch.setattr(comparison, "_run_trial", only_cpu_runs)
    result = compare(random_recording(), model_of())
    assert [row.backend for row in result.rows] == ["cpu", "loihi1", "loihi2"]
    assert result.skipped == {name: f"there is no {name} here" for name in ("cuda", "lava", "loihi")}
    with pytest.raises(BackendError, match="no cuda"):
        compare(random_recording(), model_of(), ["cuda"])


def test_a_long_recording_is_cut_and_that_is_said(monkeypatch):
    monkeypatch.setattr(comparison, "MAX_EVENTS", 1000)
    result = compare(random_recording(), model_of(), [], ["loihi2"])
    assert result.events == result.rows[0].events == 1000 and "first 1,000 events" in result.notes[1]


def test_a_callers_own_array_is_modelled_like_ours():
    ours = random_recording()
    first, second = (
        compare(each, model_of(), [], ["loihi1"], 60) for each in (ours, as_others_keep_it(ours))
    )
    assert (first.events, first.duration_us) == (second.events, second.duration_us)
    assert first.rows[0].synaptic_operations_per_step == second.rows[0].synaptic_operations_per_step


def test_bad_input_is_refused():
    recording = random_recording()
    for arguments, message in (
        ((Recording(no_events(), (4, 4)), model_of()), "no events"),
        ((recording.events, model_of()), "sensor size"),
        ((recording, model_of(), None, None, float("nan")), "seconds"),
        ((recording, model_of(), ["cpu", "gpu"]), "no back end gpu"),
    ):
        with pytest.raises(InputError, match=message):
            compare(*arguments)
