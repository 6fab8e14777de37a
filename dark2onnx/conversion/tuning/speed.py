"""Whether a reduced precision that the user named pays off on this machine."""

from dataclasses import replace
from functools import partial

from dark2onnx.base.spelling import named
from dark2onnx.conversion.assembly import Assembler, Conversion
from dark2onnx.conversion.feeds import typical_feed
from dark2onnx.model.options.running import ProviderName
from dark2onnx.planning.request import BuildRequest
from dark2onnx.runtime.providers import missing_for
from dark2onnx.runtime.timing import Runnable, Stopwatch

_NO_GAIN = 0.9
_PATIENCE = 2.0


def with_speed_finding(
    assembler: Assembler, request: BuildRequest, reduced: Conversion, provider: ProviderName
) -> Conversion:
    if missing := missing_for(provider):
        return replace(reduced, notes=[*reduced.notes, f"the speed was not measured. Missing: {'; '.join(missing)}"])
    exact = partial(assembler.assemble, replace(request, precision="fp32"), reduced.info.tuning)
    feed = typical_feed(assembler.network, reduced.info.plan)
    stopwatch = Stopwatch(request.threads)
    models = [Runnable(lambda: exact().model, feed, provider), Runnable(lambda: reduced.model, feed, provider)]
    before, after = stopwatch.race(models, _PATIENCE, to_the_end=True)
    finding = f"{after / before:.2f} of float32's time on this CPU ({provider}, {stopwatch.method()})"
    notes = [*reduced.notes]
    if after / before > _NO_GAIN:
        notes.append(
            f"{request.precision} gains no speed for this model on this CPU: keep float32 unless the file's size "
            f"matters, or let {named('tune', 'auto')} {named('precision', 'auto')} choose"
        )
    return replace(reduced, findings=reduced.findings | {"speed": finding}, notes=notes)
