"""Images as people really save them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from openood_diffnb import DiffNBError
from openood_diffnb.data.cropping import Crop
from openood_diffnb.data.decoding import to_rgb
from openood_diffnb.data.folders import find_images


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


def twelve_bit_tiff(values):
    """Pillow reads these but cannot write them."""
    packed = int("".join(f"{v:012b}" for v in values), 2).to_bytes(len(values) * 3 // 2)
    tags = {256: len(values), 257: 1, 258: 12, 259: 1, 262: 1, 273: 110, 278: 1, 279: len(packed)}
    entries = (np.array([tag, 4, 1, 0, value, 0], "<u2").tobytes() for tag, value in tags.items())
    return b"II*\0\x08\0\0\0\x08\0" + b"".join(entries) + bytes(4) + packed


def test_an_image_is_read_at_its_declared_depth(tmp_path):
    (tmp_path / "ten.pgm").write_bytes(
        b"P5 4 1 1023 " + np.array([0, 341, 682, 1023], ">u2").tobytes()
    )
    for source in (twelve_bit_tiff([0, 1365, 2730, 4095]), tmp_path / "ten.pgm"):
        assert np.array(to_rgb(source))[0, :, 0].tolist() == [0, 85, 170, 255]
    Image.fromarray(np.arange(256, dtype=np.int32).reshape(16, 16)).save(tmp_path / "wide.tif")
    with pytest.raises(DiffNBError, match=r"wide\.tif.*0 to 255.*what white is"):
        to_rgb(tmp_path / "wide.tif")


@pytest.mark.parametrize("suffix", [".png", ".webp", ".jpg"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_broken_metadata_does_not_matter(tmp_path, suffix, exif):
    image = Image.linear_gradient("L").resize((12, 8)).convert("RGB")
    image.save(tmp_path / f"clean{suffix}")
    image.save(tmp_path / f"odd{suffix}", exif=exif)
    assert (
        to_rgb(tmp_path / f"odd{suffix}").tobytes() == to_rgb(tmp_path / f"clean{suffix}").tobytes()
    )


@pytest.mark.parametrize("suffix", [".tiff", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_as_pillow_does(tmp_path, orientation, suffix):
    from PIL import ImageOps

    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.arange(12, dtype=np.uint8).reshape(3, 4)).save(
        tmp_path / f"a{suffix}", exif=exif
    )
    with (tmp_path / f"a{suffix}").open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    np.testing.assert_array_equal(to_rgb(tmp_path / f"a{suffix}"), expected)


@pytest.mark.parametrize("suffix", [".tga", ".pcx", ".sgi", ".ico", ".dds"])
def test_rarer_formats_are_found_and_read(tmp_path, suffix):
    Image.new("RGB", (16, 16), (10, 20, 30)).save(tmp_path / f"a{suffix}")
    assert [to_rgb(path).getpixel((3, 3)) for path in find_images(tmp_path)] == [(10, 20, 30)]
