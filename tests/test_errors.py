import multiprocessing

import pytest

from lava_esr.errors import command_line, option


@pytest.mark.parametrize(
    ("arguments", "keyword", "flag"),
    [
        (("time_unit",), "time_unit", "--time-unit"),
        (("force", True), "force=True", "--force"),
        (("backend", "cpu"), 'backend="cpu"', "--backend cpu"),
        (("origin", 1), "origin=1", "--origin 1"),
        (("origin", 0), "origin=0", "--origin 0"),
        (("size", (64, 48)), "size=(64, 48)", "--size 64x48"),
    ],
)
def test_an_option_is_a_keyword_in_python_and_a_flag_in_a_command(arguments, keyword, flag):
    with command_line():
        assert option(*arguments) == flag
    assert option(*arguments) == keyword


def test_a_flag_may_differ_from_its_keyword():
    assert option("window_us", flag="--window") == "window_us"
    with command_line():
        assert option("window_us", flag="--window") == "--window"


def test_a_commands_workers_give_flags():
    with command_line(), multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(option, ("force", True)) == "--force"
