import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from openood_diffnb.benchmark.download import archives

SEEDS = "cifar10_resnet18_32x32_base_e100_lr0.1_default"
PAYLOAD = np.random.RandomState(0).bytes(3 << 20)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.strip("/").removesuffix(".zip")
        if name not in self.server.archives:
            return self.send_error(404)
        content = self.server.archives[name]
        start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        self.server.requests.append((name, start))
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        self.wfile.write(content[start : self.server.cut.get(name)])

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # a resuming client drops its first request
            return


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archives = {name: zipped({"test/0.png": name}) for name in archives()}
        server.archives["benchmark_imglist"] = zipped({"benchmark_imglist/cifar10/a.txt": "a"})
        server.archives["cifar10_res18_v1.5"] = zipped({f"{SEEDS}/s0/best.ckpt": "w"})
        server.requests, server.cut = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(diffnb, server, tmp_path):
    mirror = f"--mirror=http://127.0.0.1:{server.server_port}"
    places = ["--data-root", tmp_path / "data", "--checkpoints", tmp_path / "results"]
    return lambda status=0: diffnb("download", "cifar10", mirror, *places, status=status)


def test_a_broken_download_resumes(download, server, tmp_path):
    server.archives["svhn"], server.cut = zipped({"test/0.png": PAYLOAD}), {"svhn": 2 << 20}
    assert "svhn.zip" in download(status=1)
    assert not (tmp_path / "data/images_classic/svhn").exists()
    server.cut, server.requests = {}, []
    download()
    assert {name for name, _ in server.requests} == {"svhn"}
    assert server.requests[-1][1] > 1 << 20
    assert (tmp_path / "data/images_classic/svhn/test/0.png").read_bytes() == PAYLOAD
    assert (tmp_path / "data/benchmark_imglist/cifar10/a.txt").exists()
    assert (tmp_path / "results" / SEEDS / "s0/best.ckpt").exists()


def test_an_archive_can_be_fetched_by_hand(download, server, tmp_path):
    archive, place = server.archives.pop("tin"), tmp_path / "data/downloads/tin.zip"
    assert f"as {place}" in download(status=1)
    place.write_bytes(archive)
    download()
    assert (tmp_path / "data/images_classic/tin/test/0.png").read_text() == "tin"


@pytest.mark.parametrize(
    ("archive", "message"),
    [(zipped({"a": "", "../../../escaped": ""}), "outside its own folder"), (b"<html>", "damaged")],
    ids=["escaping", "damaged"],
)
def test_a_bad_archive_leaves_nothing(download, server, tmp_path, archive, message):
    server.archives["cifar10"] = archive
    assert message in download(status=1)
    assert not list(tmp_path.rglob("escaped"))
    assert not list((tmp_path / "data/images_classic").iterdir())


def test_the_full_spectrum_imagenet_board(diffnb, server, tmp_path):
    mirror = f"--mirror=http://127.0.0.1:{server.server_port}"
    output = diffnb("download", "imagenet", "--fsood", mirror, "--data-root", tmp_path)
    assert "--classifier torchvision:resnet50\n" in output
    assert (tmp_path / "images_largescale/imagenet_c/test/0.png").read_text() == "imagenet_c"
    assert [path.name for path in (tmp_path / "images_classic").iterdir()] == ["texture"]
