import pytest

from openood_diffnb import DiffNBError
from openood_diffnb.data.images import ImageSet


def test_a_sample_keeps_rare_classes_whole(random_pixels):
    images = ImageSet.from_pixels(random_pixels(205), [2] * 100 + [0] * 5 + [3] * 100)
    assert images.sample(25).labels == [0] * 5 + [2] * 10 + [3] * 10
    assert sorted(images.sample(999).names) == sorted(images.names)


def test_a_value_that_is_not_finite_names_its_image(random_pixels):
    pixels = random_pixels(9)
    with pytest.raises(DiffNBError, match="image 6 is inf"):
        ImageSet.from_pixels(pixels).map(lambda x: 1 / (x != pixels[6]).sum((2, 3)), "Ones", 4)
