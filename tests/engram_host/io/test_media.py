from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from engram_host.io.glimpse_folder import GlimpseFolder
from engram_host.io.media import open_video, write_image, write_video
from lava_esr.errors import InputError, OutputError
from tests.engram_host.scenes import psnr, texture

IMAGE = texture(0, (64, 48))


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_uneven_frame_times_are_kept(tmp_path, name):
    times = [0, 33_000, 50_000, 190_000, 191_000]
    with write_video(tmp_path / name, 30) as write:
        for t_us in times:
            write(t_us + 10**15, IMAGE)
    frames = list(open_video(tmp_path / name))
    assert [t_us for t_us, _ in frames] == times and psnr(frames[-1][1], IMAGE) > 35


def test_lossless_video_is_exact_at_odd_sizes(tmp_path):
    with write_video(tmp_path / "a.mp4", 30, lossless=True) as write:
        write(0, IMAGE[:31, :45])
    assert (next(iter(open_video(tmp_path / "a.mp4")))[1] == IMAGE[:31, :45]).all()


def times_ms_of(path, stamps_ms, codec="libx264"):
    """Write frames with these stamps, as other programs do, and read their times."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, width=64, height=48)
        packets = []
        for number in range(len(stamps_ms)):
            packets += stream.encode(av.VideoFrame.from_ndarray(np.roll(IMAGE, number, 1)))
        for packet in packets + stream.encode():
            if codec == "ffv1":
                packet.pts = packet.dts = stamps_ms[packet.pts]
                packet.time_base = Fraction(1, 1000)
            container.mux(packet)
    return [t_us / 1000 for t_us, _ in open_video(path)]


@pytest.mark.parametrize("name", ["a.avi", "a.ts", "a.h264"])
def test_times_count_evenly_from_the_first_frame_despite_reordered_frames(tmp_path, name):
    steady = list(range(0, 520, 40))
    assert times_ms_of(tmp_path / name, steady) == steady


def test_a_repeated_stamp_does_not_delay_later_frames(tmp_path):
    times_ms = times_ms_of(tmp_path / "a.mkv", [1000, 1040, 1040, 1080, 1120], "ffv1")
    assert times_ms == [0, 40, 42.5, 80, 120]


@pytest.mark.parametrize(
    "names",
    [("f1.PNG", "f2.PNG", "f10.PNG"), ("f1.png", "F2.png", "f3.jpg"), ("0.25.png", "0.5.png", "10.0.png")],
)
def test_frames_are_read_in_numeric_order(tmp_path, names):
    for number, name in enumerate(names):
        write_image(tmp_path / name, np.full((8, 8, 3), number, np.uint8))
    assert [image[0, 0, 0] for _, image in open_video(tmp_path)] == [0, 1, 2]


def test_grey_deep_and_transparent_frames_become_rgb(tmp_path):
    grey = IMAGE[..., 0]
    for number, pixels in enumerate((grey, grey * np.uint16(257), np.dstack([grey] * 4))):
        cv2.imwrite(str(tmp_path / f"{number}.png"), pixels)
    assert [(image == np.dstack([grey] * 3)).all() for _, image in open_video(tmp_path)] == [True] * 3


def test_a_frame_of_another_size_is_named(tmp_path):
    write_image(tmp_path / "1.png", IMAGE)
    write_image(tmp_path / "thumbnail.png", IMAGE[:9, :9])
    with pytest.raises(InputError, match=r"thumbnail\.png is 9x9"):
        list(open_video(tmp_path))


@pytest.mark.parametrize("name", ["out", "out.mp4"])
def test_a_failure_leaves_nothing(tmp_path, name):
    with pytest.raises(KeyError), write_video(tmp_path / name, 30) as write:
        write(0, IMAGE)
        raise KeyError
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("detour", [".", "missing/.."])
def test_force_never_deletes_other_files(tmp_path, detour):
    folder = tmp_path / detour
    (tmp_path / "holiday.png").touch()
    with pytest.raises(OutputError, match="did not write"), write_video(folder, 30, force=True):
        pass
    assert (tmp_path / "holiday.png").exists()


def test_force_replaces_an_earlier_result_whole_or_not_at_all(tmp_path):
    for name in ("000000.png", "000001.png", ".DS_Store"):
        (tmp_path / name).write_text("earlier")
    inode = tmp_path.stat().st_ino
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path, 30, force=True) as write:
        write(0, IMAGE)
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"] * 3
    with write_video(tmp_path, 30, force=True) as write:
        write(0, IMAGE)
        (tmp_path / "notes.txt").write_text("saved during the run")
    assert sorted(file.name for file in tmp_path.iterdir()) == [".DS_Store", "000000.png", "notes.txt"]
    assert open_video(tmp_path).size == (64, 48) and tmp_path.stat().st_ino == inode


def folder_with(tmp_path, text):
    write_image(tmp_path / "a b.png", IMAGE)
    (tmp_path / "glimpses.csv").write_text(text, "utf-8")
    return GlimpseFolder(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "frame,x,y,file\n# a note\n3,8.00e+00,-2,a b.png\n3,,,a b.png\n",
        'frame,x,y,file,note\n# 5, "lens\n3,8,−2,a b.png,"two\n\nlines"\n3,,,"a b.png" ,\n',
        '\ufeffTitle\r\n\r\nFile; Y; X; Frame; note\r\n"a b.png";-2;8,0;3;ok\r\n;;;;\r\n.\\a b.png;;;3',
    ],
)
def test_a_glimpse_list_as_people_save_it(tmp_path, text):
    assert [(one.x, one.y) for one in folder_with(tmp_path, text).at(3)] == [(8, -2), (None, None)]


def test_an_accent_may_be_spelled_as_macos_does(tmp_path):
    write_image(tmp_path / "caf\u00e9.png", IMAGE)
    assert len(folder_with(tmp_path, "frame,x,y,file\n0,0,0,cafe\u0301.png").at(0)) == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,,a b.png", "only one"),
        ("#REF!,2,3,a b.png", "whole"),
        ("1.000,2,3,a b.png", "whole"),
        ("1,2,3,b.png", "no file"),
        (",1,1,a", "frame"),
        ("1,2,3,", "empty file column"),
        ('1,2,3,a b.png,"note\n2,2,3,a b.png', "never closed"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=f"line 2 .*{message}"):
        folder_with(tmp_path, f"frame,x,y,file\n{row}\n")
