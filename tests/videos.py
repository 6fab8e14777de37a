"""Small videos for tests, and servers on loopback that stream them."""

import base64
import io
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from helpers import PICTURES
from PIL import Image

PASSWORD = "hunter2secret"


def moving_scene(count, size=(192, 120)):
    scene = np.asarray(Image.open(PICTURES / "scene-1.jpg").resize(size))
    return [np.roll(scene, 3 * index, axis=1) for index in range(count)]


def write_video(path, frames, codec="ffv1", pixels="bgr0", *, times=None, prepare=None, sound=0, **container_options):
    """Lossless by default, at 25 frames a second or at `times` in milliseconds. `sound` is its length in seconds."""
    with av.open(f"file:{path}", "w", container_options=container_options) as container:
        tick = Fraction(1, 1000 if times else 25)
        stream = container.add_stream(codec, 25, time_base=tick)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.gop_size, stream.codec_context.time_base = pixels, 12, tick
        if prepare:
            prepare(stream)
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for index, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array))
            frame.pts, frame.time_base = times[index] if times else index, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * sound)), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return path


def played(path):
    """The time and pixels of each frame, as PyAV alone gives them."""
    with av.open(f"file:{path}") as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@contextmanager
def serving(respond):
    """A server that asks for a password. Gives its address, with the password in it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(f'admin:{PASSWORD}'.encode()).decode()}":
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.send_header("Content-Length", "0")
                self.end_headers()
                return
            with suppress(ConnectionError):
                respond(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def camera(frames, pause=0.005, then=lambda: None):
    """Responds as a network camera does, with one JPEG after another."""

    def respond(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace;boundary=next")
        handler.end_headers()
        for pixels in frames:
            Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG")
            handler.wfile.write(b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % data.tell())
            handler.wfile.write(data.getvalue() + b"\r\n")
            time.sleep(pause)
        then()

    return respond


def files_in(folder):
    def respond(handler):
        data = (folder / handler.path.partition("?")[0].lstrip("/")).read_bytes()
        handler.send_response(200)
        handler.send_header("Content-Length", str(len(data)))
        handler.end_headers()
        handler.wfile.write(data)

    return respond
