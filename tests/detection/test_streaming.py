import itertools
import shutil
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import PICTURES, assert_close, head, network_of
from PIL import Image, ImageSequence
from videos import write_video

import dark2onnx
from dark2onnx import Dark2OnnxError, Detector
from dark2onnx.detection import opening, running
from dark2onnx.runtime.session import Session
from dark2onnx.vision import opencv, parallel, reading
from dark2onnx.vision.frames import Frame

SCENES = sorted(PICTURES.glob("*.jpg"))
FRAMES = [np.asarray(Image.open(path).resize((200, 150))) for path in SCENES]


@pytest.fixture(scope="module")
def detector(sample):
    return Detector(sample, provider="cpu", threads=3)


@pytest.fixture(scope="module")
def batched(sample):
    return Detector(sample, provider="cpu", threads=3, batch=3)


def assert_same(results, wanted):
    for result, want in zip(results, wanted, strict=True):
        assert_close(result.as_array(), want.as_array())


def counted(items, taken):
    for item in items:
        taken.append(item)
        yield item


def test_a_long_stream_keeps_its_order(sample):
    detector = Detector(sample, provider="cpu", threads=3)
    want = [detector.detect(path) for path in SCENES]
    assert_same(detector.stream(SCENES * 10), want * 10)
    assert detector.timings.pictures == 44 and min(detector.timings.as_dict().values()) > 0


def test_files_are_read_a_bounded_way_ahead(detector, monkeypatch):
    monkeypatch.setattr(reading, "_SLOW_SECONDS", 1e9)  # a busy machine must not make the source seem live
    for most_bytes, ahead in ((parallel._BYTES_PER_THREAD, 6), (0, 0)):
        monkeypatch.setattr(parallel, "_BYTES_PER_THREAD", most_bytes)
        taken, threads = [], threading.active_count()
        results = detector.stream(counted(itertools.cycle(SCENES), taken))
        next(results)
        assert len(taken) == 1
        list(itertools.islice(results, 9))
        assert len(taken) == 10 + ahead
        results.close()
        assert threading.active_count() == threads


def test_quick_pictures_share_a_job_and_keep_their_order(sample):
    detector = Detector(sample, provider="cpu", threads=2)
    want = [detector.detect(pixels) for pixels in FRAMES]
    detector.timings.add(pictures=10**9)  # so that each seems to take no time
    taken = []
    results = detector.stream(counted(map(Frame, FRAMES * 30), taken))
    first = [next(results), next(results)]
    assert len(taken) == 1 + 5 * 16
    assert_same([*first, *results], want * 30)


def test_no_result_waits_for_a_later_frame_of_a_generator_or_live_source(detector, batched):
    for chosen, frames in ((detector, FRAMES), (batched, [Frame(pixels, live=True) for pixels in FRAMES])):
        taken = []
        assert [len(taken) for _ in chosen.stream(counted(frames, taken))] == [1, 2, 3, 4]


def test_no_result_waits_for_files_that_are_still_arriving(batched):
    taken = []
    arriving = (time.sleep(0.06) or path for path in SCENES[:3])
    assert [len(taken) for _ in batched.stream(counted(arriving, taken))] == [1, 2, 3]


@pytest.mark.parametrize("kind", ["array", "batch", "list", "image", "file", "bytes"])
def test_frames_stay_apart_when_the_caller_reuses_its_buffer(detector, batched, tmp_path, kind):
    buffer, image, path, data = np.empty_like(FRAMES[0]), Image.new("RGB", (200, 150)), tmp_path / "a.bmp", bytearray()

    forms = {"array": buffer, "batch": buffer[None], "list": [buffer], "image": image, "file": path, "bytes": data}

    def reusing():
        for pixels in FRAMES * 2:
            buffer[:] = pixels
            image.paste(Image.fromarray(pixels))
            image.save(path)
            data[:] = path.read_bytes()
            yield forms[kind]

    for chosen in (detector, batched):
        assert_same(chosen.stream(reusing()), detector.detect(FRAMES * 2))


def test_what_came_before_a_failure_is_given_first(detector, batched):
    def failing():
        yield from SCENES * 2
        raise RuntimeError("the source broke")

    for chosen in (detector, batched):
        results = []
        with pytest.raises(RuntimeError, match="the source broke"):
            results.extend(chosen.stream(failing()))
        assert [result.path for result in results] == [str(path) for path in SCENES * 2]


def test_threads_may_share_a_detector(detector):
    want = [detector.detect(pixels, max_detections=1 + index) for index, pixels in enumerate(FRAMES)]

    def work(index):
        return [detector.detect(FRAMES[index], max_detections=1 + index), *detector.stream(FRAMES)]

    with ThreadPoolExecutor(4) as pool:
        for index, results in enumerate(pool.map(work, list(range(4)) * 4)):
            assert_same(results, [want[index % 4], *detector.detect(FRAMES)])


@pytest.mark.parametrize("suffix", [".gif", ".tif", ".png", ".webp"])
def test_every_frame_of_a_file_is_given(detector, tmp_path, suffix):
    path, images = tmp_path / f"a{suffix}", [Image.fromarray(pixels) for pixels in FRAMES]
    images[0].save(path, save_all=True, append_images=images[1:])
    want = detector.detect([page.convert("RGB") for page in ImageSequence.Iterator(Image.open(path))])
    for several in (tmp_path, [path], [path.read_bytes()]):
        results = detector.detect(several)
        assert [result.frame for result in results] == [0, 1, 2, 3]
        assert_same(results, want)
    assert_same(detector.stream(ImageSequence.Iterator(Image.open(path))), want)
    assert detector.detect([path])[1].draw() == want[1].draw()
    assert "has 4 frames" in detector.detect([Image.open(path)])[0].error
    for one in (path, Image.open(path)):
        with pytest.raises(Dark2OnnxError, match="has 4 frames"):
            detector.detect(one)


def test_slow_resizing_is_noted_once_it_matters(sample, monkeypatch):
    monkeypatch.setattr(opencv, "opencv", lambda: None)
    monkeypatch.setattr(opencv, "warps_exactly", lambda: False)
    detector = Detector(sample, provider="cpu")
    assert len(detector.detect(FRAMES[0]))
    detector.timings.add(prepare=1, run=100)
    assert not detector.notes
    detector.timings.add(prepare=100)
    assert ["dark2onnx[opencv]" in note for note in detector.notes] == [True]


def test_every_nth_frame_of_a_video(detector, tmp_path):
    video = write_video(tmp_path / "a.mkv", FRAMES * 2)
    results = list(detector.stream([video, SCENES[0]], every=3))
    assert [result.frame for result in results] == [0, 3, 6, None]
    assert_same(results[:3], detector.detect(video)[::3])
    with pytest.raises(Dark2OnnxError, match="every must be"):
        detector.stream(video, every=0)


def test_a_list_files_missing_picture_does_not_stop_the_others(detector, tmp_path):
    (tmp_path / "valid.txt").write_text(f"{SCENES[1]}\n{PICTURES / 'gone.jpg'}\n{SCENES[0]}\n")
    first, missing, last = detector.detect(tmp_path / "valid.txt")
    assert (first, last) == (detector.detect(SCENES[1]), detector.detect(SCENES[0]))
    assert "valid.txt, line 2: no such picture" in missing.error
    labels, scene = detector.detect([SCENES[0].with_suffix(".txt"), SCENES[0]])
    assert "line 1: no such picture" in labels.error and scene == last


def test_a_recurrent_model_sees_the_frames_in_order(tmp_path):
    network = network_of(tmp_path, "[crnn] output=4 hidden=4 size=3 pad=1 activation=leaky" + head())
    detector, folder = Detector(network, threads=3, max_detections=5), tmp_path / "frames"
    folder.mkdir()
    paths = [shutil.copy(scene, folder / f"{number}.jpg") for scene, number in zip(SCENES, (8, 9, 10, 11), strict=True)]
    sequence = [detector.detect(path) for path in paths]
    assert detector.recurrent and detector.detect(paths[0]) != sequence[0]
    assert list(detector.stream([folder, folder], separate=True)) == sequence * 2
    detector.reset()
    both = detector.detect([folder, folder])
    assert both[:4] == sequence != both[4:]
    for result in detector.stream([paths[0]] * 6):  # so nothing may have run ahead
        detector.reset()
        last = result
    assert last == sequence[0]
    with pytest.raises(Dark2OnnxError, match="recurrent"):
        Detector(network, batch=2)


def test_a_stream_leaves_the_programs_warnings_alone(detector, tmp_path, monkeypatch):
    Image.fromarray(FRAMES[0]).save(tmp_path / "a.png")
    with warnings.catch_warnings(record=True, action="always") as caught:
        monkeypatch.setattr(warnings, "catch_warnings", None)  # which is not safe on any thread but the main one
        for result in detector.stream([*SCENES, tmp_path / "a.png"] * 3):
            warnings.warn(result.error or "mine", stacklevel=1)
        monkeypatch.undo()
    assert [str(warning.message) for warning in caught] == ["mine"] * 15


@pytest.mark.parametrize(("kind", "sides"), [("float", {"width": 96, "height": 64}), ("picture", {})])
def test_the_session_is_told_the_batch_and_size(sample, monkeypatch, kind, sides):
    told, session = [], opening.Session
    monkeypatch.setattr(opening, "Session", lambda *given, **named: told.append(named) or session(*given, **named))
    model = dark2onnx.convert(sample, batch="dynamic", input=kind, size="dynamic" if sides else None)
    Detector(model, batch=5, size="96x64" if sides else None)
    assert told[0]["usual_dims"] == {"batch": 5, **sides}


def test_pictures_are_drawn_into_the_sessions_own_batch(batched, monkeypatch):
    lent, fed = [], []
    empty_batch, run = Session.empty_batch, Session.run
    monkeypatch.setattr(Session, "empty_batch", lambda *given: lent.append(empty_batch(*given)) or lent[-1])
    monkeypatch.setattr(Session, "run", lambda session, feeds: fed.append(feeds["images"]) or run(session, feeds))
    batched.detect(FRAMES)
    assert [len(batch) for batch in fed] == [3, 1]
    assert all(np.shares_memory(*pair) for pair in zip(lent, fed, strict=True))


@pytest.mark.parametrize("fails", [False, True])
def test_calls_that_wait_share_a_run_and_a_lone_one_does_not_wait(sample, monkeypatch, fails):
    detector = Detector(sample, provider="cpu", threads=1, batch=4)
    want = [detector.detect(pixels) for pixels in FRAMES]
    lengths, drawn, started, run, render = [], threading.Semaphore(0), threading.Event(), Session.run, running.render

    def slow_run(session, feeds):
        lengths.append(len(feeds["images"]))
        if len(lengths) == 1:
            started.set()
            assert all(drawn.acquire(timeout=30) for _ in FRAMES)
        elif fails and len(lengths) == 2:
            raise KeyboardInterrupt
        return run(session, feeds)

    monkeypatch.setattr(Session, "run", slow_run)
    monkeypatch.setattr(running, "render", lambda *given: (render(*given), drawn.release()))
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(detector.detect, FRAMES[0])]
        assert started.wait(30)
        calls += [pool.submit(detector.detect, pixels) for pixels in FRAMES[1:]]
    assert lengths == [1, 3] + [3] * fails
    done = [index for index, call in enumerate(calls) if not call.exception()]
    assert len(done) == 4 - fails
    assert_same([calls[index].result() for index in done], [want[index] for index in done])


@pytest.mark.parametrize("layout", ["default", "boxes-confs", "opencv", "yolov5", "nms"])
@pytest.mark.parametrize("batch", [3, "dynamic"])
def test_each_picture_of_a_batch_gets_its_own_boxes(sample, detector, layout, batch):
    frames = [FRAMES[0], np.zeros_like(FRAMES[0]), *FRAMES[1:]]
    want = [detector.detect(pixels) for pixels in frames]
    assert [len(result) > 0 for result in want] == [True, False, True, True, True]
    assert_same(Detector(dark2onnx.convert(sample, layout=layout, batch=batch), batch=3).detect(frames), want)


def test_nan_in_a_batch_is_blamed_on_its_own_picture(batched, monkeypatch):
    run = Session.run

    def spoil_second(session, feeds):
        outputs = run(session, feeds)
        outputs["output0"][1, -1, 0] = np.nan
        return outputs

    want = batched.detect(SCENES[0])
    monkeypatch.setattr(Session, "run", spoil_second)
    results = batched.stream(SCENES)
    assert_same([next(results)], [want])
    with pytest.raises(Dark2OnnxError, match=f"{SCENES[1].name}: the model gave NaN"):
        next(results)


def test_a_call_that_fails_to_draw_leaves_no_stray_values_in_a_shared_batch(sample, monkeypatch):
    detector = Detector(sample, provider="cpu", threads=1, batch=4)
    want = detector.detect(FRAMES[2])
    fed = []
    started = threading.Event()
    drawn = threading.Semaphore(0)
    run, render = Session.run, running.render

    def slow_run(session, feeds):
        fed.append(feeds["images"].copy())
        if len(fed) == 1:
            started.set()
            assert all(drawn.acquire(timeout=30) for _ in range(3))
        return run(session, feeds)

    def render_or_fail(pixels, placement, rule, canvas):
        render(pixels, placement, rule, canvas)
        drawn.release()
        if np.shares_memory(pixels, FRAMES[1]):
            canvas[...] = np.nan
            raise MemoryError

    monkeypatch.setattr(Session, "run", slow_run)
    monkeypatch.setattr(running, "render", render_or_fail)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(detector.detect, FRAMES[0])
        assert started.wait(30)
        with pytest.raises(MemoryError):
            detector.detect(FRAMES[1])
        assert_same([detector.detect(FRAMES[2])], [want])
    assert [len(batch) for batch in fed] == [1, 2]
    assert np.isfinite(fed[1]).all()
