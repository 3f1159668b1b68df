"""Lists, configs, options and images as people really save them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.lists import read_list
from openood_diffnb.benchmark.normalization import KNOWN, parse_normalization
from openood_diffnb.cli.selection import choose_setups
from openood_diffnb.config import CONFIGS, parse_assignments
from openood_diffnb.decoding import Crop, to_rgb
from openood_diffnb.detectors.registry import Setup, postprocessor_names
from openood_diffnb.diffusion.recipe import load_recipe
from openood_diffnb.discovery import find_images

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


@given(st.binary(max_size=60) | st.text(max_size=400).map(str.encode))
def test_any_bad_line_is_named(listed, line):
    with pytest.raises(DiffNBError, match=r"list\.txt, line \d+"):
        listed(b"a.png 1\n" + line + b"x")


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


def test_an_untidy_config_reads_as_a_clean_one(tmp_path):
    lines = [
        "postprocessor:  ",
        "\tname:\xa0diffnb",
        "",
        "\tpostprocessor_args:",
        "\t\tguidance: 1e-1",
    ]
    text = "\r\n".join(lines)
    (tmp_path / "my config.yaml").write_bytes(text.encode("utf-8-sig"))
    (setup,) = choose_setups([], [tmp_path / "my config.yaml"], {})
    assert setup.options() == Setup.named("diffnb").options().replace(guidance=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("postprocessor:\n  name: knn\n  name: msp", "line 3: name is given twice"),
        ("postprocessor:\n  name: [knn", "line 2"),
        ("postprocessor: !!python/name:os.getcwd ''", "line 1"),
        ("postprocessor:\n  name: knn\n  aps_mode: true", "unknown option `aps_mode`"),
        ("postprocessor:\n  name: knn\n  postprocessor_args: {k: 1}", "line 3: unknown option `k`"),
        ("postprocessor:\n  name: knn\n  postprocessor_sweep: {K_list: []}", "is empty"),
        ("postprocessor:\n  name: knn\n  postprocessor_sweep: {K_list: [0]}", "line 3: K=0"),
        ("timestep: 3", "no `postprocessor:`"),
    ],
)
def test_config_errors_name_the_cause(tmp_path, text, message):
    (tmp_path / "c.yml").write_text(text)
    with pytest.raises(DiffNBError, match=message):
        choose_setups([], [tmp_path / "c.yml"], {})[0].options()


@given(st.integers(-5, 300), st.floats(), st.booleans())
def test_options_survive_the_command_line_or_are_refused(repeats, guidance, normalize):
    typed = [f"repeats={repeats}", f"guidance = {guidance!r}", f"diffnb.normalize={normalize}"]
    _, setup = choose_setups(["msp", "diffnb"], [], parse_assignments(typed))
    if 1 <= repeats <= 256 and 0 <= guidance <= 100:
        options = setup.options()
        assert (options.repeats, options.guidance, options.normalize) == (
            repeats,
            guidance,
            normalize,
        )
    else:
        with pytest.raises(DiffNBError, match=r"repeats|guidance"):
            setup.options()


def test_a_set_option_leaves_the_search():
    knn, diffnb = choose_setups(
        ["knn", "diffnb"], [], {"timestep": "200", "diffnb.APS_mode": "true"}
    )
    assert knn.searches
    assert list(diffnb.points()) == [{"normalize": False}, {"normalize": True}]


def test_every_packaged_config_is_valid():
    assert {
        Setup.named(name).assigned({"APS_mode": True}).options() is not None
        for name in postprocessor_names()
    } == {True}
    for path in (CONFIGS / "denoisers").glob("*.yml"):
        assert load_recipe([path.stem], {"pretrained": "a/b"}).steps > 0


@pytest.mark.parametrize(
    "typed",
    [
        "half",
        "0.5 0.5",
        "[[0.5, 0.5, 0.5], [0.5, 0.5, 0.5]]",
        ((0.5,) * 3,) * 2,
        np.full((2, 3), 0.5),
        torch.full((2, 3), 0.5),
    ],
)
def test_normalization_spellings(typed):
    assert parse_normalization(typed) == KNOWN["half"]


@pytest.mark.parametrize("typed", ["cifar", "0.5,0.5,0.5", "123 58", "0.5 0"])
def test_an_unclear_normalization_is_refused(typed):
    with pytest.raises(DiffNBError):
        parse_normalization(typed)


@given(st.integers(8, 90), st.integers(8, 90), st.integers(8, 20), st.integers(0, 5))
def test_the_crop_is_torchvisions(width, height, size, margin):
    image = Image.fromarray(np.random.RandomState(0).randint(0, 256, (height, width, 3), np.uint8))
    steps = [
        transforms.Resize(size + margin),
        transforms.CenterCrop(size),
        transforms.PILToTensor(),
    ]
    assert torch.equal(Crop(size, size + margin)(image), transforms.Compose(steps)(image))


def test_every_way_of_saving_an_image_reads_the_same(tmp_path):
    grey = np.arange(96, dtype=np.uint8).reshape(8, 12) * 2
    clean = Image.fromarray(grey).convert("RGB")
    sideways = Image.Exif()
    sideways[0x0112] = 6
    clean.rotate(90, expand=True).save(tmp_path / "turned.PNG", exif=sideways)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    clean.convert("P", palette=Image.Palette.ADAPTIVE).save(tmp_path / "palette.gif")
    for mode in ("L", "LA", "RGBA", "CMYK"):
        clean.convert(mode).save(tmp_path / f"{mode} 画.TIFF")
    for stray in (".DS_Store", "._deep.png", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("x")
    files = find_images(tmp_path)
    arrays = [np.array(clean), grey / 255, torch.tensor(np.array(clean)).permute(2, 0, 1) / 255]
    assert len(files) == 7
    for source in files + arrays:
        assert to_rgb(source).tobytes() == clean.tobytes(), source


def test_transparency_shows_white():
    assert to_rgb(Image.new("RGBA", (2, 2), (9, 9, 9, 0))).getpixel((0, 0)) == (255, 255, 255)


def test_oversized_and_normalised_images_are_refused(tmp_path):
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(DiffNBError, match="64 megapixels"):
        to_rgb(tmp_path / "huge.png")
    with pytest.raises(DiffNBError, match="unnormalised"):
        to_rgb(torch.full((3, 8, 8), -1.0))
