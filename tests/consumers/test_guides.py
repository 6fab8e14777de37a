"""The programs in the guides to counting and to a service, as they stand there."""

import json
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import pytest
from environments import ROOT, python_of, run, variables
from helpers import PICTURES, SAMPLE
from PIL import Image, ImageDraw
from servers import process
from videos import write_video

import dark2onnx

FRAMES = 40


def program(guide, heading):
    text = (ROOT / f"docs/guides/{guide}.md").read_text(encoding="utf-8")
    return re.search(rf"(?ms)^## {re.escape(heading)}\n.*?^```python\n(.*?)^```", text)[1]


def traffic(frame):
    """Two circles cross the middle to the right, and a square to the left. Another square stays on its side."""
    image = Image.new("RGB", (640, 400), (110, 120, 130))
    pen = ImageDraw.Draw(image)
    for x, y in ((200 + 7 * frame, 10), (60 + 9 * frame, 110)):
        pen.ellipse((x, y, x + 80, y + 80), (240, 40, 40))
    for x, y in ((440 - 7 * frame, 215), (40 + 2 * frame, 315)):
        pen.rectangle((x, y, x + 70, y + 70), (250, 220, 30))
    return np.asarray(image)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides")
    shutil.copytree(PICTURES, folder / "models/pictures")
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(SAMPLE)), folder / "model.onnx")
    write_video(folder / "clip.mp4", list(map(traffic, range(FRAMES))), "h264", "yuv420p")
    return folder


def printed(folder, guide, heading):
    done = run(python_of("guides"), "-c", program(guide, heading), cwd=folder)
    assert done.stderr == ""
    return done.stdout.splitlines()


def test_counting(folder):
    assert printed(folder, "counting", "Count") == ["circle 2 0", "square 0 1", "triangle 0 0"]


def test_threads(folder):
    assert printed(folder, "service", "Threads") == ["7", "4", "1", "4"]


def test_a_video_in_asyncio(folder):
    assert printed(folder, "service", "A video or camera in asyncio") == [f"{frame} 4" for frame in range(FRAMES)]


def test_the_service_gives_each_request_its_own_answer(folder):
    def post(data, query=""):
        connection = HTTPConnection(*listening.getsockname(), timeout=120)
        try:
            connection.request("POST", f"/detect{query}", data)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    (folder / "service.py").write_text(program("service", "asyncio"), encoding="utf-8")
    detector = dark2onnx.Detector(folder / "model.onnx")
    requests = [
        (path.read_bytes(), least) for path in sorted(PICTURES.glob("*.jpg")) for least in (0.01, 0.5, 0.95)
    ] * 3
    with socket.create_server(("127.0.0.1", 0)) as listening:
        command = [python_of("guides"), "-m", "uvicorn", "service:app", "--limit-concurrency=64"]
        settings = {"cwd": folder, "env": variables(folder), "pass_fds": [listening.fileno()]}
        with process(*command, f"--fd={listening.fileno()}", **settings), ThreadPoolExecutor(8) as clients:
            answers = list(clients.map(lambda asked: post(asked[0], f"?score_threshold={asked[1]}"), requests))
            refused = [
                post(b"model.onnx"),
                post(b""),
                post(requests[0][0], "?score_threshold=7"),
                post(bytes(20_000_001)),
            ]
    assert [status for status, _ in refused] == [400, 400, 400, 413]
    for (data, least), (status, answer) in zip(requests, answers, strict=True):
        boxes = np.reshape([item["box"] for item in answer["detections"]], (-1, 4))
        assert status == 200 and boxes == pytest.approx(detector.detect(data, score_threshold=least).boxes, abs=0.01)
