import re

from lava_esr.hardware import Comparison, Range, Row
from lava_esr.report.html import comparison_html, log_plot, write_html

ROWS = [
    Row("cpu", "measured", 1000, 5, real_time=10.0),
    Row(
        "<b>chip</b>",
        "modelled",
        1000,
        5,
        real_time=Range(0.01, 1.0),
        power_w=Range(0, 1),
        sources=("<script>",),
    ),
]


def test_marks_lie_on_a_logarithmic_axis():
    plot = log_plot(ROWS, "real_time")
    assert plot.ticks == [(0, "0.01×"), (25, "0.1×"), (50, "1×"), (75, "10×"), (100, "100×")]
    assert [mark.span for mark in plot.marks] == [(75, 75), (0, 50)]
    assert log_plot(ROWS, "memory_bytes") is None


def test_the_page_fetches_nothing_and_keeps_users_text_as_text():
    page = comparison_html(
        Comparison("<img src=x>", (4, 4), 5, 1000, "2 cores", ROWS, {"cuda": "<i>no</i>"}, [])
    )
    assert not re.search(r"<(script|img|link|i|b)>|<img|href|url\(", page)
    assert "&lt;b&gt;chip" in page and "0.01× to 1×" in page and "unavailable" in page


def test_a_file_name_that_is_not_utf_8_is_escaped(tmp_path):
    write_html(tmp_path / "a.html", Comparison("caf\udce9.net", (4, 4), 5, 1000, "2 cores", ROWS, {}, []))
    assert r"caf\udce9.net" in (tmp_path / "a.html").read_text("utf-8")
