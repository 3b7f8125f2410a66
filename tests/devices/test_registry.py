import pytest

import partita
from partita.devices.registry import open_device, survey


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bm:sin", "Did you mean 'bm:sim'"),
        ("CPU", "Did you mean 'cpu'"),
        ("gpu", "Did you mean 'ort:CUDA' or 'openvino:GPU'"),
        ("cuda:0", "Did you mean 'ort:CUDA'"),
        ("TPU", "Did you mean 'bm:0' or 'bm:sim'"),
        ("bm:emu:bm9", "bm1684, bm1684x, bm1688"),
        ("bm:emu:bm1684:f16", "It has fp32"),
        ("bm:0", "Use bm:sim"),
        ("bm:sim", "bm:emu"),
    ],
)
def test_a_device_that_cannot_be_used_says_why(name, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path))
    with pytest.raises(partita.PartitaError, match=cause):
        open_device(name)


def test_another_package_adds_devices_through_an_entry_point(tmp_path, monkeypatch):
    info = tmp_path / "npu-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: npu\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[partita.devices]\nnpu = partita.devices:PacedDevice\nbroken = no_such_module:Device\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert open_device("npu:1").name == "npu:1"
    found = {item.name: item for item in survey()}
    assert (found["npu"].usable, found["broken"].usable) == (True, False)
    assert "no_such_module" in found["broken"].detail
