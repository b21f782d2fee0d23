"""Running a model over a prompt without redoing what it has already seen."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from boltons.cacheutils import LRU
from PIL import Image
from transformers.cache_utils import Cache, DynamicLayer

_REUSABLE = ("idefics3", "smolvlm", "qwen3_vl", "qwen3_vl_moe", "llama")
"""The model types whose cache can be reused.

They have plain causal attention throughout, so any prefix of a cache is itself a valid cache.
"""
_PICTURES_KEPT = 16
_PROMPTS_KEPT = 6
SPARE_TOKENS = 256


class Picture(NamedTuple):
    digest: int
    """A hash of the picture. It is negative, so that it can stand among token ids."""
    image: Image.Image


class _Layer(DynamicLayer):  # type: ignore[misc]
    """A cache layer with room to grow. The usual one copies itself for every token."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        held = self.get_seq_length()
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        length = held + key_states.shape[-2]
        if not held or length > self._room.shape[-2]:
            batch, heads, _length, width = key_states.shape
            room = key_states.new_empty(2, batch, heads, length + SPARE_TOKENS, width)
            if held:
                room[..., :held, :] = self._room[..., :held, :]
            self._room: torch.Tensor = room
        self._room[0, ..., held:length, :] = key_states
        self._room[1, ..., held:length, :] = value_states
        self.keys, self.values = self._room[..., :length, :]
        return self.keys, self.values


@dataclass
class Context:
    """A sequence that the model has read, and its scores for the next token."""

    key: list[int]
    """The token ids, with each picture's digest in place of its placeholder tokens."""
    cache: Any
    logits: torch.Tensor
    position: torch.Tensor | None
    """The last token's position on each axis, for models that count in more than one."""


class Reader:
    """Runs a model over prompts, reusing encoded pictures and the longest prefix already read."""

    def __init__(self, model: Any, processor: Any, image_options: dict[str, Any]) -> None:
        self._model = model
        self._processor = processor
        self._image_options = image_options
        self._reuses = model.config.model_type in _REUSABLE
        self._features = LRU(_PICTURES_KEPT)
        self._contexts: deque[Context] = deque(maxlen=_PROMPTS_KEPT)

    def tokenize(self, text: str, pictures: Sequence[Picture]) -> Any:
        options = {"text": text, "return_tensors": "pt", "add_special_tokens": False}
        if not hasattr(self._processor, "image_processor"):
            return self._processor(**options).to(self._model.device)
        images = [picture.image for picture in pictures] or None
        inputs = self._processor(images=images, **options, **self._image_options)
        return inputs.to(self._model.device, dtype=self._model.dtype)

    def read(self, text: str, pictures: Sequence[Picture]) -> Context:
        inputs = self.tokenize(text, pictures)
        ids = inputs["input_ids"]
        key = ids[0].tolist()
        if not self._reuses:
            output = self._model(**inputs, use_cache=True, logits_to_keep=1)
            return Context(key, output.cache, output.logits[0, -1], None)
        features = [self._encode(picture) for picture in pictures]
        placeholder = getattr(self._model.config, "image_token_id", None)
        slots = [at for at, token in enumerate(key) if token == placeholder]
        spans = []
        for picture, encoded in zip(pictures, features, strict=True):
            count = len(encoded.pooler_output[0])
            spans.append((slots[0], slots[count - 1] + 1))
            for at in slots[:count]:
                key[at] = picture.digest
            slots = slots[count:]
        known, cache = self._longest_prefix(key, spans)
        unread = [f for f, (start, _) in zip(features, spans, strict=True) if start >= known]
        positions = self._positions(inputs)
        output = self._model(
            input_ids=ids[:, known:],
            position_ids=None if positions is None else positions[..., known:],
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
            **({"mm_encoder_outputs": {"image": _joined(unread)}} if unread else {}),
        )
        last = None if positions is None else positions.max().expand(3, 1, 1)
        self._contexts.append(Context(key, cache, output.logits[0, -1], last))
        return self._contexts[-1]

    def extend(self, context: Context, tokens: list[int]) -> None:
        device, positions = self._model.device, None
        if context.position is not None:
            positions = context.position + torch.arange(1, len(tokens) + 1, device=device)
            context.position = positions[..., -1:]
        # On a CPU, oneDNN's set-up costs more than it saves on a single token.
        usual = torch.backends.mkldnn.enabled
        torch.backends.mkldnn.enabled = usual and len(tokens) > 1  # type: ignore[assignment]
        try:
            output = self._model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=positions,
                cache=context.cache,
                use_cache=True,
                logits_to_keep=1,
            )
        finally:
            torch.backends.mkldnn.enabled = usual
        context.key += tokens
        context.logits = output.logits[0, -1]

    def _encode(self, picture: Picture) -> Any:
        if picture.digest not in self._features:
            inputs = self._processor.image_processor(
                images=[picture.image], return_tensors="pt", **self._image_options
            ).to(self._model.device, dtype=self._model.dtype)
            layout = inputs.get("image_grid_thw", inputs.get("pixel_attention_mask"))
            self._features[picture.digest] = self._model.model.get_image_features(
                inputs["pixel_values"], layout, return_dict=True
            )
        return self._features[picture.digest]

    def _longest_prefix(self, key: list[int], spans: list[tuple[int, int]]) -> tuple[int, Any]:
        def shared(context: Context) -> int:
            # The last token is always read again, for its scores.
            pairs = enumerate(zip(key[:-1], context.key, strict=False))
            whole = min(len(key) - 1, len(context.key))
            length = next((at for at, (ours, theirs) in pairs if ours != theirs), whole)
            return next((start for start, end in spans if start < length < end), length)

        best = max(self._contexts, key=shared, default=None)
        depth = self._model.config.get_text_config().num_hidden_layers
        cache = Cache(layers=[_Layer() for _ in range(depth)])
        if best is None or not (length := shared(best)):
            return 0, cache
        # The reused context becomes the newest, so that the prompt that a group shares is not
        # pushed out by its rollouts' turns.
        self._contexts = deque((c for c in self._contexts if c is not best), maxlen=_PROMPTS_KEPT)
        self._contexts.append(best)
        for ours, theirs in zip(cache.layers, best.cache.layers, strict=True):
            ours.update(theirs.keys[..., :length, :], theirs.values[..., :length, :])
        return length, cache

    def _positions(self, inputs: Any) -> torch.Tensor | None:
        """Return each token's position on three axes, or None for a model that needs none.

        Qwen3-VL numbers a picture's tokens by row and column, which shifts all that follows.
        """
        if not hasattr(self._model.model, "get_rope_index"):
            return None
        ids = inputs["input_ids"]
        kinds = (ids == self._model.config.image_token_id).int()
        positions: torch.Tensor = self._model.model.get_rope_index(
            ids, mm_token_type_ids=kinds, image_grid_thw=inputs.get("image_grid_thw")
        )[0]
        return positions


def _joined(features: list[Any]) -> Any:
    """Return several pictures' features as the encoder would have given them for one batch."""
    fields = {"pooler_output": [part for one in features for part in one.pooler_output]}
    if getattr(features[0], "deepstack_features", None) is not None:
        layers = zip(*(one.deepstack_features for one in features), strict=True)
        fields["deepstack_features"] = [[part for one in layer for part in one] for layer in layers]
    return type(features[0])(last_hidden_state=features[0].last_hidden_state, **fields)
