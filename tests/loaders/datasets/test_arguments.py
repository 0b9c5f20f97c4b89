"""What an ImageDataset says when preprocess, augment and transform are mixed up."""

import pytest

from loaders import Augment, ImageDataset, Preprocess


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preprocess": 224}, r"such as Preprocess\(224\), not int\.$"),
        ({"preprocess": Augment(flip=True)}, "not Augment. Pass it as augment="),
        ({"preprocess": Preprocess(8), "augment": True}, r"such as Augment\(flip=True\), not bool\.$"),
        ({"preprocess": Preprocess(8), "augment": print}, "Pass a callable as transform="),
        ({"transform": Preprocess(8)}, "not Preprocess. Pass it as preprocess="),
        ({"transform": [print, print]}, "such as a Compose, not list"),
    ],
)
def test_a_value_in_the_wrong_place_is_refused_at_once_with_the_fix(arguments, message):
    with pytest.raises(TypeError, match=message):
        ImageDataset(["a.jpg"], **arguments)
