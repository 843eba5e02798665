import pytest

from engram_host.io.glimpse_folder import GlimpseFolder
from engram_host.io.media import write_image
from lava_esr.errors import InputError
from tests.engram_host.scenes import texture

IMAGE = texture(0, (64, 48))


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
