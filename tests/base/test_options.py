import pickle
from dataclasses import dataclass, replace

import pytest
from helpers import cli

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.spelling import flags_for, named, naming_flags
from dark2onnx.base.values import fraction, switch


@dataclass(frozen=True, kw_only=True)
class Example(OptionSet):
    max_loss: float = option(0.05, fraction, "", None)
    share: float = option(0.5, fraction, "", None)
    quiet: bool = option(False, switch, "", None)


def test_an_option_counts_at_its_default_value_through_copies():
    options = Example(max_loss=0.05, share=None, quiet=False)
    assert (options.share, options.keywords()) == (0.5, {"max_loss": 0.05})
    assert pickle.loads(pickle.dumps(options)).given() == {"max_loss"}
    assert replace(options, quiet=True).given() == {"max_loss", "quiet"}
    assert replace(options, max_loss=None).given() == set()


def test_python_errors_name_keywords_and_quote_values_untouched():
    with pytest.raises(OptionError, match=r"^max_loss must be between 0 and 1, not '--max-loss'"):
        Example(max_loss="--max-loss")
    assert named("tune", "cuda") == 'tune="cuda"'
    with naming_flags():
        assert named("tune", "cuda") == "--tune cuda"
    assert named("inline_functions", True) == "inline_functions=True"


def test_the_command_line_names_flags(capsys):
    status, _, error = cli(capsys, "convert", "a.cfg", "--max-loss", 2)
    assert status == 2 and "--max-loss must be" in error


@pytest.mark.parametrize("words", ["--opset 17 --opset=17", "-o a.onnx --output b.onnx"])
def test_an_option_given_twice_is_refused(capsys, words):
    status, _, error = cli(capsys, "convert", "a.cfg", *words.split())
    assert status == 2 and "is given 2 times" in error


def test_options_turn_back_into_flags():
    words = flags_for({"size": (32, 64), "tap": (1, 2), "inline_functions": True})
    assert " ".join(words) == "--size 32x64 --tap 1,2 --inline-functions"
