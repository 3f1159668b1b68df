"""From what the `student` or the `teacher` option says to a network."""

from pathlib import Path

from ..classifiers.base import Classifier
from ..core.errors import DiffNBError, suggestion
from ..core.files import read_tensors
from ..denoisers.catalogue import WEIGHTS
from ..denoisers.loading import read_unet
from .base import BACKBONE, CARD_FILE, WEIGHTS_FILE, Manifest, Observer
from .student import Student
from .teacher import Teacher


def packaged_students() -> dict[str, Path]:
    return {card.parent.name: card.parent for card in sorted(WEIGHTS.glob(f"*/{CARD_FILE}"))}


def default_student(data_name: str | None, classifier: Classifier) -> str | None:
    """Ours for the data set, unless the classifier shows that this is another one of that name."""
    if (folder := packaged_students().get(f"{data_name}-student")) is None:
        return None
    manifest = Manifest.read(folder)
    suits = (manifest.card.classes, *[manifest.layout.size] * 2)
    return folder.name if (classifier.classes, *classifier.shape) == suits else None


def observer_folder(source: str) -> Path:
    """The one that `diffnb train` wrote, or that of one of our students by name."""
    folder, packaged = Path(source).expanduser(), packaged_students()
    folder = folder if folder.is_dir() else packaged.get(source, folder)
    if not (folder / CARD_FILE).is_file():
        raise DiffNBError(
            f"{source} is neither the folder of a student or a teacher, which has a {CARD_FILE}, "
            f"nor the name of one {suggestion(source, packaged) if packaged else 'in the package'}"
        )
    return folder


def read_observer(source: str) -> Observer:
    manifest = Manifest.read(folder := observer_folder(source))
    described = manifest.layout, manifest.card, source
    network = (
        Teacher(read_unet(str(folder / BACKBONE)), *described)
        if manifest.layout.kind == "teacher"
        else Student(*described)
    )
    weights = read_tensors(folder / WEIGHTS_FILE)[0]
    found, wanted = ({k: v.shape for k, v in x.items()} for x in (weights, network.own_weights()))
    if found != wanted:
        raise DiffNBError(f"{folder / WEIGHTS_FILE} does not match the layout in {CARD_FILE}")
    network.load_state_dict(weights, strict=False)
    return network
