import pytest

from reverie import RunError

Image = pytest.importorskip("PIL.Image")
files = pytest.importorskip("reverie.video.files")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'Unknown encoder libx264' >&2; exit 8", r"status 8 .*Unknown encoder libx264.*Write a \.gif"),
        ("cat >/dev/null", r"status 0 and no video.*Write a \.gif"),
        ("echo 'No space left on device' >&2; exit 1", "Free some space"),
        (None, r"Could not start ffmpeg.*Write a \.gif"),
    ],
    ids=["no encoder", "no file", "full disk", "absent"],
)
def test_a_failing_ffmpeg_is_quoted_with_advice_that_fits(tmp_path, monkeypatch, script, message):
    ffmpeg = tmp_path / "ffmpeg"
    if script:
        ffmpeg.write_text(f"#!/bin/sh\n{script}\n")
        ffmpeg.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(ffmpeg))
    with pytest.raises(RunError, match=message):
        files.write_video(tmp_path / "video.mp4", iter([Image.new("RGB", (256, 256))] * 3), 30)
    assert not (tmp_path / "video.mp4").exists()
