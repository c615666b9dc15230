"""Classify each kernel from its three builds, and format the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kptools.nvcc_comparison.metrics import GAP_KINDS, KernelMetrics


@dataclass(frozen=True)
class KernelComparison:
    source: str
    name: str
    nvcc: KernelMetrics
    stock: KernelMetrics
    plugin: KernelMetrics

    @property
    def stock_gaps(self) -> list[str]:
        return self.stock.find_gaps(self.nvcc)

    @property
    def plugin_gaps(self) -> list[str]:
        return self.plugin.find_gaps(self.nvcc)

    @property
    def gains_gap(self) -> bool:
        return bool(set(self.plugin_gaps) - set(self.stock_gaps))

    @property
    def is_changed(self) -> bool:
        return self.plugin != self.stock

    @property
    def loses_blocks(self) -> bool:
        peers = (self.nvcc, self.stock)
        return all(self.plugin.resident_blocks < peer.resident_blocks for peer in peers)

    @property
    def starts_spilling(self) -> bool:
        return self.plugin.spill_bytes > 0 and self.stock.spill_bytes == 0

    def list_tags(self) -> list[str]:
        tags = {
            "changed": self.is_changed,
            f"closed:{'+'.join(self.stock_gaps)}": self.stock_gaps and not self.plugin_gaps,
            f"gap:{'+'.join(self.plugin_gaps)}": self.plugin_gaps,
            "gains-gap": self.gains_gap,
            "loses-blocks": self.loses_blocks,
            "starts-spilling": self.starts_spilling,
        }
        return [tag for tag, applies in tags.items() if applies]


COLUMNS = {
    "local": "local_access_count",
    "generic": "generic_access_count",
    "global-width": "global_width",
    "shared-width": "shared_width",
    "instructions": "instruction_count",
    "registers": "registers",
    "spill-bytes": "spill_bytes",
    "blocks": "resident_blocks",
}


def format_kernel(kernel: KernelComparison) -> str:
    """Each figure is nvcc/stock/plugin."""
    builds = (kernel.nvcc, kernel.stock, kernel.plugin)
    figures = (
        f"{title}={'/'.join(f'{round(getattr(build, field), 1):g}' for build in builds)}"
        for title, field in COLUMNS.items()
    )
    return (
        f"{kernel.source}: {kernel.name} [{' '.join(kernel.list_tags())}]\n    {' '.join(figures)}"
    )


def _format_share(count: int, total: int) -> str:
    return f"{count} of {total}" + (f" ({count / total:.1%})" if total else "")


def format_summary(kernels: Sequence[KernelComparison]) -> Iterator[str]:
    with_gap = [kernel for kernel in kernels if kernel.stock_gaps]
    changed = [kernel for kernel in kernels if kernel.is_changed]
    closed_count = sum(not kernel.plugin_gaps for kernel in with_gap)
    yield f"kernels: {len(kernels)}"
    yield f"lose all of stock clang's gaps: {_format_share(closed_count, len(with_gap))}"
    for kind in GAP_KINDS:
        stock_count = sum(kind in kernel.stock_gaps for kernel in kernels)
        plugin_count = sum(kind in kernel.plugin_gaps for kernel in kernels)
        yield f"    {kind} gap: {stock_count} under stock clang, {plugin_count} with the plugin"
    yield f"gain a gap: {sum(kernel.gains_gap for kernel in kernels)}"
    gapless_count = sum(not kernel.stock_gaps for kernel in changed)
    yield f"changed: {len(changed)}, of which {gapless_count} had no gap"
    loss_count = sum(kernel.loses_blocks for kernel in changed)
    yield f"fewer resident blocks than under both peers: {_format_share(loss_count, len(changed))}"
    yield f"start to spill: {sum(kernel.starts_spilling for kernel in changed)}"
