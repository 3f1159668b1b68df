"""Fetching OpenOOD's lists, images and classifiers from where OpenOOD publishes them."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ..core.errors import DiffNBError
from ..core.files import atomic, remove_leftovers
from ..core.processes import log

# The Google Drive files that OpenOOD's scripts/download/download.py names.
DRIVE_IDS = {
    "benchmark_imglist": "1lI1j0_fDDvjIt9JlWAw09X8ks-yrR_H1",
    "cifar10": "1Co32RiiWe16lTaiOU6JMMnyUYS41IlO1",
    "cifar100": "1PGKheHUsf29leJPPGuXqzLBMwl8qMF8_",
    "tin": "1PZ-ixyx52U989IKsMA2OT-24fToTrelC",
    "mnist": "1CCHAGWqA1KJTFFswuF9cbhmB-j98Y1Sb",
    "svhn": "1DQfc11HOtB1nEwqS4pWUFp8vtQ3DczvI",
    "texture": "1OSz1m3hHfVWbRdmMwKbUzoU8Hg9UKcam",
    "places365": "1Ec-LRSTf6u5vEctKX9vRp9OA6tqnJ0Ay",
    "cifar10_res18_v1.5": "1byGeYxM_PlLjT72wZsMQvP6popJeWBgt",
    "cifar100_res18_v1.5": "1s-1oNrRtmA0pGefxXJOUVRYpaoAML0C-",
}
IMAGE_SETS = ("cifar10", "cifar100", "tin", "mnist", "svhn", "texture", "places365")
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Archive:
    name: str
    target: Path  # the folder that exists once, and only once, all of it is unpacked
    inner: str = ""  # the folder inside the archive that becomes `target`

    def url(self, mirror: str | None) -> str:
        if mirror:
            return f"{mirror.rstrip('/')}/{self.name}.zip"
        return f"https://drive.google.com/uc?id={DRIVE_IDS[self.name]}"

    def unpack(self, file: Path) -> None:
        remove_leftovers(self.target.parent)
        with atomic(self.target) as scratch:
            everything = scratch.with_name(".unpacked")
            try:
                with zipfile.ZipFile(file) as archive:
                    for member in archive.namelist():
                        if not (everything / member).resolve().is_relative_to(everything.resolve()):
                            raise DiffNBError(f"{file} holds {member}, outside its own folder")
                    archive.extractall(everything)
            except zipfile.BadZipFile as error:
                raise DiffNBError(f"{file} is damaged ({error}); delete it and retry") from error
            if not (everything / self.inner).is_dir():
                raise DiffNBError(f"{file} does not hold the folder {self.inner}")
            (everything / self.inner).rename(scratch)


def download_benchmark(name: str, root: Path, checkpoints: Path, mirror: str | None = None) -> Path:
    """Fetch what is missing, continuing partial downloads. Returns the classifiers' folder."""
    import gdown

    seeds = f"{name}_resnet18_32x32_base_e100_lr0.1_default"
    archives = [
        Archive("benchmark_imglist", root / "benchmark_imglist", "benchmark_imglist"),
        *(Archive(images, root / "images_classic" / images) for images in IMAGE_SETS),
        Archive(f"{name}_res18_v1.5", checkpoints / seeds, seeds),
    ]
    inbox = root / "downloads"
    inbox.mkdir(parents=True, exist_ok=True)
    failures = []
    with FileLock(inbox / ".lock"):
        for archive in archives:
            if any(archive.target.glob("*")):
                log.info("%s is there already", archive.target)
                continue
            file, url = inbox / f"{archive.name}.zip", archive.url(mirror)
            try:
                if not file.exists():
                    gdown.download(
                        url, str(file), resume=True, use_cookies=False, timeout=TIMEOUT_SECONDS
                    )
            except (OSError, gdown.exceptions.DownloadError) as error:
                log.warning("%s: %s", archive.name, error)
                failures.append(f"    {url}\n        as {file}")
                continue
            archive.unpack(file)
            file.unlink()
    if failures:
        listing = "\n".join(failures)
        raise DiffNBError(
            f"some downloads failed. Run this again to continue them, or first save\n{listing}"
        )
    return checkpoints / seeds
