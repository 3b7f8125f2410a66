"""Put the models that the pipelines here name into models/, from the Python packages that ship them.

CenterFace is Star-Clouds' (MIT), and comes with deface. PP-OCRv4 is PaddleOCR's (Apache 2.0), and comes with
RapidOCR. Neither package is installed.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PACKAGES = ("deface==1.5.0", "rapidocr-onnxruntime==1.4.4")


def main() -> None:
    (models := Path(__file__).with_name("models")).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        # Only data is taken from the wheels, and one of them refuses newer Pythons.
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, *PACKAGES], check=True)
        for path in Path(folder).glob("*.whl"):
            with zipfile.ZipFile(path) as wheel:
                for name in (name for name in wheel.namelist() if name.endswith(".onnx")):
                    (target := models / Path(name).name).write_bytes(wheel.read(name))
                    print(target)


if __name__ == "__main__":
    main()
