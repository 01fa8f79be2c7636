"""An embedding model: from texts or tokens to one vector each."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec
import torch
import transformers

from slipway.runtime import LoadError
from slipway.runtime.devices import describe
from slipway.runtime.embedding_protocol import EmbeddingRequest
from slipway.runtime.loading import find_file, limited_length, load_config, load_network, load_tokenizer
from slipway.runtime.options import ModelServerOptions
from slipway.runtime.pooling import MODULES_FILE, Pooler, read_settings
from slipway.runtime.protocol import RequestError
from slipway.runtime.tokens import check_tokens, enough_of

log = logging.getLogger(__name__)

# Attention's memory grows with the square of a text's length.
DEFAULT_CONTEXT = 8192
# Counting padding. Other requests get their turn after each batch.
BATCH_TOKENS = {"cpu": 2048, "cuda": 16_384}
_CLASSIFIERS = ("Classification", "QuestionAnswering", "MultipleChoice")


class _TextSettings(msgspec.Struct):
    max_seq_length: int | None = None
    do_lower_case: bool = False
    # Models that are given each text as a chat have a `message` in here.
    modality_config: dict[str, object] = {}


class _Prompts(msgspec.Struct):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None


def is_for_embeddings(options: ModelServerOptions) -> bool:
    """Whether the model is to make embeddings, and not text. Raises LoadError if it is for neither."""
    if options.task != "auto":
        return options.task == "embed"
    if find_file(options, MODULES_FILE):
        return True
    config = load_config(options)
    architecture = next(iter(config.architectures or ()), "")
    if architecture.endswith(_CLASSIFIERS):
        raise LoadError(f"{options.model} is a {architecture}; this server only generates and embeds text")
    # Such as BERT. The library can load these to generate text, but they were never trained to.
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder
    return is_encoder and not _writes_text(config)


def _writes_text(config: transformers.PreTrainedConfig) -> bool:
    return any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.architectures or ())


def _network_class(config: transformers.PreTrainedConfig) -> object:
    """Of a model such as T5, only the encoder is wanted."""
    is_saved_so = any(name.endswith("EncoderModel") for name in config.architectures or ())
    if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING and (
        is_saved_so or config.is_encoder_decoder
    ):
        return transformers.AutoModelForTextEncoding
    return transformers.AutoModel


class Embedder:
    """A loaded embedding model, with its tokenizer and the thread that runs it."""

    task = "embed"

    def __init__(self, options: ModelServerOptions) -> None:
        # A request that fails harms no other, so this never resolves.
        self.failure: Future[str] = Future()
        config = load_config(options)
        self._pooler = Pooler(options, "lasttoken" if _writes_text(config) else "mean")
        self._settings = read_settings(options, _TextSettings, "sentence_bert_config.json") or _TextSettings()
        prompts = read_settings(options, _Prompts, "config_sentence_transformers.json") or _Prompts()
        self._prompt = prompts.prompts.get(prompts.default_prompt_name or "") or ""
        if (self._prompt and not self._pooler.includes_prompt) or "message" in self._settings.modality_config:
            raise LoadError(f"{options.model} treats its prompt in a way that this server lacks; try vLLM")
        self._tokenizer = load_tokenizer(options)
        self._network = load_network(options, _network_class(config), unused=("pooler.",))
        self._pooler.layers.to(self._network.device)
        self._vocabulary = self._network.get_input_embeddings().num_embeddings
        self.context = self._context_length(options.max_model_len)
        self._thread = ThreadPoolExecutor(max_workers=1)
        self.dimensions = self._compute([self._tokenize("A fault is best found now.")]).shape[1]
        log.info(
            "embeddings of %d dimensions by %s pooling, context of %d tokens, %s",
            self.dimensions,
            " and ".join(self._pooler.modes),
            self.context,
            describe(self._network),
        )

    def prepare(self, request: EmbeddingRequest) -> list[list[int]]:
        """Check a request, and return each input's tokens. It takes a while, so call this in a thread."""
        if (request.dimensions or 0) > self.dimensions:
            raise RequestError(400, f"The model has only {self.dimensions} dimensions.", param="dimensions")
        limit = self.context if request.truncate_prompt_tokens == -1 else request.truncate_prompt_tokens
        if limit is not None and not self._tokenizer.num_special_tokens_to_add() < limit <= self.context:
            message = f"The limit must leave room for text, and be at most {self.context}."
            raise RequestError(400, message, param="truncate_prompt_tokens")
        inputs = []
        for index, given in enumerate(request.inputs):
            tokens = self._tokenize(given, limit) if isinstance(given, str) else given[:limit]
            if not given or not tokens:
                raise RequestError(400, f"Input {index} is empty.", param="input")
            if len(tokens) > self.context:
                raise RequestError(
                    400,
                    f"Input {index} is longer than the model's context of {self.context} tokens. Split it, or"
                    " set `truncate_prompt_tokens` to -1 to drop its end.",
                    param="input",
                    code="context_length_exceeded",
                )
            check_tokens(tokens, self._vocabulary, "input")
            inputs.append(tokens)
        return inputs

    async def embed(self, inputs: list[list[int]], dimensions: int | None) -> torch.Tensor:
        """A row for each input. Cancelling this ends the work after the present batch."""
        loop = asyncio.get_running_loop()
        vectors = torch.empty(len(inputs), dimensions or self.dimensions)
        for rows in batches([len(tokens) for tokens in inputs], BATCH_TOKENS[self._network.device.type]):
            batch = [inputs[row] for row in rows]
            vectors[rows] = await loop.run_in_executor(self._thread, self._compute, batch, dimensions)
        return vectors

    def _tokenize(self, text: str, limit: int | None = None) -> list[int]:
        text = enough_of(self._prompt + text, self._tokenizer, self.context)
        if self._settings.do_lower_case:
            text = text.lower()
        return list(self._tokenizer.encode(text, truncation=bool(limit), max_length=limit, verbose=False))

    def _compute(self, inputs: list[list[int]], dimensions: int | None = None) -> torch.Tensor:
        device = self._network.device
        width = max(map(len, inputs))
        padding = self._tokenizer.pad_token_id or 0
        tokens = torch.tensor([each + [padding] * (width - len(each)) for each in inputs], device=device)
        lengths = torch.tensor([len(each) for each in inputs], device=device)
        mask = (torch.arange(width, device=device) < lengths[:, None]).long()
        with torch.inference_mode():
            vectors = self._pooler(self._network(input_ids=tokens, attention_mask=mask)[0], mask)
            if dimensions:
                vectors = vectors[:, :dimensions]
                if self._pooler.normalizes:
                    vectors = torch.nn.functional.normalize(vectors, dim=-1)
            return vectors.cpu()

    def _context_length(self, asked: int | None) -> int:
        """By default, the length that the model was trained for. Its positions may allow more."""
        positions = getattr(self._network.config, "max_position_embeddings", None)
        # RoBERTa and its like count positions from just after the number of their padding token.
        table = getattr(getattr(self._network, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        if positions and padding is not None:
            positions -= padding + 1
        trained_for = self._settings.max_seq_length or self._tokenizer.model_max_length
        return limited_length(positions, asked, min(trained_for, DEFAULT_CONTEXT))


def batches(lengths: list[int], max_tokens: int) -> Iterator[list[int]]:
    """The numbers of the inputs, grouped by length so that little is padding."""
    rows = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    while rows:
        size = max(max_tokens // lengths[rows[0]], 1)
        yield rows[:size]
        rows = rows[size:]
