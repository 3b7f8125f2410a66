import numpy as np
import pytest

import partita
from tests.support.clips import damage_packet, grey_ramp, packet_spans, write_clip

BT709, BT601, LIMITED, FULL = 1, 5, 1, 2


def test_frames_come_in_order_with_their_own_times(tmp_path):
    times, pictures = [0, 0.1, 0.2, 1.0, 2.5], grey_ramp(5)
    frames = list(partita.video.read(write_clip(tmp_path / "a b:卷.mp4", pictures, times=times)))
    assert [(frame.index, frame.time) for frame in frames] == list(enumerate(times))
    assert all(frame.rgb.dtype == np.uint8 for frame in frames)
    np.testing.assert_allclose([frame.rgb for frame in frames], pictures, atol=2)


def test_a_rotated_clip_comes_upright(tmp_path):
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:16, :16] = 255
    [frame] = partita.video.read(write_clip(tmp_path / "turned.mp4", [picture], rotation=90))
    assert frame.rgb.shape == (64, 48, 3)
    assert frame.rgb[-8, 8].min() > 250


@pytest.mark.parametrize("colour", [(BT709, LIMITED), (BT601, FULL)])
def test_colours_follow_the_files_matrix_and_range(tmp_path, colour):
    picture = np.full((48, 64, 3), (40, 200, 60), np.uint8)
    [frame] = partita.video.read(write_clip(tmp_path / "green.mp4", [picture], colour=colour))
    np.testing.assert_allclose(frame.rgb.astype(int), picture, atol=3)


def test_a_bad_packet_costs_one_frame_and_is_reported(tmp_path):
    video = partita.video.read(damage_packet(write_clip(tmp_path / "hole.mp4", grey_ramp(20)), 7))
    assert [round(frame.time * 25) for frame in video] == [*range(7), *range(8, 20)]
    assert len(video.problems) == 1


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", None)])
def test_a_file_cut_short_gives_what_it_has_and_says_so(tmp_path, name, options):
    path = write_clip(tmp_path / name, grey_ramp(20), options=options)
    whole = partita.video.read(path)
    assert (len(list(whole)), whole.problems) == (20, [])
    path.write_bytes(path.read_bytes()[: packet_spans(path)[12][0]])
    video = partita.video.read(path)
    assert len(list(video)) == 12
    assert "truncated" in video.problems[-1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mp4", None, "No such file"),
        ("a.mp4", b"", "empty"),
        ("a.mp4", b"junk" * 99, "not a video"),
        ("a.txt", b"some notes\n" * 999, "no video stream"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(partita.PartitaError, match=f"{name}.*{cause}"):
        partita.video.read(tmp_path / name)


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    path = write_clip(tmp_path / "a.mp4", grey_ramp(2))
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(partita.video.read(path))) == 2
