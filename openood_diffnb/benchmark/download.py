"""Fetching OpenOOD's lists, images and classifiers from where OpenOOD publishes them."""

import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from ..core.config import CONFIGS, read_config
from ..core.errors import DiffNBError, suggestion
from ..core.files import atomic, remove_leftovers
from ..core.processes import log
from .boards import boards

TIMEOUT_SECONDS = 30


@cache
def archives() -> dict[str, dict[str, str]]:
    return read_config(CONFIGS / "archives.yml")


@dataclass(frozen=True)
class Archive:
    name: str
    target: Path  # the folder that exists once, and only once, all of it is unpacked
    inner: str = ""  # the folder inside the archive that becomes `target`

    def url(self, mirror: str | None) -> str:
        if mirror:
            return f"{mirror.rstrip('/')}/{self.name}.zip"
        return f"https://drive.google.com/uc?id={archives()[self.name]['drive']}"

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


def download_benchmark(
    name: str, root: Path, checkpoints: Path, mirror: str | None = None, fsood: bool = False
) -> str:
    """Fetch what is missing, continuing partial downloads. Returns the official `--classifier`."""
    import gdown

    if (board := boards().get(name)) is None:
        raise DiffNBError(
            f"`{name}` is not one of OpenOOD's benchmarks {suggestion(name, boards())}"
        )
    if fsood and not board.shifted_archives:
        raise DiffNBError(f"{name} has no full-spectrum benchmark")
    images = board.archives + board.shifted_archives * fsood
    wanted = [
        Archive("benchmark_imglist", root / "benchmark_imglist", "benchmark_imglist"),
        *(Archive(each, root / archives()[each]["folder"] / each) for each in images),
    ]
    if archive_name := board.classifier_archive:
        wanted.append(Archive(archive_name, checkpoints / board.classifier, board.classifier))
    inbox = root / "downloads"
    inbox.mkdir(parents=True, exist_ok=True)
    failures = []
    with FileLock(inbox / ".lock"):
        for archive in wanted:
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
    return str(checkpoints / board.classifier) if board.classifier_archive else board.classifier
