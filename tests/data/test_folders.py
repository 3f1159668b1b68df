import pytest

from openood_diffnb import DiffNBError
from openood_diffnb.data.cropping import Crop
from openood_diffnb.data.folders import find_images, read_folder


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def test_each_file_counts_once_whatever_links_lead_to_it(tmp_path):
    touch(tmp_path, "in/m.png", "in/z/n.png", "in/z/o.png", "elsewhere/p.png", "beside.png")
    links = {
        "latest": ".",
        "again": ".",
        "up": "..",
        "a": "z",
        "b.png": "m.png",
        "far": "../elsewhere",
    }
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    (tmp_path / "in/z/p.png").hardlink_to(tmp_path / "in/m.png")
    found = [path.relative_to(tmp_path / "in").as_posix() for path in find_images(tmp_path / "in")]
    assert found == ["far/p.png", "m.png", "z/n.png", "z/o.png"]


def test_only_a_folder_of_classes_has_labels(tmp_path):
    touch(tmp_path, "dog/1.png", "cat/2.png", "cat/old/3.png")
    images, names = read_folder(tmp_path, Crop(1, 1))
    assert (images.labels, names) == ([0, 0, 1], ["cat", "dog"])
    touch(tmp_path, "loose.png")
    with pytest.raises(DiffNBError, match=r"one subfolder per class, but .*loose\.png"):
        read_folder(tmp_path, Crop(1, 1))[0].require_labels()
