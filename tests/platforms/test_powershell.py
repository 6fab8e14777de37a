"""PowerShell reads a line in the same way on every system, so its Linux build stands in."""

import json
import subprocess
import sys

from environments import variables
from platforms.pasting import ECHO, IN_BOTH_SHELLS, IN_POWERSHELL_ONLY
from platforms.run import conda_package

from dark2onnx.base.shell import quote_for_windows


def test_a_printed_command_can_be_pasted(tmp_path):
    words = IN_BOTH_SHELLS + IN_POWERSHELL_ONLY
    (tmp_path / "echo.py").write_text(ECHO)
    line = " ".join([f"& '{sys.executable}' echo.py", *map(quote_for_windows, words)])
    home = conda_package("powershell")
    settings = {
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
        "DOTNET_ROOT": str(home / "lib" / "dotnet"),
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    }
    printed = subprocess.check_output(
        [home / "bin" / "pwsh", "-NoProfile", "-Command", line], cwd=tmp_path, env=variables(tmp_path) | settings
    )
    assert json.loads(printed) == words
