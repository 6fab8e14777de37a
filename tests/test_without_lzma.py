import subprocess
import sys

from helpers import SAMPLE


def test_a_python_built_without_lzma_and_bz2_converts(tmp_path):
    program = (
        "import sys; sys.modules['lzma'] = sys.modules['_lzma'] = sys.modules['_bz2'] = None; import dark2onnx.__main__"
    )
    subprocess.run([sys.executable, "-c", program, "convert", SAMPLE, "--verify"], cwd=tmp_path, check=True)
    assert (tmp_path / "shapes.onnx").exists()
