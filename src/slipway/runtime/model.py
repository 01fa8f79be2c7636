"""A language model: turns requests into its tokens, and starts their answers."""

import functools
import logging
from collections.abc import Callable

import jinja2
import torch
import transformers
from tokenizers.decoders import DecodeStream

from slipway.runtime.answer import Answer
from slipway.runtime.devices import describe
from slipway.runtime.engines import start_engine
from slipway.runtime.loading import limited_length, load_network, load_tokenizer
from slipway.runtime.options import ModelServerOptions
from slipway.runtime.protocol import ChatRequest, CompletionRequest, Message, RequestError
from slipway.runtime.sampling import Sampler
from slipway.runtime.templates import PLAIN_STOPS, PLAIN_TEMPLATE, read_template
from slipway.runtime.tokens import check_tokens, enough_of

log = logging.getLogger(__name__)

# The cache for a whole context is allocated at the start, and the longest contexts would need gigabytes.
DEFAULT_CONTEXT = 8192
DEFAULT_ANSWER_TOKENS = 1024


class Model:
    """A loaded language model, with its tokenizer and the engine that runs it."""

    task = "generate"

    def __init__(self, options: ModelServerOptions) -> None:
        self._tokenizer = load_tokenizer(options)
        self._template = read_template(options.chat_template)
        self._plain_chat = not (self._template or self._tokenizer.chat_template)
        if self._plain_chat:
            log.info("the model has no chat template, so chats are given to it as plain transcripts")
            self._template = PLAIN_TEMPLATE
        elif self._template:
            self._chat_text([Message("user", "A mistake in the template is best found now.")])

        network = load_network(options)
        if network.device.type == "cpu":
            arrange_for_the_cpu(network)
        self._defaults = network.generation_config
        self._vocabulary = network.get_input_embeddings().num_embeddings
        ends = self._defaults.eos_token_id
        ends = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id}
        self._end_tokens = sorted(ends - {None})
        longest = getattr(network.config.get_text_config(), "max_position_embeddings", None)
        self.context = limited_length(longest, options.max_model_len, DEFAULT_CONTEXT)
        self.engine = start_engine(network, self.context, options.gpu_memory_share)
        self.failure = self.engine.failure
        log.info("context of %d tokens, %s", self.context, describe(network))

    def prepare(self, request: ChatRequest | CompletionRequest) -> Answer:
        """Checks a request against the model. A long prompt takes a while, so call this in a thread."""
        is_chat = isinstance(request, ChatRequest)
        if isinstance(request, ChatRequest):
            field = "messages"
            # A model's own template writes the token that opens a text.
            text = self._chat_text(request.messages)
            prompt = self._tokens(text, field, add_special_tokens=self._plain_chat)
        else:
            field = "prompt"
            given = request.only_prompt
            prompt = self._tokens(given, field, add_special_tokens=True) if isinstance(given, str) else given
        if not prompt:
            raise RequestError(400, "The prompt is empty.", param=field)
        room = self.context - len(prompt)
        if room < (request.max_tokens or 1):
            raise RequestError(
                400,
                f"The model's context is {self.context} tokens, but the prompt has {len(prompt)}"
                f" and the answer needs room for {request.max_tokens or 1}.",
                param=field,
                code="context_length_exceeded",
            )
        check_tokens(prompt, self._vocabulary, field)
        check_tokens(request.logit_bias, self._vocabulary, "logit_bias")
        is_plain_chat = is_chat and self._plain_chat
        return Answer(
            self.engine,
            prompt,
            Sampler(request, self._defaults, prompt),
            max_tokens=request.max_tokens or min(room, DEFAULT_ANSWER_TOKENS),
            end_tokens=[] if request.ignore_eos else self._end_tokens,
            stops=[*request.stops, *(PLAIN_STOPS if is_plain_chat else ())],
            decode=self._decoder([] if is_chat else prompt),
            trim_start=is_plain_chat,
        )

    def _chat_text(self, messages: list[Message]) -> str:
        try:
            text = self._tokenizer.apply_chat_template(
                [message.for_template() for message in messages],
                chat_template=self._template,
                add_generation_prompt=True,
                tokenize=False,
            )
        except jinja2.TemplateError as error:
            raise RequestError(400, f"The chat template failed: {error}", param="messages") from None
        return str(text)

    def _tokens(self, text: str, field: str, *, add_special_tokens: bool) -> list[int]:
        """Tokenize `text`, or refuse it as soon as its beginning overflows the context."""
        beginning = enough_of(text, self._tokenizer, self.context)
        tokens = self._tokenizer.encode(beginning, add_special_tokens=add_special_tokens, verbose=False)
        if len(beginning) < len(text):
            raise RequestError(
                400,
                f"The model's context is {self.context} tokens, but the first {len(beginning)} of the"
                f" prompt's {len(text)} characters already make {len(tokens)}.",
                param=field,
                code="context_length_exceeded",
            )
        return list(tokens)

    def _decoder(self, prompt: list[int]) -> Callable[[int], str | None]:
        """A function that turns each new token into text, or into None while a character is incomplete."""
        # Some tokenizers drop the space that opens a text, so a continuation is decoded after the prompt's
        # end. If that is half of a character, though, the stream would repeat it.
        tail = prompt[-4:]
        if self._tokenizer.decode(tail, skip_special_tokens=True).endswith("\ufffd"):
            tail = []
        stream = DecodeStream(tail, skip_special_tokens=True)
        return functools.partial(stream.step, self._tokenizer.backend_tokenizer)


def arrange_for_the_cpu(network: transformers.PreTrainedModel) -> None:
    for layer in network.base_model.modules():
        if (
            type(layer) is torch.nn.Linear
            and layer.out_features > layer.in_features
            and layer.weight.dtype == torch.float32
        ):
            # The same matrix, stored along its longer side. A lone request's products are then about a
            # third faster, and a batch's much the same; for the output layer a batch's would be slower.
            layer.weight.data = layer.weight.data.t().contiguous().t()
