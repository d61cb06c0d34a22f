"""URLs and cameras. Every server is the test's own, on the loopback address."""

import re
import socketserver
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import av
import cv2
import pytest

from tests.media.clips import noise, read_all
from tests.support import write, write_video
from yolo_ghost.core.errors import InputError
from yolo_ghost.inference.detector import video_frames
from yolo_ghost.media import live
from yolo_ghost.media.sources import PROTOCOLS, expand


@pytest.fixture(autouse=True)
def two_tries_at_once(monkeypatch):
    monkeypatch.setattr(live, "RETRY_WAITS", (0, 0))


@contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.fixture
def web():
    with serving(partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as address:
        yield f"http://{address}"


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264", "a.m3u8"])
def test_a_recording_at_a_url_gives_every_frame(web, name):
    write_video(name, noise(50, 16, 16))
    frames, message = read_all(f"{web}/{name}")
    assert [(frame.index, frame.live) for frame in frames] == [(n, False) for n in range(50)]
    assert message is None


def test_a_recording_at_a_url_is_drawn_with_its_sound(web, cli):
    write_video("a.mkv", noise(5), sound="flac")
    assert cli("predict", f"{web}/a.mkv", "--size", 32, "--out", "out").status == 0
    with av.open("out/stream.mp4") as drawn:
        assert (drawn.streams.video[0].frames, len(drawn.streams.audio)) == (5, 1)


def test_a_playlist_without_an_end_is_live(web, monkeypatch):
    monkeypatch.setattr(live, "_newest", lambda first, *_: iter([first]))
    playlist = write_video("a.m3u8", noise(200, 16, 16)).read_text()
    write("a.m3u8", playlist.replace("#EXT-X-ENDLIST", ""))
    assert read_all(f"{web}/a.m3u8")[0][0].live


def test_a_stream_that_drops_is_reopened_a_bounded_number_of_times():
    content, connections = write_video("a.ts", noise(10)).read_bytes(), []

    def send(connection, *_):
        connections.append(connection)
        connection.sendall(content if len(connections) != 2 else b"")

    with serving(send) as address:
        frames, message = read_all(f"tcp://{address}")
    times = [frame.time for frame in frames]
    assert (len(connections), frames[-1].index) == (3, 19) and times == sorted(set(times))
    assert "the stream is lost, after 2 tries" in message


def test_a_connection_that_held_earns_its_tries_back(monkeypatch):
    monkeypatch.setattr(live, "STEADY_SECONDS", -1)
    contents = iter([write_video("a.ts", noise(10)).read_bytes()] * 5)
    with serving(lambda connection, *_: connection.sendall(next(contents, b""))) as address:
        assert read_all(f"tcp://{address}")[0][-1].index == 49


def test_a_live_stream_gives_its_newest_frame(monkeypatch):
    """The whole stream arrives while the caller is busy with its first frame."""
    monkeypatch.setattr(live, "RETRY_WAITS", ())
    content = write_video("a.h264", noise(100, 16, 16)).read_bytes()
    with serving(lambda connection, *_: connection.sendall(content)) as address:
        before = set(threading.enumerate())
        frames = video_frames(expand(f"tcp://{address}")[0])
        assert next(frames).index == 0
        for thread in set(threading.enumerate()) - before:
            thread.join(30)
        assert next(frames).index == 99
        with pytest.raises(InputError, match="closed"):
            next(frames)


def test_rtsp_asks_for_tcp():
    transports = []
    description = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:1\r\n"

    def answer(connection, *_):
        while request := connection.recv(4096).decode():
            if request.startswith("SETUP"):
                return transports.extend(re.findall(r"Transport: ([\w/]+)", request))
            body = description if request.startswith("DESCRIBE") else ""
            number = re.search(r"CSeq: \d+", request)[0]
            head = f"RTSP/1.0 200 OK\r\n{number}\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall((head + body).encode())

    with serving(answer) as address:
        read_all(f"rtsp://{address}/camera")
    assert transports == ["RTP/AVP/TCP"]


@pytest.mark.parametrize("protocol", sorted(set(PROTOCOLS) - {"udp", "rtp"}))
def test_each_protocol_over_tcp_is_built_in(protocol):
    reached = threading.Event()
    with serving(lambda *_: reached.set()) as address:
        read_all(f"{protocol}://{address}/a")
        assert reached.wait(30)


def test_a_protocol_that_is_not_built_in_is_not_offered():
    with pytest.raises(InputError, match=r"srt://127.0.0.1:1: srt is not supported; use http"):
        expand("srt://127.0.0.1:1?passphrase=secret")


def test_the_camera_is_opened_on_the_callers_thread(monkeypatch):
    class Camera:
        def __init__(self, number):
            threads.append(threading.current_thread())
            self.frames = iter(noise(1))

        def read(self):
            frame = next(self.frames, None)
            return frame is not None, frame

        def release(self):
            released.append(self)

    threads, released = [], []
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    assert read_all(0)[1] == "camera 0: stopped giving frames"
    assert threads == [threading.current_thread()] and len(released) == 1
