from pathlib import Path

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
        (r"rtsp:\admin:secret@camera\main", "rtsp://***@camera/main"),
    ],
)
def test_secrets_are_hidden(address, shown):
    assert hide_secrets(address) == shown
    assert hide_secrets_in(f"no such file: {address} here") == f"no such file: {shown} here"


@pytest.mark.parametrize(
    "argument",
    [
        "rtsp://admin:my secret@camera/main",
        "--ray=ray://admin:secret@head",
        "srt://camera?passphrase=secret",
        "admin:secret@192.168.1.9",
        "admin:secret@camera.local",
        "admin:secret@camera.example/snapshot.jpg",
        "rtsp//admin:secret@camera:554/main",
    ],
)
def test_an_argument_keeps_its_secret_however_it_is_quoted(argument):
    given = argument.removeprefix("--ray=")
    assert "secret" not in hide_secrets_in(f"{given}: no such file, nor {Path(given)}", [argument])


@pytest.mark.parametrize(
    "name",
    [
        "C:/users/me@work/a=1.mp4",
        r"C:\users\me@work\a.mp4",
        "12:30@door.jpg",
        "cam:1@2x.png",
        "run:1@best.pt",
        "shots/12:30@door/a.jpg",
        "run1:/lr=0.1/a.jpg",
        "mirror/http:/host/a.jpg?size=2",
    ],
)
def test_a_files_name_is_not_changed(name):
    assert hide_secrets(name) == name
    assert hide_secrets_in(f"{name}: no such file", [name]) == f"{name}: no such file"


@pytest.mark.posix("needs colons in names")
@pytest.mark.parametrize("folder", ["12:30@door", "http:/me@work"])
def test_a_file_that_exists_is_no_address(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    Path(folder).mkdir(parents=True)
    Path(folder, "a.jpg").touch()
    assert hide_secrets_in(f"{folder}/a.jpg: damaged", [folder]) == f"{folder}/a.jpg: damaged"
