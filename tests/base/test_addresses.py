import pytest

from dark2onnx.base.addresses import hide_secrets, hide_secrets_in


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://camera:554/main", "rtsp://camera:554/main"),
        ("RTSP://admin:secret@camera/main", "rtsp://***@camera/main"),
        ("rtsp:/admin:secret@camera/main", "rtsp://***@camera/main"),
        ("rtsp://admin:se@cr#et@camera", "rtsp://***@camera"),
        ("rtsp://admin:se/cr?et@camera/main", "rtsp://***"),
        ("http://camera/video.cgi?user=admin&pwd=secret", "http://camera/video.cgi?***"),
        ("http://camera/video.cgi?pwd=se@cret", "http://***"),
        ("http://camera/video?secret", "http://camera/video?***"),
        ("rtsp://camera/user=admin_password=se/cret_channel=1", "rtsp://camera/***"),
        ("C:/users/me@work/a=1.mp4", "C:/users/me@work/a=1.mp4"),
    ],
)
def test_secrets_are_hidden(address, shown):
    assert hide_secrets(address) == shown
    assert hide_secrets_in(f"no such file: {address} here") == f"no such file: {shown} here"
