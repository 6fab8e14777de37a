"""Every pass that a plan can name. To add one, write the function in a file of its name, and give it a line here."""

from dataclasses import dataclass
from typing import Any, Literal

# needed: by any reduced precision, as raw variances overflow float16 and quantisation needs each convolution whole.
# portable: in every model but the plain one. cpu: also in those that are tuned for a CPU.
# chosen: only where `resolve`, a provider or the search of --tune names it.
Use = Literal["needed", "portable", "cpu", "chosen"]


@dataclass(frozen=True)
class PassListing:
    name: str
    use: Use
    label: str = ""  # in the table of a search, with {} for the setting
    settings: tuple[Any, ...] = ()  # to time on a CPU. True stands for a pass that takes none
    turn: int = 0  # a search starts with the lowest, as the larger gains make the smaller easier to see
    reads_network: bool = False  # it takes the network and the plan, in place of a setting


# In the order in which they run.
PASSES = (
    PassListing("objectness_first", "chosen", reads_network=True),
    PassListing("drop_dead_branches", "needed"),
    PassListing("drop_identities", "portable"),
    PassListing("fold_constants", "needed"),
    PassListing("fold_batch_norm", "needed"),
    PassListing("fold_channel_constants", "portable"),
    PassListing("merge_parallel_convs", "portable"),
    PassListing("chain_pools", "portable"),
    PassListing("order_head_filters", "portable"),
    PassListing("merge_heads", "portable"),
    PassListing("merge_linear_convs", "chosen", "merged", (True,), turn=3),
    PassListing("merge_sibling_convs", "chosen"),
    PassListing("flush_tiny_weights", "cpu"),
    PassListing("pad_channels", "chosen", "padded to {}", (16, 8), turn=4),
    PassListing("mish_without_softplus", "chosen", "sigmoid Mish", (True,), turn=1),
    PassListing("winograd", "chosen", "Winograd ×{}"),  # timed layer by layer
    PassListing("stay_in_rows", "chosen", "channels last", (True,), turn=2),
)


def passes_of(*uses: Use) -> dict[str, Any]:
    return {listing.name: True for listing in PASSES if listing.use in uses}
