"""Lists as people really save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from openood_diffnb import DiffNBError
from openood_diffnb.data.cropping import Crop
from openood_diffnb.data.lists import read_list

NAMES = ["a.png", "sub/b 2.png", "sub dir/画像 é.PNG"]


SPACE = st.text(" \t", max_size=3)


ROW = st.tuples(
    st.sampled_from(NAMES), st.integers(0, 9), SPACE, SPACE, st.booleans(), st.booleans()
)


@pytest.fixture
def listed(tmp_path):
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / name)

    def read(content, classes=10):
        (tmp_path / "list.txt").write_bytes(content)
        return read_list(tmp_path / "list.txt", tmp_path, Crop(8, 8), classes)

    return read


@given(st.lists(ROW, min_size=1), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_an_untidy_list_reads_as_a_clean_one(listed, rows, newline, bom):
    lines = []
    for name, label, gap, tail, backslashes, blank in rows:
        path = name.replace("/", "\\") if backslashes else name
        lines += [f"{path}{gap or ' '}{label}{tail}", *[tail] * blank]
    images = listed(newline.join(lines).encode("utf-8-sig" if bom else "utf-8"))
    assert list(zip(images.names, images.labels, strict=True)) == [row[:2] for row in rows]


@pytest.mark.parametrize(
    ("line", "message"),
    [(b"a.png 10", "label 10"), (b"a.png", "expected a path"), (b"no.png 1", "does not exist")],
)
def test_list_errors_name_the_line(listed, line, message):
    with pytest.raises(DiffNBError, match=f"line 3: .*{message}"):
        listed(b"a.png 0\n\n" + line)


def test_a_truncated_image_is_an_error(listed, tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    with pytest.raises(DiffNBError, match=r"line 2: .*cut\.jpg.*truncated"):
        listed(b"a.png 0\ncut.jpg 0").read()


@given(
    st.integers(0, 30), st.sampled_from(["a.png", "a.png x", "a.png 1.5", "a.png 10", "b.png 1"])
)
def test_a_bad_line_is_named_wherever_it_is(listed, before, line):
    with pytest.raises(DiffNBError, match=rf"list\.txt, line {before + 1}: "):
        listed(b"a.png 1\n" * before + line.encode() + b"\na.png 2")


def test_a_list_that_is_not_utf8_names_the_line(listed):
    with pytest.raises(DiffNBError, match="line 2: not UTF-8"):
        listed(b"a.png 1\n\xe9.png 1")
