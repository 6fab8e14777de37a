from dark2onnx.cli import main

main()
