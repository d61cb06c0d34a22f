from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.media.clips import noise, read_all, write_planes
from tests.support import write, write_video
from yolo_ghost.data.synthetic import write_clip
from yolo_ghost.media import decoding
from yolo_ghost.media.sources import expand
from yolo_ghost.media.writer import VideoWriter

CODECS = {
    "a.asf": "wmv2",
    "a.flv": "flv",
    "a.mpg": "mpeg2video",
    "a.m2v": "mpeg2video",
    "a.avi": "mpeg4",
    "a.m2ts": "libx264",
    "a.264": "libx264",
    "a.mkv": "libx264",
    "a.hevc": "libx265",
}


@pytest.mark.parametrize("name", CODECS)
def test_each_container_is_found_in_a_folder_and_read_whole(name):
    write_video(name, noise(10, 64, 64), codec=CODECS[name], pixel_format="yuv420p")
    frames, message = read_all(".")
    assert (len(frames), message) == (10, None)


def test_the_bytes_decide_where_the_suffix_is_unknown():
    write("camera.bin", write_video("a.mp4", noise(3)).read_bytes())
    assert len(read_all("camera.bin")[0]) == 3
    assert expand(write("photo.bin", b"P5 1 1 255 x"))[0].kind == "image"
    assert read_all(write("notes.txt", "some words\n" * 99)) == ([], "notes.txt: has no video")


@pytest.mark.parametrize("threads", [1, 9])
@pytest.mark.parametrize("damaged", [12, 22, 27, 29])
def test_a_damaged_packet_costs_one_frame_and_is_named(damaged, threads, monkeypatch):
    content = bytearray(write_video("a.mp4", noise(30)).read_bytes())
    with av.open("a.mp4") as container:
        start = [packet.pos for packet in container.demux()][damaged]
    content[start : start + 4] = b"\x7f\xff\xff\xff"

    def usual(stream):
        if not stream.codec_context.is_open:
            stream.codec_context.thread_count = threads
        return decoding.FALLBACK_RATE**-1

    monkeypatch.setattr("yolo_ghost.media.video.frame_duration", usual)
    frames, message = read_all(write("a.mp4", bytes(content)))
    assert len({frame.decoded.pts for frame in frames}) == len(frames) == 29
    assert message == "a.mp4: is damaged: 1 of its packets could not be decoded"


@pytest.mark.parametrize("sound", [None, "aac"])
@pytest.mark.parametrize("name", ["a.mkv", "a.flv"])
def test_a_video_cut_short_is_named(name, sound):
    content = write_video(name, noise(30, 64, 64), sound=sound).read_bytes()
    assert read_all(name)[1] is None
    frames, message = read_all(write(name, content[: len(content) // 2]))
    assert 10 < len(frames) < 20 and message.startswith(f"{name}: is truncated")


def test_sound_that_outlasts_the_picture_is_no_loss():
    write_video("a.mkv", noise(5), rate=Fraction(2), times=[0, 40, 80, 120, 160], sound="flac")
    assert read_all("a.mkv")[1] is None


@pytest.mark.parametrize(("transfer", "white"), [(16, 0.58), (18, 0.75)])
def test_hdr_white_stays_white(transfer, white):
    """The signals are PQ's and HLG's for black, white and a brighter highlight."""
    luma = np.repeat(16 + 219 * np.array([0, white, 0.9]), 16)[None].repeat(16, 0).round()
    planes = np.stack([luma, 0 * luma + 128, 0 * luma + 128])
    write_planes("a.mp4", planes, color_trc=transfer, colorspace=9, color_primaries=9)
    pixels = read_all("a.mp4")[0][0].picture().pixels
    assert pixels[0, ::16].astype(int) == pytest.approx(np.repeat([[0], [248], [255]], 3, 1), abs=2)


@pytest.mark.parametrize(("span", "chroma", "black", "tag"), [(255, 255, 0, 2), (219, 224, 16, 1)])
def test_ycgco_gives_its_colours(span, chroma, black, tag):
    red, green, blue = np.array([200, 100, 40]) / 255
    values = [
        black + span * (red + 2 * green + blue) / 4,
        128 + chroma * (2 * green - red - blue) / 4,
        128 + chroma * (red - blue) / 2,
    ]
    planes = np.round(values)[:, None, None] * np.ones((16, 16))
    frame = read_all(write_planes("a.mp4", planes, colorspace=8, color_range=tag))[0][0]
    for needed in (None, (4, 4)):
        assert frame.picture(needed).pixels[0, 0].tolist() == pytest.approx([200, 100, 40], abs=3)


def test_colours_that_cannot_be_converted_are_named():
    assert "its colours" in read_all(write_planes("a.mp4", np.zeros((3, 16, 16)), colorspace=14))[1]


def test_a_frame_of_another_shape_is_fitted_and_not_stretched():
    with VideoWriter(Path("a.mp4")) as writer:
        for index, (width, height, aspect) in enumerate([(96, 64, 1), (64, 128, 1), (32, 128, 2)]):
            white = np.full((height, width, 3), 255, np.uint8)
            writer.write(white, Fraction(index), Fraction(1), Fraction(aspect))
    rows = [frame.picture().pixels[32, :, 0] > 128 for frame in read_all("a.mp4")[0]]
    assert [(row.argmax(), row.sum()) for row in rows] == [(0, 96), (32, 32), (32, 32)]


def broadcast(layout, second):
    with av.open("part.ts", "w") as container:
        video, audio = container.add_stream("libx264", 5), container.add_stream("ac3", 48_000)
        video.codec_context.width = video.codec_context.height = 32
        audio.codec_context.layout = layout
        tone = np.sin(np.arange(48_000, dtype=np.float32) * 0.05) / 4
        planes = np.tile(tone, (audio.codec_context.channels, 1))
        samples = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        samples.sample_rate, samples.pts = 48_000, 48_000 * second
        container.mux(audio.encode(samples) + audio.encode(None))
        for index, pixels in enumerate(noise(5)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = 5 * second + index
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return Path("part.ts").read_bytes()


@pytest.mark.parametrize("second", [2, 1], ids=["runs on", "starts again"])
def test_sound_that_changes_from_stereo_to_surround_is_kept(second):
    write("a.ts", broadcast("stereo", 1) + broadcast("5.1(side)", second))
    with VideoWriter(Path("a.mp4"), "a.ts") as writer:
        for frame in read_all("a.ts")[0]:
            writer.write(frame.picture().pixels, frame.time, frame.duration)
    with av.open("a.mp4") as container:
        sound = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    assert sound.shape == pytest.approx((2, 96_000), rel=0.05) and sound[:, 60_000:].std() > 0.1


def test_the_demos_clip_moves():
    frames, message = read_all(write_clip(Path("a.mp4"), 4, 64, 64))
    assert (len(frames), message) == (4, None)
    assert np.abs(frames[0].picture().pixels.astype(int) - frames[3].picture().pixels).mean() > 5
