"""The layer that transformers are stacks of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bricks.core import Brick, Feedforward, Initializable, application, lazy, replicate
from bricks.graph import Variable

from .activations import GELU
from .dropout import Dropout
from .key_value_cache import KeyValueCache
from .multi_head import MultiHeadAttention, expect_sequence
from .normalization import LayerNormalization
from .sequences import MLP


class TransformerBlock(Feedforward, Initializable):
    """Self-attention and then an MLP on a (time, batch, dim) sequence, each normalised and added to its input.

    The MLP has ``hidden_dim`` units, by default ``4 * dim``, with ``activation``, by default ``GELU()``. Each part has
    a copy of ``normalization``, by default ``LayerNormalization()``, before it or, without ``pre_norm``, after its sum.
    With ``attended_dim``, attention to another sequence comes between the two. ``dropout`` applies to the attention
    weights and to each part's result. The other options are those of ``MultiHeadAttention``.

    >>> block = TransformerBlock(16, num_heads=4, causal=True)
    >>> [child.name for child in block.children]
    ['attention_norm', 'attention', 'mlp_norm', 'mlp', 'dropout']
    """

    inferred_from_input = "dim"

    @lazy(allocation=["dim", "num_heads"])
    def __init__(
        self,
        dim: int,
        num_heads: int,
        hidden_dim: int | None = None,
        activation: Any = None,
        *,
        causal: bool = False,
        rotary: bool = False,
        rotary_base: float = 10000.0,
        attended_dim: int | None = None,
        dropout: Any = 0,
        normalization: Brick | None = None,
        pre_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim, self.num_heads, self.hidden_dim, self.pre_norm = dim, num_heads, hidden_dim, pre_norm
        options: dict[str, Any] = {"causal": causal, "rotary": rotary, "rotary_base": rotary_base}
        self.attention = MultiHeadAttention(**options, dropout=dropout, name="attention")
        self.cross_attention: Any = None
        if attended_dim is not None:
            self.cross_attention = MultiHeadAttention(
                attended_dim=attended_dim, dropout=dropout, name="cross_attention"
            )
        self.mlp, self.dropout = MLP([activation or GELU(), None]), Dropout(dropout)
        self.norms: dict[Any, Any] = {}
        for part in filter(None, (self.attention, self.cross_attention, self.mlp)):
            self.norms[part] = replicate(normalization or LayerNormalization(), f"{part.name}_norm")
            self.children += [self.norms[part], part]
        self.children.append(self.dropout)

    input_dim = output_dim = property(lambda self: self.dim, lambda self, size: setattr(self, "dim", size))

    def _push_allocation_config(self) -> None:
        self.mlp.dims = [self.dim, 4 * self.dim if self.hidden_dim is None else self.hidden_dim, self.dim]
        for part, norm in self.norms.items():
            norm.input_dim = self.dim
            if part is not self.mlp:
                part.dim, part.num_heads = self.dim, self.num_heads
            self.push_use_bias(part)
            self.push_use_bias(norm)

    def _added(self, part: Any, x: Variable, **arguments: Any) -> Variable:
        normalize: Callable[[Variable], Variable] = self.norms[part].apply
        if self.pre_norm:
            return x + self.dropout.apply(part.apply(normalize(x), **arguments))
        return normalize(x + self.dropout.apply(part.apply(x, **arguments)))

    @application(inputs=["input_", "mask", "attended", "attended_mask"], outputs=["output"])
    def apply(
        self,
        input_: Variable,
        mask: Variable | None = None,
        attended: Variable | None = None,
        attended_mask: Variable | None = None,
        cache: KeyValueCache | None = None,
    ) -> Variable:
        """The arguments are those of ``MultiHeadAttention.apply``."""
        if self.cross_attention is None and (attended is not None or attended_mask is not None):
            raise ValueError(self.explain("This block has no attention to another sequence.", "Give it attended_dim."))
        if self.cross_attention is not None and attended is None:
            raise ValueError(self.explain("This block has attended_dim, so apply needs the sequence attended."))
        x = self._added(self.attention, expect_sequence(input_, "input_"), mask=mask, cache=cache)
        if self.cross_attention is not None:
            x = self._added(self.cross_attention, x, attended=attended, attended_mask=attended_mask)
        return self._added(self.mlp, x)
