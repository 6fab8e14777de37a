"""Frigate is not packaged, but its YAML parser is. tests/targets holds the rest of its contract."""

import json
from dataclasses import replace

from environments import python_of, run

import dark2onnx
from dark2onnx.targets import bundle

READ = "import json, sys, ruamel.yaml; print(json.dumps(ruamel.yaml.YAML().load(open(sys.argv[1], encoding='utf-8'))))"


def test_odd_names_survive_frigates_yaml_parser(shapes, tmp_path):
    names, home = ("007", 'a: "b" \\ #c', "猫\u2028\x85\t🐈"), '/config/{a}: "b" #c'
    model = dark2onnx.convert(replace(shapes.network, names=names))
    bundle(model, target="frigate", output=tmp_path / "bundle", container_path=home)
    done = run(python_of("onnxruntime-1.22"), "-c", READ, "bundle/frigate-model.yml", cwd=tmp_path)
    config = json.loads(done.stdout)
    assert config["detectors"] == {"onnx": {"type": "onnx"}}
    assert config["objects"] == {"track": list(names)}
    assert (config["model"]["path"], config["model"]["width"]) == (f"{home}/model.onnx", 192)
