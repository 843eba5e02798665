import json

import numpy as np
import pytest

import lava_esr
from lava_esr.cli import main
from lava_esr.network.netx import save_network
from tests.hardware.support import model_of, random_recording, strided_network


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lava_esr.export(model_of(), "ours.net", (8, 8))
    save_network(strided_network(np.random.default_rng(0)), "bare.net")
    lava_esr.write("in.npz", random_recording())
    (tmp_path / "old.html").touch()


def test_fit_prints_a_table_or_json(capsys):
    assert main(["fit", "ours.net", "--size", "346x260"]) == 0
    text = capsys.readouterr().out
    assert "loihi1 at 346x260: needs" in text and "(modelled)" in text and "--tile" in text
    assert main(["fit", "bare.net", "--chip", "loihi2", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)
    assert (result["size"], result["cores"], result["fits"], result["basis"]) == (
        [11, 9],
        3,
        True,
        "modelled",
    )


def test_compare_gives_json_rows_and_a_page(capsys, tmp_path):
    assert (
        main(["compare", "in.npz", "--model", "ours.net", "--backend", "cpu", "--json", "--html", "out.html"])
        == 0
    )
    rows = json.loads(capsys.readouterr().out)
    assert [row["backend"] + " " + row["basis"] for row in rows] == [
        "cpu measured",
        "loihi1 modelled",
        "loihi2 modelled",
    ]
    assert rows[0]["events"] == 3000 and rows[0]["memory_bytes"] > 0
    assert 0.232 < rows[2]["power_w"][0] < rows[2]["power_w"][1] and rows[2]["sources"]
    assert "Latency, p99" in (tmp_path / "out.html").read_text("utf-8")


def test_compare_holds_stock_lava_against_the_cpu_on_anybodys_network(capsys):
    pytest.importorskip("lava", reason="needs the lava extra")
    assert main(["compare", "in.npz", "--model", "bare.net", "--backend", "lava", "--seconds", "0.2"]) == 0
    text = capsys.readouterr().out
    assert "100% of" in text and "no decoder" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "ours.net"], "--size"),
        (["fit", "in.npz", "--size", "8x8"], "NetX"),
        (["compare", "in.npz", "--model", "ours.net", "--html", "in.npz", "--force"], "end it in .html"),
        (["compare", "in.npz", "--model", "ours.net", "--html", "old.html"], "exists"),
    ],
)
def test_a_failure_is_one_line(capsys, arguments, message):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
