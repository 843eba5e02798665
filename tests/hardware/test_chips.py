import pytest

from lava_esr.errors import InputError
from lava_esr.hardware import fit, load_chip
from lava_esr.hardware.chips import FOLDER
from tests.hardware.support import model_of

TEXT = (FOLDER / "loihi1.toml").read_text()


def test_a_users_chip_is_used(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        TEXT.replace('"loihi1"', '"mine"').replace("cores = 128", "cores = 4"), "utf-8-sig", newline="\r\n"
    )
    ours, theirs = (fit(model_of(), (64, 64), chip) for chip in ("Loihi1", path))
    assert (ours.chips, theirs.chip, theirs.chips) == (1, "mine", ours.cores // 4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = 1", "format_version = 2", "upgrade"),
        ("format_version = 1", "", "begin the file"),
        ("synapse_j", "synapse_pj", r"mine.toml: costs\[1\].synapse_pj is unknown; did you mean synapse_j"),
        ("cores = 128", "cores = 0", "cores is 0"),
        ("cores = 128", 'cores = "128"', "whole number"),
        ("cores = 128", "cores = true", "whole number"),
        ('name = "loihi1"', 'name = ""', "name is ''"),
        ("cores = 128", "", "cores is missing"),
        ("23.6e-12", "nan", "synapse_j is nan"),
        ("23.6e-12", "23,6e-12", "not TOML.*line"),
        ("[0.028, 0.030]", "[0.03, 0.02]", r"\[low, high\]"),
        (TEXT[TEXT.index("[[costs]]") :], "costs = []", r"\[\[costs\]\]"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_in_a_file_is_named(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_chip(path)


def test_an_unknown_name_lists_the_known():
    with pytest.raises(InputError, match="loihi1, loihi2"):
        load_chip("loihi3")
