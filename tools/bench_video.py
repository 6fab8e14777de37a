"""The rate of `detect` on a video beside bare decoding and bare inference, and its memory over a long video.

    python tools/bench_video.py MODEL.onnx [--picture PHOTO] [--size 1280x720] [--threads 1] [--memory 10000]

The video is a picture that pans, in H.264. Rates are by the clock, so the machine must be otherwise idle.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

import dark2onnx
from dark2onnx.base.values import parse_size

CLIP_FRAMES = 50


def write_video(path: Path, picture: Path, size: tuple[int, int], frames: int) -> Path:
    """A short clip is encoded once, and its packets are repeated."""
    pixels = np.asarray(Image.open(picture).convert("RGB").resize(size))
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 25, {"preset": "veryfast"}, width=size[0], height=size[1])
        images = (av.VideoFrame.from_ndarray(np.roll(pixels, 3 * index, axis=1)) for index in range(CLIP_FRAMES))
        clip = [packet for image in (*images, None) for packet in stream.encode(image)]
        for index in range(frames):
            original, start = clip[index % CLIP_FRAMES], index - index % CLIP_FRAMES
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base, packet.is_keyframe = stream, original.time_base, original.is_keyframe
            packet.pts, packet.dts, packet.duration = original.pts + start, original.dts + start, 1
            container.mux(packet)
    return path


def decoded(video: Path):
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        reformatter = VideoReformatter()
        for image in container.decode(video=0):
            yield reformatter.reformat(image, format="rgb24", threads=1).to_ndarray()


def compare_rates(model: Path, video: Path, frames: int, threads: int | None, rounds: int) -> None:
    detector = dark2onnx.Detector(model, threads=threads)
    clip = [pixels for _, pixels in zip(range(10), decoded(video), strict=False)]
    jobs = {
        "bare decoding": lambda: decoded(video),
        "bare inference": lambda: detector.stream([clip[index % len(clip)] for index in range(frames)]),
        "both": lambda: detector.stream(video),
    }
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            before = read_clocks()
            assert sum(1 for _ in job()) == frames
            times[name].append((read_clocks() - before) / frames)
    decoding, inference, both = medians = [np.median(rows, axis=0) for rows in times.values()]
    for name, (clock, cpu, own) in zip(jobs, medians, strict=True):
        print(f"{name:15} {1 / clock:7.1f} a second; CPU {cpu * 1000:5.2f} ms each, {own * 1000:5.2f} on this thread")
    print(f"rate over the slower alone: {max(decoding[0], inference[0]) / both[0]:.2f}")
    print(f"CPU time over that of the two alone: {both[1] / (decoding[1] + inference[1]):.2f}")


def read_clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time(), time.thread_time()])


def follow_memory(model: Path, video: Path, frames: int, flags: list[str]) -> None:
    """Reads the resident size from /proc, so it needs Linux."""
    command = [sys.executable, "-m", "dark2onnx", "detect", model, video, "--jsonl", *flags]
    sizes = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            number = json.loads(line)["frame"]
            if number % (frames // 5) == frames // 10:
                status = Path(f"/proc/{process.pid}/status").read_text()
                sizes[number] = int(status.partition("VmRSS:")[2].split()[0]) / 1000
    assert process.returncode == 0
    print(
        f"MB, {'with -o' if '-o' in flags else 'no output'}:", *(f"{mb:.0f} at frame {n};" for n, mb in sizes.items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--picture", type=Path, default=Path(__file__).parent.parent / "models/pictures/scene-1.jpg")
    parser.add_argument("--size", type=parse_size, default="1280x720")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--frames", type=int, default=300, help="for the rates")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", type=int, metavar="FRAMES", help="measure memory, and not the rates")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        video = write_video(Path(folder, "in.mp4"), given.picture, given.size, given.memory or given.frames)
        if given.memory:
            flags = ["--threads", str(given.threads)] if given.threads else []
            follow_memory(given.model, video, given.memory, flags)
            follow_memory(given.model, video, given.memory, [*flags, "-o", f"{folder}/out.mp4"])
        else:
            compare_rates(given.model, video, given.frames, given.threads, given.rounds)


if __name__ == "__main__":
    main()
