"""What `inspect` shows: a network's layers, and a model's inputs, outputs and origin."""

from dark2onnx.inspection.models import ModelSummary, TensorSummary, summarise_model
from dark2onnx.inspection.sources import LayerSummary, Summary, summarise

__all__ = ["LayerSummary", "ModelSummary", "Summary", "TensorSummary", "summarise", "summarise_model"]
