"""Words that need quoting on Windows, and a program that shows how a shell passed them on."""

IN_BOTH_SHELLS = [
    r"C:\Users\Ana Maria\best.onnx",
    r"C:\Program Files (x86)\a&b^c.cfg",
    r"\\server\c$\my models\a.onnx",
    r"data\$PWD and more.onnx",
    r"runs\100%\%PATH% x.onnx",
    "50% off.onnx",
    "it's {1};#2@3!.onnx",
    "1,2,4",
    "@list",
    "--size=192x160",
    "my folder\\",
]
IN_POWERSHELL_ONLY = ["$HOME.onnx", "a`b's.onnx", "a$(exit).onnx", "\u201cquoted\u201d.onnx"]
ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
