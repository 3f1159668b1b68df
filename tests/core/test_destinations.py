from pathlib import Path

import pytest

from openood_diffnb import DiffNBError
from openood_diffnb.core.destinations import Destination, output_file
from openood_diffnb.core.files import write_text


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".diffnb" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def put(folder, files, **options):
    with Destination(folder, "test", files, **options) as out, out.writing() as scratch:
        for name, text in files.items():
            write_text(scratch / name, text)


def test_only_our_earlier_files_are_replaced_or_removed(tmp_path):
    put(tmp_path, {"a": "1", "old/b": "1", "mixed/c": "1", "edited": "1"})
    for name in ("mixed/mine", ".git/HEAD", "edited"):
        write_text(tmp_path / name, "mine")
    put(tmp_path, {"a": "2"})
    assert contents(tmp_path) == {
        "a": "2",
        "mixed/mine": "mine",
        ".git/HEAD": "mine",
        "edited": "mine",
    }
    assert not (tmp_path / "old").exists()


def test_a_file_that_is_not_ours_stops_the_work_before_it_starts(tmp_path):
    put(tmp_path, {"edited": "1", "input": "1"})
    for name in ("edited", "mine"):
        write_text(tmp_path / name, "mine")
    causes = {"mine": "was not written", "edited": "has changed", "input": "is an input"}
    for name, cause in (causes | {"mine/below": "is a file"}).items():
        claim = Destination(tmp_path, "test", [name], inputs=[tmp_path / "input"])
        with pytest.raises(DiffNBError, match=cause), claim:
            pytest.fail("the work started")
    with pytest.raises(DiffNBError, match="cannot write to"):
        put(tmp_path / "mine" / "folder", {"a": "1"})


def test_two_writers_cannot_share_a_destination(tmp_path):
    with Destination(tmp_path, "test", []), pytest.raises(DiffNBError, match="another run"):
        put(tmp_path, {"a": "1"})
    put(tmp_path, {"a": "1"})


@pytest.mark.parametrize("moves", range(4))
def test_a_writer_that_dies_at_any_point_can_start_again(tmp_path, monkeypatch, moves):
    put(tmp_path, {"a": "1", "b": "1", "c": "1"})
    replace, allowed = Path.replace, iter(range(moves))

    def dying(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        put(tmp_path, {"a": "2", "d": "2"})
    put(tmp_path, {"a": "3", "d": "3"})
    assert contents(tmp_path) == {"a": "3", "d": "3"}


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    with output_file(tmp_path / "a.txt", "test") as scratch:
        scratch.write_text("old")
    with pytest.raises(KeyboardInterrupt), output_file(tmp_path / "a.txt", "test") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a.txt": "old"}


def test_a_record_cannot_claim_files_outside_its_folder(tmp_path):
    write_text(tmp_path / "mine", "mine")
    put(tmp_path / "out", {"a": "1"}, inherited=["../mine"])
    assert contents(tmp_path) == {"mine": "mine", "out/a": "1"}
