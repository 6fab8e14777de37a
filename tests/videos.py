"""Small videos for tests, and servers on loopback that stream them."""

import base64
import io
import threading
import time
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

import av
import numpy as np
import pytest
from helpers import PICTURES
from PIL import Image

from dark2onnx.base.errors import VideoError
from dark2onnx.vision.video import sources

PASSWORD = "hunter2secret"
_LOGIN = f"Basic {base64.b64encode(f'admin:{PASSWORD}'.encode()).decode()}"
_SDP = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\n"


def moving_scene(count, size=(192, 120)):
    scene = np.asarray(Image.open(PICTURES / "scene-1.jpg").resize(size))
    return [np.roll(scene, 3 * index, axis=1) for index in range(count)]


def write_video(path, frames, codec="ffv1", pixels="bgr0", *, times=None, prepare=None, sound=0, **container_options):
    """Lossless by default, at 25 frames a second or at `times` in milliseconds. `sound` is its length in seconds."""
    with av.open(f"file:{path}", "w", container_options=container_options) as container:
        tick = Fraction(1, 1000 if times else 25)
        stream = container.add_stream(codec, 25, time_base=tick)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pixels
        encoder.gop_size = 12
        encoder.time_base = tick
        encoder.thread_count = 1  # so that the bytes are the same on every machine
        if codec == "h264":
            encoder.options = {"mbtree": "0"}  # with it, no two runs give the same bytes on AVX-512
        if codec == "hevc":
            encoder.options = {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}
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


def read_video(source, every=1):
    """With each frame's pixels loaded."""
    with closing(sources.read_video(source, every)) as frames:
        yield from (frame.loaded() for frame in frames)


def until_error(source):
    frames = []
    with pytest.raises(VideoError) as caught:
        frames.extend(read_video(source))
    return frames, caught.value


def copy_of(source, target):
    video = sources.Video(source).open()
    with video.writing_copy(target) as add:
        for frame in video.frames():
            add(frame.loaded().pixels, frame.time)
    return target


@contextmanager
def serving(respond, tls=None):
    """A server that asks for a password. Gives its address, with the password in it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != _LOGIN:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.send_header("Content-Length", "0")
                self.end_headers()
                return
            with suppress(ConnectionError):
                respond(self)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with _running(server) as port:
        yield f"{'https' if tls else 'http'}://admin:{PASSWORD}@127.0.0.1:{port}"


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


@contextmanager
def rtsp_camera(frames):
    """Serves H.264 over RTSP to one client that has the password. Gives its address."""

    class Interleaved:
        """RTP packets in the RTSP connection. FFmpeg writes one at a time."""

        def __init__(self, file):
            self.file = file

        def write(self, data):
            is_control = 200 <= data[1] <= 204
            self.file.write(b"$" + bytes([is_control]) + len(data).to_bytes(2) + data)

    class Handler(StreamRequestHandler):
        def handle(self):
            while request := self.rfile.readline():
                headers, method = parse_headers(self.rfile), request.split()[0]
                reply = {"CSeq": headers["CSeq"], "Session": "1", "Transport": "RTP/AVP/TCP;unicast;interleaved=0-1"}
                status, body = "200 OK", _SDP if method == b"DESCRIBE" else ""
                if headers["Authorization"] != _LOGIN:
                    status, body, reply["WWW-Authenticate"] = "401 Unauthorized", "", 'Basic realm="camera"'
                lines = "".join(f"{name}: {value}\r\n" for name, value in reply.items())
                self.wfile.write(f"RTSP/1.0 {status}\r\n{lines}Content-Length: {len(body)}\r\n\r\n{body}".encode())
                if method == b"PLAY":
                    return self.play()

        def play(self):
            with av.open(Interleaved(self.wfile), "w", "rtp", buffer_size=1400) as container:
                stream = container.add_stream("h264", 25, {"tune": "zerolatency", "x264-params": "repeat-headers=1"})
                stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
                for pixels in frames:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
                    time.sleep(0.005)

    with _running(ThreadingTCPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/main"


@contextmanager
def _running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
