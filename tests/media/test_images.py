import struct

import cv2
import numpy as np
import pytest
from cv2 import imwrite
from PIL import Image, ImageOps

from tests.support import write, write_image, write_turned
from yolo_ghost.core.errors import InputError
from yolo_ghost.media.frames import StillImage
from yolo_ghost.media.images import read_header, read_image
from yolo_ghost.media.preprocess import resize

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
GREY = (RAMP * 255).round().astype(np.uint8)


@pytest.fixture
def photo(random):
    return resize(random.integers(0, 256, (4, 6, 3), np.uint8), 96, 64)


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations_as_a_path_and_as_a_pil_image(photo, orientation, suffix):
    if suffix == "tiff":
        turned = Image.open(write_turned("a.png", photo, orientation))
        turned.save("a.tiff", tiffinfo={0x0112: orientation})
    else:
        write_turned(f"a.{suffix}", photo, orientation)
    for source in (f"a.{suffix}", Image.open(f"a.{suffix}")):
        assert difference(StillImage(source).picture().pixels, photo) < 3
    assert read_header(f"a.{suffix}")[:2] == (96, 64)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.jpg"),
        ("P", "a.png"),
        ("RGBA", "a.png"),
        ("LA", "a.png"),
        ("CMYK", "a.jpg"),
        ("1", "a.bmp"),
    ],
)
def test_modes(photo, mode, name):
    image = Image.fromarray(photo).convert(mode)
    image.save(name, quality=98)
    for source in (name, image):
        assert difference(StillImage(source).picture().pixels, np.asarray(image.convert("RGB"))) < 2


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("low", "high"), [(0, 65535), (7000, 7200)])
def test_sixteen_bits_are_stretched(suffix, channels, low, high):
    deep = (low + RAMP * (high - low)).round().astype(np.uint16)[..., None].repeat(channels, 2)
    imwrite(f"a.{suffix}", deep)
    for source in (f"a.{suffix}", deep):
        assert difference(StillImage(source).picture().pixels, GREY[..., None].repeat(3, 2)) < 1


@pytest.mark.parametrize(
    "array",
    [
        GREY,
        GREY[..., None],
        RAMP,
        RAMP * 255,
        RAMP * 9000 - 50,
        GREY.astype(int),
        np.dstack([GREY] * 3 + [0 * GREY]),
    ],
)
def test_arrays(array):
    assert (StillImage(array).picture().pixels == GREY[..., None].repeat(3, 2)).all()


@pytest.mark.parametrize("interpolation", [cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4])
def test_floats_that_a_resize_took_past_one_keep_their_scale(random, interpolation):
    sharp = random.integers(0, 2, (8, 8, 3)).astype(np.float32)
    array = cv2.resize(sharp, (40, 40), interpolation=interpolation)
    array[0, 0] = 1.0000001
    assert difference(StillImage(array).picture().pixels, (array.clip(0, 1) * 255).round()) < 0.01


@pytest.mark.parametrize(("floor", "strays"), [(0, [65535]), (7000, [0]), (7000, [65535, 0])])
def test_hot_and_dead_pixels_do_not_set_the_range(floor, strays):
    clean = (floor + np.tile(RAMP, (2, 2)) * 1023).astype(np.uint16)
    spotted = clean.copy()
    spotted[5, : len(strays)] = strays
    changed = StillImage(spotted).picture().pixels != StillImage(clean).picture().pixels
    assert changed.any(2).sum() == len(strays)


def test_a_fourth_band_that_is_not_alpha_is_left_out():
    bands = np.full((8, 8, 4), (480, 960, 480, 640), "<u2")
    bands[4:] = 3680, 640, 640, 640
    tags = {256: 8, 257: 8, 258: 16, 259: 1, 262: 2, 273: 8, 277: 4, 279: bands.nbytes, 338: 0}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    write("a.tif", b"II*\0" + struct.pack("<I", 8 + bands.nbytes) + bands.tobytes() + directory)
    assert read_image("a.tif").pixels[::4, 0].tolist() == [[0, 38, 0], [255, 13, 13]]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("exif", [b"not a TIFF header", b"II*\0", b"II*\0\xff\xff\xff\x7f"])
def test_malformed_exif_does_not_cost_the_photo(photo, exif):
    Image.fromarray(photo).save("a.jpg", exif=b"Exif\0\0" + exif, dpi=(72, 72), quality=98)
    assert read_header("a.jpg") == (96, 64, 1)
    with Image.open("a.jpg") as opened:
        for source in ("a.jpg", opened):
            assert difference(StillImage(source).picture().pixels, photo) < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("kind", "count"), [(5, 0), (2, 1), (7, 1)])
def test_a_malformed_resolution_does_not_cost_the_orientation(photo, kind, count):
    entries = struct.pack("<HHIIHHII", 0x0112, 3, 1, 6, 0x011A, kind, count, 0)
    entries += struct.pack("<HHII", 0x0128, 3, 1, 2)
    Image.fromarray(photo).save("a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\3\0" + entries + bytes(4))
    assert read_header("a.jpg") == (64, 96, 6)


def test_a_damaged_avif_is_named(photo, tmp_path):
    Image.fromarray(photo).save("a.avif", speed=10)
    content = (tmp_path / "a.avif").read_bytes()
    start = content.index(b"mdat") + 4
    write("a.avif", content[:start].ljust(len(content), b"\xff"))
    for read in (read_image, read_header):
        with pytest.raises(InputError, match=r"a\.avif: cannot be read"):
            read("a.avif")


def test_transparency_lies_on_white():
    assert StillImage(
        np.array([[[9, 9, 9, 255], [9, 9, 9, 0]]], np.uint8)
    ).picture().pixels.tolist() == [[[9] * 3, [255] * 3]]


@pytest.mark.parametrize("bad", [np.zeros((3, 32, 32)), np.zeros((0, 4, 3)), np.zeros(5), None, 7])
def test_what_is_not_an_image(bad):
    with pytest.raises(InputError, match="array"):
        StillImage(bad).picture()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.9])
def test_truncated_files_are_refused_by_name(random, suffix, kept, tmp_path):
    Image.fromarray(random.integers(0, 256, (90, 90, 3), np.uint8)).save(f"a.{suffix}")
    content = (tmp_path / f"a.{suffix}").read_bytes()
    for read in (read_image, read_header):
        with pytest.raises(InputError, match=f"cut.{suffix}: "):
            read(write(f"cut.{suffix}", content[: int(len(content) * kept)]))


def test_a_png_damaged_in_the_middle_is_found_from_its_checksums():
    content = write_image("a.png").read_bytes()
    with pytest.raises(InputError, match=r"a\.png"):
        read_header(write("a.png", content[:60] + b"oops" + content[64:]))


def test_a_large_jpeg_is_decoded_no_larger_than_needed():
    picture = read_image(write_image("a.jpg", (4000, 3000)), (416, 416))
    assert (picture.pixels.shape, picture.width, picture.height) == ((375, 500, 3), 4000, 3000)
    assert read_image("a.jpg", (416, 416), fill=True).pixels.shape == (750, 1000, 3)


@pytest.mark.filterwarnings("error")
def test_our_pixel_limit_holds_and_pillows_own_is_left_as_it_was():
    small, before = write_image("a.jpg").read_bytes(), Image.MAX_IMAGE_PIXELS
    for height in (6_000, 12_500, 12_501):
        size = struct.pack(">BHH", 8, height, 20_000)
        write(f"{height}.jpg", small.replace(struct.pack(">BHH", 8, 80, 100), size))
    assert read_header("6000.jpg") == (20_000, 6_000, 1)
    assert read_header("12500.jpg") == (20_000, 12_500, 1)
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        read_header("12501.jpg")
    assert before == Image.MAX_IMAGE_PIXELS


def test_the_real_exif_photos_come_out_upright(shared):
    paths = sorted((shared / "data/media/exif").glob("*.jpg"))
    assert len(paths) == 8
    for path in paths:
        pixels = read_image(path).pixels
        assert difference(pixels, np.asarray(ImageOps.exif_transpose(Image.open(path)))) < 1
        assert difference(pixels, read_image(paths[0]).pixels) < 8
