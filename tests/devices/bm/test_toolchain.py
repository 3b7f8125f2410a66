import platform

import pytest

import partita
from partita.devices.bm import BmDevice, toolchain


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    if reason := toolchain.platform_problem():
        pytest.skip(reason)
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("machine", "advice"), [("x86_64", "partita setup bm"), ("aarch64", "x86-64 only.*bm:emu")]
)
def test_with_no_toolchain_the_simulator_says_what_to_do(machine, advice, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(partita.PartitaError, match=f"bm:sim: .*{advice}"):
        BmDevice("bm:sim")


def test_a_wheel_with_another_hash_installs_nothing(tmp_path):
    (tmp_path / "other.whl").write_bytes(b"not the toolchain")
    with pytest.raises(partita.PartitaError, match="SHA-256"):
        toolchain.install(lambda *_: None, tmp_path / "other.whl")
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(partita.PartitaError, match=r"could not download.*--wheel"):
        toolchain.install(lambda *_: None)
    assert list((tmp_path / "cache").iterdir()) == []
