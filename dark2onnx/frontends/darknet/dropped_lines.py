"""The lines of a section that Darknet passes over. Those that look like a typo stop the conversion."""

import re
from difflib import get_close_matches
from itertools import islice

from dark2onnx.frontends.darknet.cfg import has_brackets, quote
from dark2onnx.frontends.darknet.reader import SectionReader

_MOST_KEYS_COMPARED = 200
_LISTS = ("anchors", "mask", "layers", "from")
_LIKENESS = 0.8  # batch_norm for batch_normalize is just this alike
# Keys of layers that matter only to training, tracking or speed, or that another key overrules.
_WITHOUT_EFFECT = frozenset(
    """
    stopbackward onlyforward train_only_bn dont_update burnin_update learning_rate smooth clip dontload dontsave
    dontloadscales assisted_excitation sway rotate stretch stretch_sway angle dot grad_centr reverse stream wait_stream
    probability dropblock dropblock_size_rel dropblock_size_abs flip saturation exposure shift type ratio
    jitter resize random ignore_thresh truth_thresh iou_thresh iou_thresh_kind iou_loss iou_normalizer cls_normalizer
    obj_normalizer delta_normalizer uc_normalizer objectness_smooth label_smooth_eps focal_loss max max_delta map
    counters_per_class show_details embedding_layer track_history_size sim_thresh dets_for_track dets_for_show
    track_ciou_norm absolute bias_match rescore thresh log forced class_scale coord_scale object_scale noobject_scale
    mask_scale time_normalizer pad padding dilation groups bin_output
    """.split()  # noqa: SIM905
)


def report_dropped_lines(options: SectionReader) -> None:
    """Call it once the section has been read, since the keys that were asked for are the ones that matter."""
    section = options.section
    absent = sorted(key for key in options.asked if key not in section.entries)
    for key in absent:
        if key in section.empty and not (key in section.rows and key in _LISTS):  # reading the list reports those
            options.misread(section.empty[key], f"{key}= has no value, so Darknet uses its default. Give it one")
    for key, rows in section.rows.items():
        if has_brackets(rows):
            options.fault(key, "the rows of a printed array follow, which Darknet takes for sections. Remove them")
    for key, entry in islice(section.entries.items(), _MOST_KEYS_COMPARED):
        if entry.text is None:
            _report_bare_line(options, key)
        elif key not in options.asked and key not in _WITHOUT_EFFECT:
            _report_other_key(options, key, absent)


def _report_bare_line(options: SectionReader, text: str) -> None:
    meant = max((key for key in options.asked if text.lower().startswith(key)), key=len, default=None)
    line = options.line(text)
    if re.fullmatch(r"\w+\]", text):
        options.misread(line, f"Darknet ignores '{quote(text)}', which has no [. Write [{quote(text)}")
    elif meant and text not in options.section.repeats:  # where it hides a later key, that was reported
        options.misread(line, f"Darknet ignores '{quote(text)}', which has no =. Write {meant}= before the value")


def _report_other_key(options: SectionReader, key: str, absent: list[str]) -> None:
    name = options.section.name
    line = options.line(key)
    # Such as `activation: leaky # was=mish`, `stride:=2` or `"filters"=8`.
    word = next(iter(re.findall(r"\w+", key[:80].lower().replace("-", "_"))), "")
    if "".join(key.split()) in absent:
        options.misread(line, f"a non-breaking space makes Darknet ignore {word}=. Remove the space, or the line")
    elif key.startswith("//"):
        return
    elif alike := get_close_matches(word, absent, 1, _LIKENESS):
        options.misread(line, f"Darknet ignores {quote(key)}=. Was {alike[0]}= meant?")
    elif name != "net" and get_close_matches(word, ["letter_box"], 1, _LIKENESS):
        options.misread(line, f"Darknet ignores {quote(key)}= here. Write letter_box= in [net]")
    elif name not in ("net", "cost", "contrastive") and not options.failed:
        options.note(key, f"Darknet ignores {quote(key)}= in [{name}], and so does this model")
